"""`sync`: one pass, from cron or from a scheduled workflow."""

import functools
import os
import signal
from pathlib import Path
from typing import Any

import click

from slurmgate.cli import options


@click.command()
@options.option("--repository", "URL", "Fetch from here alone.", variable=False)
@options.mirrored_api
@options.trusted_branch
@options.option("--state", "DIR", "For sync.env, the mirror and the evidence.", variable=False)
@options.max_active
@options.option("--dry-run", None, "Only say what is due.")
@options.connection
def sync(**flags: Any) -> int:
    """Run new tips and approved pull requests, and post statuses.

    It makes one short pass and exits, so start it every few minutes. `slurmgate init --sync` prints
    the lines for cron and scrontab.

    \b
    Example:
      slurmgate sync --repository https://github.com/my-org/app --branch main
    """
    import trio

    from slurmgate import forge, unattended
    from slurmgate.cli import printing, values
    from slurmgate.model.state import state_folder

    forge.require_extra()
    from slurmgate.sync import one_pass

    # A pass is safe to kill, so a signal simply ends it. The runs go on.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.update(unattended.read_variables(Path(flags["state"] or state_folder()), "sync"))
    settings = one_pass.Settings(
        cluster=values.cluster(flags),
        **{n: flags[n] for n in ("repository", "api_url", "branch", "state", "max_active")},
        dry_run=bool(flags["dry_run"]),
        forge_token=os.environ.get(forge.TOKEN_VARIABLE) or None,
        signing_key=values.signing_key(),
    )
    report = one_pass.Report(click.echo, lambda line: printing.say(f"error: {line}"))
    trio.run(functools.partial(one_pass.sync, settings, values.invocation(), report))
    return report.exit_code


COMMANDS = (sync,)
