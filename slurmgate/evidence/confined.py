"""File access that cannot leave one folder, whatever links lie in it or names are asked for."""

import contextlib
import errno
import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Confined:
    """Names are relative and use `/`. Every failure is an OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def close(self) -> None:
        os.close(self.descriptor)

    def open(self, name: str, flags: int = os.O_RDONLY) -> BinaryIO:
        with self._parent(name, create=bool(flags & os.O_CREAT)) as (parent, last):
            descriptor = os.open(last, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "Not a regular file", name)
        return open(descriptor, "wb" if flags & os.O_WRONLY else "rb")

    def read(self, name: str, limit: int) -> bytes:
        with self.open(name) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise OSError(errno.EFBIG, f"Larger than {limit >> 20} MiB", name)
            return file.read()

    def digest(self, name: str) -> str:
        with self.open(name) as file:
            return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return os.fstat(file.fileno()).st_size

    def make_folder(self, name: str) -> None:
        with self._parent(f"{name}/file", create=True):
            pass

    def replace(self, name: str, data: bytes) -> None:
        temporary = f".slurmgate-{secrets.token_hex(8)}"
        try:
            with self.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
                file.write(data)
            self.move(temporary, name)
        finally:
            self.remove(temporary)

    def move(self, name: str, new_name: str) -> None:
        with (
            self._parent(name) as (source, old),
            self._parent(new_name, create=True) as (target, new),
        ):
            os.replace(old, new, src_dir_fd=source, dst_dir_fd=target)

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError), self._parent(name) as (parent, last):
            os.unlink(last, dir_fd=parent)

    def exists(self, name: str) -> bool:
        with contextlib.suppress(OSError), self._parent(name) as (parent, last):
            os.lstat(last, dir_fd=parent)
            return True
        return False

    def names(self, below: str = "") -> Iterator[str]:
        """Everything but folders. A link to a folder is named and not entered."""
        for folder, folders, files, descriptor in os.fwalk(below or ".", dir_fd=self.descriptor):
            links = [n for n in folders if stat.S_ISLNK(os.lstat(n, dir_fd=descriptor).st_mode)]
            for name in files + links:
                yield os.path.normpath(os.path.join(folder, name))

    @contextlib.contextmanager
    def _parent(self, name: str, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, last = parts = name.split("/")
        if any(part in ("", ".", "..") or "\0" in part for part in parts):
            raise OSError(errno.EINVAL, "Not a plain relative path", name)
        parent = os.dup(self.descriptor)
        try:
            for folder in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                inner = os.open(folder, _FOLDER, dir_fd=parent)
                os.close(parent)
                parent = inner
            yield parent, last
        finally:
            os.close(parent)
