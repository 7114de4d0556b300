"""Find and read the files that an SSH config names."""

import os
import socket
from pathlib import Path

from slurmgate.model.errors import InputError
from slurmgate.model.text import decode, printable
from slurmgate.ssh import hosts
from slurmgate.ssh.config import Setting, local_user
from slurmgate.ssh.hosts import HostConfig


def paths(host: HostConfig, settings: tuple[Setting, ...]) -> list[Path]:
    return [_path(host, value, setting.where) for setting in settings for value in setting.values]


def _path(host: HostConfig, value: str, where: str) -> Path:
    if "${" in value:
        raise InputError(f"{where}: environment variables are not expanded. Write the path out.")
    tokens = host.tokens | {
        "d": os.path.expanduser("~"),
        "i": str(os.getuid()),
        "l": socket.gethostname(),
        "L": socket.gethostname().partition(".")[0],
        "u": local_user(where) if "%u" in value else "",
    }
    return Path(os.path.expanduser(hosts.expand(value, tokens, where)))


def read(path: Path, limit: int, *, lenient: bool = False) -> str | None:
    """The text of a file, or None if there is no such file."""
    try:
        # Opened without blocking, so that a FIFO with no writer reads as empty.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            data = file.read(limit + 1)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {shown(path)}: {reason}. Check that path.") from None
    if lenient and len(data) <= limit and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode(errors="replace").encode()
    return decode(data, shown(path), limit)


def shown(path: Path) -> str:
    return printable(str(path), 300)
