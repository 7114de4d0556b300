"""Look at one work tree: what is committed, what git tracks, and what is on disk.

Nothing is written, and no filter, hook or fsmonitor runs.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.source import attributes
from slurmgate.source.blobs import PIECE_BYTES, Blob, read_blobs
from slurmgate.source.git import Git
from slurmgate.source.index import Tracked, read_index
from slurmgate.source.lfs import Pointer, parse_pointer
from slurmgate.source.names import algorithm_of, shown
from slurmgate.source.objects import ObjectReader, missing
from slurmgate.source.preferences import read_preferences
from slurmgate.source.refs import resolve
from slurmgate.source.repository import Repository, open_regular, unreadable
from slurmgate.source.trees import FILE, FOLDER, GITLINK, SYMLINK

PLAIN, EXECUTABLE = FILE | 0o644, FILE | 0o755
_POINTER_SIZES = range(100, 1024)
_MAX_SECONDS = 600
_identity = attrgetter("st_ino", "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns")


class Entry(NamedTuple):
    mode: int
    oid: str
    # Of a blob that the repository has, if sizes were asked for.
    size: int = -1


class Survey:
    """Paths are relative to the work tree. `left_out` holds folders that are no part of it."""

    def __init__(self, repository: Repository, left_out: Sequence[Path], *, sizes: bool) -> None:
        self.repository, self.left_out = repository, left_out
        self.head = resolve(repository, "HEAD")
        self._preferences = read_preferences(repository)
        self.algorithm = algorithm_of(self.head) if self.head else self._preferences.algorithm
        self._root = os.path.join(bytes(repository.root), b"")
        self._is_folder = {b"": True}
        self.tree = self._tree_of(self.head) if self.head else None
        self.committed, self.committed_folders = self._list(self.tree, sizes)
        self._index = read_index(repository, self.algorithm)

    @cached_property
    def tracked(self) -> dict[bytes, Tracked]:
        """The index's files, with the folders of a sparse index spelled out."""
        tracked = dict(self._index.entries)
        as_committed = []
        for folder, entry in self._index.entries.items():
            if entry.mode == FOLDER:
                del tracked[folder]
                if self.committed_folders.get(folder[:-1]) == entry.oid:
                    as_committed.append(folder)
                    continue
                for path, file in self._list(entry.oid, sizes=False)[0].items():
                    tracked[folder + path] = Tracked(file.mode, file.oid, sparse=True)
        if prefixes := tuple(as_committed):
            for path, file in self.committed.items():
                if path.startswith(prefixes):
                    tracked[path] = Tracked(file.mode, file.oid, sparse=True)
        return tracked

    def untracked(self) -> list[bytes]:
        """The files and nested repositories that git neither tracks nor ignores."""
        index = self._index.data or attributes.index_of(
            [Blob(path, entry.oid, 0) for path, entry in self.tracked.items()], self.algorithm
        )
        with attributes.nameless(index) as file:
            names = self._ask(
                *("-C", str(self.repository.root), f"--work-tree={self.repository.root}"),
                *("-c", f"core.ignoreCase={self._preferences.ignore_case}"),
                *("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"),
                *(f"--exclude-from={each}" for each in self._preferences.ignore_files),
                index=file.fileno(),
            )
        # A folder above this work tree's root, or the root itself, leaves nothing out.
        folders = (os.path.join(os.path.realpath(bytes(each)), b"") for each in self.left_out)
        skipped = tuple(f for f in folders if not self._root.startswith(f))
        paths = (name.rstrip(b"/") for name in names if not (self._root + name).startswith(skipped))
        return [path for path in paths if path not in self.tracked]

    def status(self, path: bytes) -> os.stat_result | None:
        """What is at `path`, or None. Nothing is found through a folder that became a link."""
        folder = path.rpartition(b"/")[0]
        if (reachable := self._is_folder.get(folder)) is None:
            above = self.status(folder)
            reachable = self._is_folder[folder] = bool(above and stat.S_ISDIR(above.st_mode))
        try:
            return os.lstat(self._root + path) if reachable else None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise unreadable(self.place(path), error) from None

    def mode(self, status: os.stat_result, tracked: Tracked | None) -> int | None:
        """The mode that git would record: GITLINK for any folder, and None for a pipe or such."""
        kind, known = stat.S_IFMT(status.st_mode), tracked.mode if tracked else None
        if kind != FILE:
            return {SYMLINK: SYMLINK, FOLDER: GITLINK}.get(kind)
        if known == SYMLINK and not self._preferences.symlinks:
            return SYMLINK
        if not self._preferences.executable_bits:
            return EXECUTABLE if known == EXECUTABLE else PLAIN
        return EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN

    def pieces(self, path: bytes, status: os.stat_result) -> Iterator[bytes]:
        """A file's content or a link's target, which must still be as `status` found it."""
        size = 0
        try:
            if stat.S_ISLNK(status.st_mode):
                size = len(target := os.readlink(self._root + path))
                yield target
            elif file := open_regular(self.place(path)):
                with file:
                    while size <= status.st_size and (piece := file.read(PIECE_BYTES)):
                        size += len(piece)
                        yield piece
        except OSError as error:
            self.require_unchanged(path, status)
            raise unreadable(self.place(path), error) from None
        if size != status.st_size:
            raise self._changed(path)
        self.require_unchanged(path, status)

    def blob_id(self, path: bytes, status: os.stat_result) -> str:
        return self._digest(self.algorithm, b"blob %d\0" % status.st_size, path, status)

    def pointers(self, blobs: Sequence[Blob]) -> dict[bytes, Pointer]:
        """The LFS pointers among these blobs."""
        small = [blob for blob in blobs if blob.size in _POINTER_SIZES]
        found = {}
        for blob, text in zip(small, read_blobs(self.repository, small), strict=True):
            with contextlib.suppress(RefusedError):  # made by an LFS extension
                if pointer := parse_pointer(blob.path, text):
                    found[blob.path] = pointer
        return found

    def holds(self, path: bytes, status: os.stat_result, pointer: Pointer) -> bool:
        """Whether the file is the content that an LFS pointer names."""
        same_size = status.st_size == pointer.size
        return same_size and self._digest("sha256", b"", path, status) == pointer.oid

    def require_unchanged(self, path: bytes, before: os.stat_result | None) -> None:
        now = self.status(path)
        if now is None or before is None:
            same = now is before
        elif stat.S_ISDIR(now.st_mode):  # its times move with ignored files too
            same = now.st_ino == before.st_ino
        else:
            same = _identity(now) == _identity(before)
        if not same:
            raise self._changed(path)

    def place(self, path: bytes) -> Path:
        return self.repository.root / os.fsdecode(path)

    def _digest(self, algorithm: str, start: bytes, path: bytes, status: os.stat_result) -> str:
        digest = hashlib.new(algorithm, start)
        for piece in self.pieces(path, status):
            digest.update(piece)
        return digest.hexdigest()

    def _changed(self, path: bytes) -> InputError:
        return InputError(
            f"{shown(self.place(path))} changed while the work tree was read, so nothing was "
            "staged. Run again. If a program keeps writing it, let git ignore it."
        )

    def _tree_of(self, sha: str) -> str:
        with ObjectReader(self.repository, self.algorithm) as reader:
            if commit := reader.commit(sha):
                return commit.tree
        raise missing(self.repository, f"Commit {sha}")

    def _list(self, tree: str | None, sizes: bool) -> tuple[dict[bytes, Entry], dict[bytes, str]]:
        """Return a tree's files, and the ids of its folders."""
        files, folders = {}, {}
        command = ("ls-tree", "-z", "-r", "-t", *(["--long"] if sizes else []))
        for line in self._ask(*command, tree) if tree else ():
            facts, _, path = line.partition(b"\t")
            mode, kind, oid, *size = facts.decode().split()
            if kind == "tree":
                folders[path] = oid
            else:
                known = size and size[0].isdigit()
                files[path] = Entry(int(mode, 8), oid, int(size[0]) if known else -1)
        return files, folders

    def _ask(self, *arguments: str, index: int | None = None) -> list[bytes]:
        with Git(
            self.repository.objects,
            self.algorithm,
            *arguments,
            environment={} if index is None else {"GIT_INDEX_FILE": f"/dev/fd/{index}"},
            pass_fds=() if index is None else (index,),
        ) as git:
            answer = git.finish(b"", _MAX_SECONDS)
        if answer is None:
            raise InputError(
                f"git cannot list the files of {shown(self.repository.root)}. `git status` and "
                "`git fsck` there say why."
            )
        return answer.split(b"\0")[:-1]
