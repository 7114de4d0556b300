"""The agent as one program text, and the constant command that receives and runs it."""

import functools
import zlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

READY = b"slurmgate-agent-ready"
NO_PYTHON = b"slurmgate-agent-no-python"

_PYTHONS = "python3 /usr/bin/python3 /usr/libexec/platform-python python"
_VERSION_CHECK = "import sys; sys.exit(sys.hexversion < 0x3060000)"
# The markers are joined remotely, so that an echo of this command is not mistaken for one.
_RECEIVER = (
    "import sys, zlib; i = sys.stdin.buffer; print(*sys.argv[1:], sep=chr(45), flush=True); "
    "import hashlib, json, shutil, subprocess, typing; "  # while the program is on its way
    "PROGRAM = zlib.decompress(i.read(int(i.readline()))); exec(PROGRAM)"
)
SCRIPT = (
    f'for p in {_PYTHONS}; do if "$p" -I -S -c "{_VERSION_CHECK}" </dev/null 2>/dev/null; '
    f'then exec "$p" -I -S -c "{_RECEIVER}" slurmgate agent ready; fi; done; '
    'printf "%s-%s" slurmgate-agent no-python; echo'
)
# Free of quotes, backslashes and `!` inside, so bash, tcsh and fish all pass it on unchanged.
COMMAND = f"sh -c '{SCRIPT}'"


@functools.cache
def program() -> bytes:
    sources = dict(_sources(resources.files("slurmgate.agent"), ""))
    loader = sources.pop(".loader")
    return f"{loader}\nlaunch({sources!a}, globals().get('PROGRAM', b''))\n".encode()


@functools.cache
def packed() -> bytes:
    """Return what `SCRIPT` reads: a line with the size, then the compressed program."""
    data = zlib.compress(program())
    return b"%d\n%s" % (len(data), data)


def _sources(folder: Traversable, package: str) -> Iterator[tuple[str, str]]:
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.name == "__init__.py":
            yield package, ""
        elif item.name.endswith(".py"):
            yield f"{package}.{item.name[:-3]}", item.read_text("utf-8")
        elif item.is_dir() and item.name != "__pycache__":
            yield from _sources(item, f"{package}.{item.name}")
