"""The command line. It only turns flags into values and errors into exit codes.

A command imports what it needs when it runs, so that `--help` loads almost nothing.
"""

import gc
import os
import sys
import traceback
from typing import NoReturn

import click

from slurmgate.cli import (
    credentials,
    inspecting,
    lab,
    running,
    sections,
    serving,
    starting,
    syncing,
    verifying,
)
from slurmgate.model.errors import SlurmgateError
from slurmgate.report import streams

_BUG = 70
# At Python's default of 700, the garbage collector runs hundreds of times during imports.
_OBJECTS_PER_COLLECTION = 50_000


@click.group(
    cls=sections.Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="slurmgate")
def commands() -> None:
    """Run one reviewed git commit on a cluster, get a verdict, and leave nothing running."""


for _module in (running, inspecting, verifying, starting, credentials, syncing, serving, lab):
    for _command in _module.COMMANDS:
        commands.add_command(_command)


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    streams.guard()
    if sys.argv[1:2] == ["serve"]:  # click would act on this variable, which a client could send
        os.environ.pop("_SLURMGATE_COMPLETE", None)
    try:
        code = commands.main(prog_name="slurmgate", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = 2
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except SlurmgateError as error:
        click.echo(f"slurmgate: error: {error}", err=True)
        code = error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        code = 141
    except Exception:  # noqa: BLE001 (a bug must never look like a failed test)
        traceback.print_exc()
        click.echo("slurmgate: this is a bug in slurmgate. Please report it.", err=True)
        code = _BUG
    gc.freeze()  # skip the last collection, which would add a tenth of a second to the exit
    sys.exit(code or 0)
