"""Turn what is on disk into a git tree, for `--worktree`.

What differs from HEAD is copied into a private store. From then on the tree is read like any
commit's, so later edits cannot reach it and a retry stages the same one.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from slurmgate.model.errors import RefusedError
from slurmgate.source import attributes
from slurmgate.source.blobs import Blob, blob_sizes
from slurmgate.source.lfs import LfsStore, Pointer
from slurmgate.source.names import shown
from slurmgate.source.repository import Repository, repository_at
from slurmgate.source.store import PrivateStore
from slurmgate.source.survey import Entry, Survey
from slurmgate.source.trees import FILE, FOLDER, GITLINK

# A listing would refuse as many, but only after each had been copied.
MAX_UNTRACKED = 500_000


class Captured(NamedTuple):
    # Has every object of the tree.
    repository: Repository
    head: str | None
    tree: str


def capture(repository: Repository, left_out: Sequence[Path] = ()) -> Captured:
    """Capture the work tree, without the untracked files in the folders `left_out`."""
    whole = _Capture(repository, left_out)
    whole.require_unchanged()
    return Captured(whole.repository, whole.survey.head, whole.tree)


class _Capture:
    """One repository's work tree. Each submodule has a capture of its own."""

    def __init__(self, repository: Repository, left_out: Sequence[Path]) -> None:
        self.survey = survey = Survey(repository, left_out, sizes=True)
        self._files: dict[bytes, Entry] = {}
        self._submodules: dict[bytes, _Capture] = {}
        # Files that have not the size of their committed blob, as checked-out LFS files have not.
        self._resized: dict[bytes, tuple[int, os.stat_result]] = {}
        if len(untracked := survey.untracked()) > MAX_UNTRACKED:
            raise RefusedError(
                f"{shown(repository.root)} has more than {MAX_UNTRACKED:,} untracked files, such "
                f"as {shown(untracked[len(untracked) // 2])}. Let git ignore those that do not "
                "need to be staged."
            )
        self._seen = {path: survey.status(path) for path in (*survey.tracked, *untracked)}
        for path, status in self._seen.items():
            self._take(path, status)
        self._take_resized()
        self.repository, self.tree = self._write_trees()

    def require_unchanged(self) -> None:
        """Look at every file again, so that the tree is one that was on disk at one moment."""
        for path, status in self._seen.items():
            self.survey.require_unchanged(path, status)
        for submodule in self._submodules.values():
            submodule.require_unchanged()

    def commit(self) -> str:
        """A commit of this tree for a gitlink to name: HEAD, or else one that never varies."""
        head = self.survey.head
        if head and self.tree == self.survey.tree:
            return head
        lines = [f"tree {self.tree}", *([f"parent {head}"] if head else [])]
        lines += [f"{role} slurmgate <> 0 +0000" for role in ("author", "committer")]
        return self._store.add("commit", "\n".join([*lines, "", "The work tree\n"]).encode())

    @cached_property
    def _store(self) -> PrivateStore:
        return PrivateStore(self.survey.repository, self.survey.algorithm)

    def _take(self, path: bytes, status: os.stat_result | None) -> None:
        survey = self.survey
        tracked, committed = survey.tracked.get(path), survey.committed.get(path)
        if status is None:
            if tracked and tracked.sparse:
                self._keep(path, tracked.mode, tracked.oid)
        elif (mode := survey.mode(status, tracked)) == GITLINK:
            if inner := repository_at(survey.place(path)):
                self._submodules[path] = submodule = _Capture(inner, survey.left_out)
                self._files[path] = Entry(GITLINK, submodule.commit())
            elif tracked and tracked.mode == GITLINK:  # not checked out
                self._keep(path, GITLINK, tracked.oid)
        elif mode is None:
            return
        elif committed is None or committed.size < 0:
            self._copy(path, mode, status)
        elif committed.size != status.st_size:
            self._resized[path] = (mode, status)
        elif self._git_vouches_for(path, status) or survey.blob_id(path, status) == committed.oid:
            self._files[path] = (
                committed if mode == committed.mode else committed._replace(mode=mode)
            )
        else:
            self._copy(path, mode, status)

    def _git_vouches_for(self, path: bytes, status: os.stat_result) -> bool:
        """Whether the index says that the file is as committed, which saves reading it."""
        tracked = self.survey.tracked.get(path)
        committed = self.survey.committed[path]
        return tracked is not None and tracked.oid == committed.oid and tracked.is_fresh(status)

    def _keep(self, path: bytes, mode: int, oid: str) -> None:
        committed = self.survey.committed.get(path)
        self._files[path] = (
            committed if committed and committed[:2] == (mode, oid) else Entry(mode, oid)
        )

    def _copy(self, path: bytes, mode: int, status: os.stat_result) -> None:
        oid = self._store.add_pieces("blob", status.st_size, self.survey.pieces(path, status))
        self._files[path] = Entry(mode, oid, status.st_size)

    def _take_resized(self) -> None:
        """Keep the pointer of each unchanged LFS file that staging can resolve. Copy the rest."""
        survey = self.survey
        pointers = survey.pointers([Blob(p, *survey.committed[p][1:]) for p in self._resized])
        lfs, unchanged = LfsStore(survey.repository), []
        for path, (mode, status) in self._resized.items():
            pointer = pointers.get(path) if stat.S_IFMT(mode) == FILE else None
            if (
                pointer
                and pointer.size == status.st_size
                and _has(lfs, path, pointer)
                and (self._git_vouches_for(path, status) or survey.holds(path, status, pointer))
            ):
                unchanged.append(path)
            else:
                self._copy(path, mode, status)
        marked = self._marked_for_lfs(unchanged) if unchanged else set()
        for path in unchanged:
            mode, status = self._resized[path]
            if path in marked:
                self._files[path] = survey.committed[path]._replace(mode=mode)
            else:
                self._copy(path, mode, status)

    def _marked_for_lfs(self, paths: Sequence[bytes]) -> set[bytes]:
        rules = {
            path: entry.oid
            for path, entry in self._files.items()
            if path.rpartition(b"/")[2] == attributes.NAME and stat.S_IFMT(entry.mode) == FILE
            # One that a partial clone lacks is in a folder that is not checked out.
            if entry.size >= 0 or path not in self.survey.committed
        }
        repository = self._store.repository
        sizes = blob_sizes(repository, {oid: path for path, oid in rules.items()})
        blobs = [Blob(path, oid, sizes[oid]) for path, oid in rules.items()]
        return attributes.marked_for_lfs(repository, blobs, paths)

    def _write_trees(self) -> tuple[Repository, str]:
        """Write the folders above each difference. Every other keeps its committed tree."""
        survey, files = self.survey, self._files
        different = [path for path, entry in files.items() if survey.committed.get(path) != entry]
        different += survey.committed.keys() - files.keys()
        different += (path for path, each in self._submodules.items() if each.repository.overlay)
        if survey.tree and not different:
            return survey.repository, survey.tree
        stale = {b""}
        for path in different:
            while (path := path.rpartition(b"/")[0]) not in stale:
                stale.add(path)
        children: dict[bytes, dict[bytes, tuple[int, str]]] = defaultdict(dict)
        for path, oid in survey.committed_folders.items():
            folder, _, name = path.rpartition(b"/")
            if folder in stale and path not in stale:
                children[folder][name] = (FOLDER, oid)
        for path, entry in files.items():
            folder, _, name = path.rpartition(b"/")
            if folder in stale:
                children[folder][name] = entry[:2]
        for path in sorted(stale - {b""}, key=len, reverse=True):
            folder, _, name = path.rpartition(b"/")
            # A file on disk beats a folder of its name that a sparse checkout leaves out.
            if children[path] and path not in files:
                children[folder][name] = (FOLDER, self._write_tree(children[path]))
        for path, submodule in self._submodules.items():
            self._store.overlay.submodules[path] = submodule.repository
        return self._store.repository, self._write_tree(children[b""])

    def _write_tree(self, children: dict[bytes, tuple[int, str]]) -> str:
        names = sorted(children, key=lambda name: name + b"/" * (children[name][0] == FOLDER))
        entries = (b"%o %s\0%s" % (children[n][0], n, bytes.fromhex(children[n][1])) for n in names)
        return self._store.add("tree", b"".join(entries))


def _has(lfs: LfsStore, path: bytes, pointer: Pointer) -> bool:
    try:
        lfs.require(path, pointer.oid, pointer.size)
    except RefusedError:
        return False
    return True
