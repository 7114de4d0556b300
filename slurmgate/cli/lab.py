"""`lab up`, `lab down` and `demo`: start and stop a private Slurm, and run a sample on it."""

import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

import click

from slurmgate.cli import options

_directory = options.option(
    "--directory",
    "DIR",
    "The lab's folder. The default is one of this user's under /tmp.",
    variable=False,
)


@click.group()
def lab() -> None:
    """A private, real Slurm cluster on this machine.

    \b
    Example:
      eval "$(slurmgate lab up)"; slurmgate run --gpus 1 -- hostname; slurmgate lab down
    """


@lab.command()
@_directory
@click.option("--accounting", is_flag=True, help="Add slurmdbd and MariaDB.")
def up(directory: str | None, accounting: bool) -> None:
    """Start the lab, and print the variables that point slurmgate at it."""
    from slurmgate.cli.printing import say
    from slurmgate.lab import Lab

    _exit_on_sigterm()
    started = Lab.up(_folder(directory), accounting=accounting, progress=say)
    variables = {
        "SLURMGATE_SSH_CONFIG": started.ssh_config,
        "SLURMGATE_SSH_HOST": started.ssh_host,
        "SLURMGATE_EXPECTED_UID": started.uid,
    }
    for name, value in variables.items():
        click.echo(f"export {name}={shlex.quote(str(value))}")
    say(f"the lab is up. Look at it with: ssh -F {started.ssh_config} {started.ssh_host} sinfo")


@lab.command()
@_directory
def down(directory: str | None) -> None:
    """Stop the lab and remove all that it made."""
    from slurmgate.cli.printing import say
    from slurmgate.lab import Lab

    folder = _folder(directory)
    if folder.is_dir() and any(folder.iterdir()):
        Lab.load(folder).down()
        say("the lab is down")
    else:
        say(f"there is no lab in {folder}. Name another with --directory.")


@click.command()
@options.output
def demo(output: str | None) -> int:
    """Show a lane, a fallback and signed evidence, on a private Slurm.

    \b
    Example:
      slurmgate demo
    """
    from slurmgate.cli import demonstration

    _exit_on_sigterm()
    return demonstration.run(output)


def _folder(directory: str | None) -> Path:
    return Path(directory or f"{tempfile.gettempdir()}/slurmgate-lab-{os.getuid()}").absolute()


def _exit_on_sigterm() -> None:
    """Turn SIGTERM into SystemExit, so that a half-started lab is taken down."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))


COMMANDS = (lab, demo)
