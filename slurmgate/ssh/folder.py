"""Write and remove the credential folder.

`config` and `known_hosts` each begin with a line that lists what was written. They are written
before the keys and removed after them, so a command killed halfway leaves no key unaccounted for.
Every step is relative to one open descriptor, and none follows a symbolic link.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable
from slurmgate.ssh.keys import ClientKey

MAX_HEADER_BYTES = 256
CERTIFICATE_FILES = {key: f"{key}-cert.pub" for key in ("ssh_key", "gateway_key")}

_HEADER = "# Written by slurmgate setup-ssh; cleanup-ssh removes:"
_LISTS = ("known_hosts", "config")
_REMOVAL_ORDER = (*CERTIFICATE_FILES, *CERTIFICATE_FILES.values(), *_LISTS)


def write(directory: Path, *, config: str, known_hosts: str, keys: Mapping[str, ClientKey]) -> None:
    # A key's certificate is listed even if there is none yet, since a renewal may write it.
    listed = [*_LISTS, *keys, *(CERTIFICATE_FILES[name] for name in keys)]
    header = " ".join([_HEADER, *listed]) + "\n"
    files = {"config": header + config, "known_hosts": header + known_hosts}
    for name, key in keys.items():
        files[name] = key.private
        if key.certificate:
            files[CERTIFICATE_FILES[name]] = key.certificate.line + "\n"
    with _explained(directory, "write"):
        if not os.path.lexists(directory):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _opened(directory) as folder:
            _check_usable(folder, directory, set(listed))
            os.fchmod(folder, 0o700)
            _remove_ours(folder)
            try:
                for name, text in files.items():
                    _create(folder, name, text)
            except OSError:
                _remove_ours(folder)
                raise


def remove(directory: Path) -> None:
    with _explained(directory, "clean"), contextlib.suppress(FileNotFoundError):
        with _opened(directory) as folder:
            _remove_ours(folder)
        with contextlib.suppress(OSError):  # it holds other files, or is a mount point
            directory.rmdir()


def _check_usable(folder: int, directory: Path, names: set[str]) -> None:
    status = os.fstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        raise InputError(
            f"{_shown(directory)} is shared, or belongs to another user. Name a new folder in it."
        )
    if foreign := sorted(names.intersection(os.listdir(folder)).difference(_ours(folder))):
        raise InputError(
            f"{_shown(directory / foreign[0])} was not written by setup-ssh, so it is left alone. "
            "Choose another folder."
        )


def _ours(folder: int) -> list[str]:
    """List the files here that setup-ssh wrote, in the order in which to remove them."""
    listed: list[str] = []
    present = [name for name in _REMOVAL_ORDER if _is_file(folder, name)]
    for name in set(_LISTS).intersection(present):
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
            line = file.readline(MAX_HEADER_BYTES).decode(errors="replace")
        if line.startswith(_HEADER):
            listed += line.removeprefix(_HEADER).split()
    return [name for name in present if name in listed]


def _is_file(folder: int, name: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _remove_ours(folder: int) -> None:
    for name in _ours(folder):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


def _create(folder: int, name: str, text: str) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o600)  # whatever the umask
            file.write(text.encode())
    except OSError:
        os.unlink(name, dir_fd=folder)
        raise


@contextlib.contextmanager
def _opened(directory: Path) -> Iterator[int]:
    if directory.is_symlink():
        raise InputError(f"{_shown(directory)} is a symbolic link. Name the folder itself.")
    folder = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _explained(directory: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot {verb} {_shown(directory)}: {error.strerror}. Name a folder of your own."
        ) from None


def _shown(path: Path) -> str:
    return printable(str(path), 300)
