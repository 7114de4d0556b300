"""Find a checkout's git folders and open its files, without running git in it.

Any of those files may be absent, huge or not a regular file.
"""

import errno
import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import attrs

from slurmgate.model.errors import InputError
from slurmgate.source.names import shown

MAX_ALTERNATES = 64
MAX_MODULE_FOLDERS = 10_000
MIRROR_MARK = "slurmgate-mirror"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


@attrs.frozen(eq=False)
class Overlay:
    """The objects of a captured work tree, in a folder with the repository's as its alternate."""

    objects: Path
    # By path, the checked-out submodules, which may have overlays too.
    submodules: dict[bytes, "Repository"] = attrs.field(factory=dict)


@attrs.frozen
class Repository:
    work_tree: Path | None
    git_dir: Path
    # The same as git_dir, except in a linked work tree.
    common_dir: Path
    overlay: Overlay | None = None

    @property
    def root(self) -> Path:
        return self.work_tree or self.git_dir

    @property
    def objects(self) -> Path:
        return self.overlay.objects if self.overlay else self.common_dir / "objects"

    def is_shallow(self) -> bool:
        return bool(read_start(self.common_dir / "shallow", 1))

    def is_mirror(self) -> bool:
        """Whether slurmgate itself fetched this. That only chooses the advice in a message."""
        return os.path.exists(self.common_dir / MIRROR_MARK)

    def object_folders(self) -> list[Path]:
        """Return this repository's object folder, followed by its alternates."""
        folders = [self.objects]
        for folder in islice(folders, MAX_ALTERNATES):
            for line in (read_start(folder / "info" / "alternates") or b"").splitlines():
                if line and not line.startswith(b"#") and b"\0" not in line:
                    alternate = _follow(folder, line)
                    if alternate not in folders:
                        folders.append(alternate)
        return folders

    def submodule_candidates(self, path: bytes) -> Iterator["Repository"]:
        """The repositories that may hold the submodule at `path`, likeliest first.

        Any that has the pinned commit will do, so .gitmodules is never even read.
        """
        if self.overlay and path in self.overlay.submodules:
            yield self.overlay.submodules[path]
        name = os.fsdecode(path)
        if self.work_tree and (checked_out := repository_at(self.work_tree / name)):
            yield checked_out
        homes = list(dict.fromkeys([self.git_dir / "modules", self.common_dir / "modules"]))
        yield from filter(None, (_from_git_dir(home / name) for home in homes))
        # A submodule that was moved, or given a name of its own, is not stored under its path.
        for home in homes:
            for folder, children, _ in islice(os.walk(home), MAX_MODULE_FOLDERS):
                if stored := _from_git_dir(Path(folder)):
                    children.clear()
                    yield stored


def find_repository(directory: Path, fix: str) -> Repository:
    """The repository that `directory` belongs to."""
    try:
        start = Path(os.path.realpath(directory))
        if not start.is_dir():
            raise InputError(f"{shown(directory)} is not a folder. {fix}")
        for folder in (start, *start.parents):
            if found := repository_at(folder):
                return found
            # Looking further up would silently pick another project.
            if (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists():
                raise InputError(
                    f"{shown(folder / '.git')} does not lead to a readable git repository. "
                    "Check its permissions, or clone it again."
                )
            if folder.name != ".git" and (found := _from_git_dir(folder)):
                return found
    except OSError as error:
        raise unreadable(directory, error) from None
    raise InputError(f"{shown(start)} is not in a git repository. {fix}")


def repository_at(folder: Path) -> Repository | None:
    """The repository whose work tree begins at `folder`, if there is one."""
    git_dir = folder / ".git"
    link = read_start(git_dir) if os.path.isfile(git_dir) else None
    if link and link.startswith(b"gitdir: ") and b"\0" not in link:
        git_dir = _follow(folder, link.removeprefix(b"gitdir: "))
    return _from_git_dir(git_dir, folder)


def _from_git_dir(git_dir: Path, work_tree: Path | None = None) -> Repository | None:
    if not os.path.isfile(git_dir / "HEAD"):
        return None
    link = read_start(git_dir / "commondir")
    common_dir = _follow(git_dir, link) if link and b"\0" not in link else git_dir
    if all(os.access(common_dir / part, os.R_OK | os.X_OK) for part in ("objects", "refs")):
        return Repository(work_tree, git_dir, common_dir)
    return None


def _follow(base: Path, line: bytes) -> Path:
    return Path(os.path.realpath(base / os.fsdecode(line.rstrip(b"\r\n"))))


def open_regular(path: Path) -> BinaryIO | None:
    """The open file, or None if no regular file is there."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise unreadable(path, error) from None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def read_start(path: Path, count: int = 8192) -> bytes | None:
    """At most `count` bytes from the start of a regular file."""
    if (file := open_regular(path)) is None:
        return None
    with file:
        return file.read(count)


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {shown(path)}: {error.strerror}. Check it and its permissions.")
