"""`init --serve`: make a key's line for authorized_keys, and the account's file of variables."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from slurmgate import forge
from slurmgate.config import starter
from slurmgate.mirror import protocol_of
from slurmgate.model.errors import InputError
from slurmgate.model.programs import child_environment
from slurmgate.model.state import state_folder
from slurmgate.model.text import decode, printable
from slurmgate.serve.ledger import VARIABLES
from slurmgate.source.names import check_branch

_NO_KEY = "PUBLIC-KEY"
_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+([A-Za-z0-9+/]+=*)(?:[ \t].*)?", re.A)
_MAX_KEY = 64 << 10
# What Slurm's commands, modules and git need, and a login with no shell would not have.
_COPIED = (
    *("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "MODULEPATH", "LANG"),
    *("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY", "SSL_CERT_FILE", "GIT_SSL_CAINFO"),
)
_HEADING = """\
# The only variables that `slurmgate serve` has, as NAME=VALUE. Nothing is expanded.
# Add SLURMGATE_FORGE_TOKEN for a private repository, and the secrets that suites name.
"""


def prepare(
    repository: str | None,
    api_url: str | None,
    branch: str | None,
    client: str | None,
    suites: Sequence[str],
    public_key: str | None,
) -> tuple[str, list[str]]:
    """Return the line and the next steps. authorized_keys itself is left to its owner."""
    if not (address := repository or starter.origin_of(Path())):
        raise InputError("This folder has no origin to fetch from. Give --repository.")
    protocol_of(address)
    check_branch(branch := branch or ("main" if repository else starter.default_branch(Path())))
    key = _NO_KEY if public_key is None else _read_key(Path(public_key))
    # -I keeps PYTHONPATH and the like out, which a client might send.
    words = [sys.executable, "-I", "-m", "slurmgate", "serve", "--repository", address]
    words += ["--api-url", forge.locate(address, api_url, {}).api_url] if api_url else []
    words += ["--branch", branch, "--client", client or "ci"]
    words += [word for name in suites for word in ("--suite", name)]
    state = state_folder()
    command = shlex.join([*words, "--state", str(state)])
    if re.search(r'["\\]', command) or not command.isprintable():
        raise InputError(printable(f"A key's line cannot hold the quote or backslash in {command}"))
    made = _write_variables(state / VARIABLES)
    steps = [f"Put the client's public key in place of {_NO_KEY}."] * (public_key is None)
    steps += [
        "Add the line to ~/.ssh/authorized_keys, or give it to the site. If the client has a "
        'fixed address, put from="ADDRESS", in front.',
        printable(f"Check the variables in {state / VARIABLES}, which {made}."),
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


def _write_variables(path: Path) -> str:
    present = child_environment()
    lines = [f"{n}={present[n]}\n" for n in _COPIED if n in present and present[n].isprintable()]
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            return "exists already"
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_HEADING + "".join(lines))
    except OSError as error:
        raise InputError(printable(f"{path} cannot be written: {error.strerror}.")) from None
    return "was written from this login's"
