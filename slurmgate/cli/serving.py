"""`serve`: the forced command of a key. None of its flags is ever read from a variable."""

import re
from typing import Any

import click

from slurmgate.cli import options
from slurmgate.model.serving import SUITE_NAME


def _matching(pattern: str, wanted: str) -> Any:
    def check(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        for each in value if isinstance(value, tuple) else filter(None, [value]):
            if not re.fullmatch(pattern, each):
                raise click.BadParameter(f"it must be {wanted}.")
        return value

    return check


def client(**more: Any) -> options.Decorator:
    return options.option(
        "--client",
        "NAME",
        "Whose key it is. A client sees only its own runs.",
        variable=False,
        callback=_matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", "1 to 64 letters, digits, - or _"),
        **more,
    )


suites = options.option(
    "--suite",
    "NAME",
    "Allow the key only this suite. Repeatable.",
    variable=False,
    multiple=True,
    dest="suites",
    callback=_matching(SUITE_NAME, "a name of letters, digits, ., - or _"),
)


@click.command()
@options.option("--repository", "URL", "Fetch from here alone.", variable=False, required=True)
@options.mirrored_api
@options.trusted_branch
@client(required=True)
@suites
@options.option("--state", "DIR", "For the mirror and the request log.", variable=False)
@options.max_active
def serve(**flags: Any) -> int:
    """Answer one request, as the forced command of a key.

    Whoever holds the key can run reviewed or approved commits, and gets no shell. `slurmgate init
    --serve` prints the line for authorized_keys.

    \b
    Example:
      slurmgate serve --repository https://git.example.org/org/app --branch main --client ci
    """
    from slurmgate.serve import command

    return command.serve(command.Grant(**flags))


COMMANDS = (serve,)
