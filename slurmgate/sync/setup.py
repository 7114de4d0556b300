"""`init --sync`: make the lines for cron and scrontab, and the account's file of variables."""

import shlex

from slurmgate import forge, unattended
from slurmgate.model.errors import InputError
from slurmgate.model.state import state_folder
from slurmgate.model.text import printable

_LINES = """\
# For `crontab -e`, on a login node:
{line}

# Or for `scrontab -e`. Add the partition and the account that your centre has for this.
#SCRON --job-name=ci-sync --time=30 --output=/dev/null
{line}"""


def prepare(
    repository: str | None, api_url: str | None, branch: str | None
) -> tuple[str, list[str]]:
    """Return the lines and the next steps. The tables themselves are left to their owner."""
    command = unattended.command_line("sync", repository, api_url, branch)
    line = f"*/5 * * * * {command} >>{shlex.quote(str(state_folder() / 'sync.log'))} 2>&1"
    if "%" in line or not line.isprintable():
        raise InputError(printable(f"cron would end the command at the % or line end in {command}"))
    steps = [
        "Ask the centre whether it allows this, and whether from cron or from scrontab.",
        f"Add {forge.TOKEN_VARIABLE}=... to {unattended.start_variables('sync')}.",
        'Give a suite of slurmgate.toml `on = ["push", "pull_request"]`, and merge that.',
        "Run the command once with --dry-run, and then add one of the two entries.",
    ]
    return _LINES.format(line=line), steps
