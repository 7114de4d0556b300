"""What `serve` and `sync` need to be started with nobody logged in: a command line and variables.

sshd and cron give them next to no environment. So each reads a private file in its state folder,
which `init` starts with what Slurm and git need.
"""

import os
import re
import shlex
import sys
from pathlib import Path

from slurmgate import forge
from slurmgate.config import starter
from slurmgate.mirror import protocol_of, require_private
from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.programs import child_environment
from slurmgate.model.state import state_folder
from slurmgate.model.text import decode, printable
from slurmgate.source.names import check_branch

_MAX_VARIABLES = 1 << 20
# A blank line, a comment, or a variable that a comment may follow. A value in quotes may span
# lines, as a signing key does.
_VARIABLE = re.compile(
    r"""[ \t]* (?: \#.* | (?:export\ +)? (?P<name>[A-Za-z_]\w*) =
        (?: (?P<quoted>"[^"\0]*"|'[^'\0]*') | (?P<plain>(?!["'])[^\n\0]*?) ) (?:[ \t]+\#.*)? )?
        [ \t]* \n""",
    re.ASCII | re.VERBOSE,
)
_COPIED = (
    *("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "MODULEPATH", "LANG"),
    *("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY", "SSL_CERT_FILE", "GIT_SSL_CAINFO"),
)
_HEADING = """\
# Variables for `slurmgate {verb}`, as NAME=VALUE. Nothing is expanded.
# Add SLURMGATE_FORGE_TOKEN, and the secrets that suites name.
"""


def command_line(
    verb: str, repository: str | None, api_url: str | None, branch: str | None, *flags: str
) -> str:
    """The shell command that starts this very installation. The defaults are this checkout's."""
    if not (address := repository or starter.origin_of(Path())):
        raise InputError("This folder has no origin to fetch from. Give --repository.")
    protocol_of(address)
    check_branch(branch := branch or starter.default_branch(Path()))
    # -I keeps PYTHONPATH and the like out, which an SSH client might send.
    words = [sys.executable, "-I", "-m", "slurmgate", verb, "--repository", address]
    if api_url or verb == "sync":  # for which a forge with no known API is refused now
        words += ["--api-url", forge.locate(address, api_url, {}).api_url]
    return shlex.join([*words, "--branch", branch, *flags, "--state", str(state_folder())])


def variables_file(state: Path, verb: str) -> Path:
    return state / f"{verb}.env"


def read_variables(state: Path, verb: str) -> dict[str, str]:
    """Read the NAME=VALUE lines, if there is a file. No error shows a line, which may be secret."""
    path, variables, at = variables_file(state, verb), {}, 0
    try:
        require_private(path)
        with path.open("rb") as file:
            text = decode(file.read(_MAX_VARIABLES + 1), path.name, _MAX_VARIABLES)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InfrastructureError(printable(f"{path} cannot be read: {error.strerror}.")) from None
    text = text.replace("\r\n", "\n") + "\n"
    while at < len(text):
        if not (found := _VARIABLE.match(text, at)):
            number = text.count("\n", 0, at) + 1
            raise InputError(printable(f"Line {number} of {path} is not NAME=VALUE."))
        if name := found["name"]:
            variables[name] = found["quoted"][1:-1] if found["quoted"] else found["plain"].strip()
        at = found.end()
    return variables


def start_variables(verb: str) -> str:
    """Write the file from this login's variables, unless it exists. Returns words that say so."""
    path, present = variables_file(state_folder(), verb), child_environment()
    lines = [f"{n}={present[n]}\n" for n in _COPIED if n in present and present[n].isprintable()]
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            return printable(f"{path}, which exists already")
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_HEADING.format(verb=verb) + "".join(lines))
    except OSError as error:
        raise InputError(printable(f"{path} cannot be written: {error.strerror}.")) from None
    return printable(f"{path}, which was written from this login's variables")
