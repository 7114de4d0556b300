"""List an admitted commit's files, in the order that lets the cluster rebuild its tree id."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import attrs

from slurmgate.model.errors import RefusedError
from slurmgate.model.text import size_text
from slurmgate.source.blobs import Blob, blob_sizes
from slurmgate.source.exclusion import Exclusion
from slurmgate.source.gate import AdmittedSource
from slurmgate.source.lfs import LfsStore, find_pointers, needed_rule_files
from slurmgate.source.names import Algorithm, algorithm_of, shown
from slurmgate.source.objects import ObjectReader, find_submodule
from slurmgate.source.repository import Repository
from slurmgate.source.trees import (
    FILE,
    FOLDER,
    GITLINK,
    MAX_LINK_BYTES,
    SYMLINK,
    Child,
    kind_of,
    parse_tree,
)

# Submodules count towards each of these.
MAX_ENTRIES = 500_000
MAX_DEPTH = 128
MAX_SUBMODULES = 1000
# Leaves a kilobyte of PATH_MAX for the folder that the tree is staged in.
MAX_PATH_BYTES = 3072
MAX_TOTAL_PATH_BYTES = 64 << 20


class TreeEntry(NamedTuple):
    # Spelled as in the tree object.
    mode: bytes
    path: bytes
    oid: str
    # Of the content that is staged: 0 for a folder or a gitlink, and the real size for LFS.
    size: int
    lfs_oid: str | None
    # The LFS pointer, which is the blob that `oid` names.
    pointer: bytes | None


class LeftOutEntry(NamedTuple):
    """A file, or a whole folder or submodule, that is excluded. Only its id is known."""

    mode: bytes
    path: bytes
    oid: str
    # How many of the listing's entries come before it.
    position: int


@attrs.frozen
class Listing:
    algorithm: Algorithm
    tree: str
    # Depth first, in the order of the tree objects. A folder or gitlink precedes its contents.
    entries: tuple[TreeEntry, ...] = attrs.field(repr=False)
    submodule_trees: Mapping[bytes, str]
    # Where the objects are: by submodule path, and under b"" for the commit itself.
    repositories: Mapping[bytes, Repository] = attrs.field(repr=False)
    left_out: tuple[LeftOutEntry, ...] = attrs.field(default=(), repr=False)


def list_tree(source: AdmittedSource, exclude: Sequence[str] = ()) -> Listing:
    """List what is to be staged. Nothing that a pattern of `exclude` matches is read."""
    walk = _Walk()
    walk.list_repository(source.repository, _Folder(source.tree, Exclusion.of(exclude)), b"")
    if walk.left_out and not any(kind_of(e.mode) in (FILE, SYMLINK) for e in walk.entries):
        raise RefusedError("`exclude` leaves out every file of the commit. Narrow its patterns.")
    return Listing(
        algorithm=algorithm_of(source.tree),
        tree=source.tree,
        entries=tuple(walk.entries),
        submodule_trees=MappingProxyType(walk.submodule_trees),
        repositories=MappingProxyType(walk.repositories),
        left_out=tuple(walk.left_out),
    )


class _Folder(NamedTuple):
    tree: str
    exclusion: Exclusion


# Each child with the exclusion that applies below it, or with None if it is left out.
_Children = list[tuple[Child, Exclusion | None]]
_Found = list[tuple[bytes, Child, Exclusion | None]]


class _Walk:
    """The state of one listing: what it has found, and how much of each limit is left."""

    def __init__(self) -> None:
        self.entries: list[TreeEntry] = []
        self.left_out: list[LeftOutEntry] = []
        self.submodule_trees: dict[bytes, str] = {}
        self.repositories: dict[bytes, Repository] = {}
        self._entries_left = MAX_ENTRIES
        self._path_bytes_left = MAX_TOTAL_PATH_BYTES

    def list_repository(self, repository: Repository, top: _Folder, place: bytes) -> None:
        self.repositories[place] = repository
        prefix = place + b"/" if place else b""
        found: _Found = []
        self._flatten(self._load_trees(repository, top, prefix), top, prefix, found)

        kept = [(path, child) for path, child, below in found if below is not None]
        sizes = blob_sizes(repository, {c.oid: p for p, c in kept if c.kind in (FILE, SYMLINK)})
        files = [Blob(path, c.oid, sizes[c.oid]) for path, c in kept if c.kind == FILE]
        left_out = {path: c.oid for path, c, below in found if below is None and c.kind == FILE}
        rule_files = needed_rule_files(repository, files, left_out)
        pointers = find_pointers(repository, files + rule_files, prefix)
        store, entries = LfsStore(repository), self.entries

        for path, (kind, mode, _, oid), below in found:
            if below is None:
                self.left_out.append(LeftOutEntry(mode, path, oid, len(entries)))
                continue
            if pointer := pointers.get(path):
                store.require(path, pointer.oid, pointer.size)
                entries.append(TreeEntry(mode, path, oid, pointer.size, pointer.oid, pointer.text))
                continue
            size = sizes[oid] if kind in (FILE, SYMLINK) else 0
            entries.append(TreeEntry(mode, path, oid, size, None, None))
            if kind == GITLINK:
                self._list_submodule(repository, prefix, path, oid, below)
            elif kind == SYMLINK and not 0 < size <= MAX_LINK_BYTES:
                raise RefusedError(
                    f"The symbolic link {shown(path)} has a target that is empty or longer than "
                    f"{MAX_LINK_BYTES} bytes. Remove it from the commit."
                )

    def _list_submodule(
        self, parent: Repository, prefix: bytes, path: bytes, oid: str, exclusion: Exclusion
    ) -> None:
        if len(self.submodule_trees) >= MAX_SUBMODULES:
            raise _past_limit(f"more than {MAX_SUBMODULES:,} submodules")
        repository, tree = find_submodule(parent, path.removeprefix(prefix), oid, path)
        self.submodule_trees[path] = tree
        self.list_repository(repository, _Folder(tree, exclusion), path)

    def _load_trees(
        self, repository: Repository, top: _Folder, prefix: bytes
    ) -> dict[_Folder, _Children]:
        """Read each distinct folder that is not left out once, a level at a time.

        A few tiny trees that name each other many times can stand for billions of files, so
        their uses are counted here, before anything is expanded.
        """
        folders: dict[_Folder, _Children] = {}
        level, paths, depth = Counter([top]), {top: prefix}, prefix.count(b"/")
        with ObjectReader(repository, algorithm_of(top.tree)) as reader:
            while level:
                if depth > MAX_DEPTH:
                    raise _past_limit(f"folders nested more than {MAX_DEPTH} deep")
                for folder in level.keys() & folders.keys():
                    self._count(len(folders[folder]) * level[folder])
                unread = [folder for folder in level if folder not in folders]
                trees = reader.trees([f.tree for f in unread], {f.tree: paths[f] for f in unread})
                for folder, data in zip(unread, trees, strict=True):
                    children = parse_tree(folder.tree, data, most=self._entries_left)
                    self._count(len(children) * level[folder])
                    folders[folder] = [(c, folder.exclusion.after(c.name)) for c in children]
                deeper: Counter[_Folder] = Counter()
                for folder, uses in level.items():
                    for child, below in folders[folder]:
                        if child.kind == FOLDER and below is not None:
                            deeper[inner := _Folder(child.oid, below)] += uses
                            paths[inner] = paths[folder][:MAX_PATH_BYTES] + child.name + b"/"
                level, depth = deeper, depth + 1
        return folders

    def _count(self, entries: int) -> None:
        self._entries_left -= entries
        if self._entries_left < 0:
            raise _past_limit(f"more than {MAX_ENTRIES:,} files and folders")

    def _flatten(
        self, folders: Mapping[_Folder, _Children], folder: _Folder, prefix: bytes, found: _Found
    ) -> None:
        for child, below in folders[folder]:
            path = prefix + child.name
            if len(path) > MAX_PATH_BYTES:
                raise _past_limit(f"a path of more than {MAX_PATH_BYTES:,} bytes, {shown(path)}")
            self._path_bytes_left -= len(path)
            if self._path_bytes_left < 0:
                raise _past_limit(f"more than {size_text(MAX_TOTAL_PATH_BYTES)} of path names")
            found.append((path, child, below))
            if child.kind == FOLDER and below is not None:
                self._flatten(folders, _Folder(child.oid, below), path + b"/", found)


def _past_limit(what: str) -> RefusedError:
    return RefusedError(
        f"The commit has {what}. That is past the limit for staging; trim the tree, or leave a "
        "part out with `exclude`."
    )
