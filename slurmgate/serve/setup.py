"""`init --serve`: make a key's line for authorized_keys, and the account's file of variables."""

import re
from collections.abc import Sequence
from pathlib import Path

from slurmgate import unattended
from slurmgate.model.errors import InputError
from slurmgate.model.text import decode, printable

_NO_KEY = "PUBLIC-KEY"
_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+([A-Za-z0-9+/]+=*)(?:[ \t].*)?", re.A)
_MAX_KEY = 64 << 10


def prepare(
    repository: str | None,
    api_url: str | None,
    branch: str | None,
    client: str | None,
    suites: Sequence[str],
    public_key: str | None,
) -> tuple[str, list[str]]:
    """Return the line and the next steps. authorized_keys itself is left to its owner."""
    allowed = [word for name in suites for word in ("--suite", name)]
    flags = ["--client", client or "ci", *allowed]
    command = unattended.command_line("serve", repository, api_url, branch, *flags)
    key = _NO_KEY if public_key is None else _read_key(Path(public_key))
    if re.search(r'["\\]', command) or not command.isprintable():
        raise InputError(printable(f"A key's line cannot hold the quote or backslash in {command}"))
    steps = [f"Put the client's public key in place of {_NO_KEY}."] * (public_key is None)
    steps += [
        "Add the line to ~/.ssh/authorized_keys, or give it to the site. If the client has a "
        'fixed address, put from="ADDRESS", in front.',
        f"Check {unattended.start_variables('serve')}.",
        "From the client, try `ssh HOST preflight`.",
    ]
    return f'restrict,command="{command}" {key}', steps


def _read_key(path: Path) -> str:
    try:
        with path.open("rb") as file:
            text = decode(file.read(_MAX_KEY + 1), "--public-key", _MAX_KEY)
    except OSError as error:
        raise InputError(printable(f"{path} cannot be read: {error.strerror}.")) from None
    if not (found := _PUBLIC_KEY.fullmatch(text.strip())):
        raise InputError(
            printable(f"{path} is not one public key. Give the file that ends in .pub.")
        )
    return f"{found[1]} {found[2]}"
