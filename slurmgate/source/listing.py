"""List an admitted commit's files, in the order that lets the cluster rebuild its tree id."""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import attrs

from slurmgate.model.errors import RefusedError
from slurmgate.model.text import size_text
from slurmgate.source.blobs import Blob, blob_sizes
from slurmgate.source.gate import AdmittedSource
from slurmgate.source.lfs import LfsStore, find_pointers
from slurmgate.source.names import Algorithm, algorithm_of, shown
from slurmgate.source.objects import ObjectReader, find_submodule
from slurmgate.source.repository import Repository
from slurmgate.source.trees import FILE, FOLDER, GITLINK, MAX_LINK_BYTES, SYMLINK, Child, parse_tree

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


@attrs.frozen
class Listing:
    algorithm: Algorithm
    tree: str
    # Depth first, in the order of the tree objects. A folder or gitlink precedes its contents.
    entries: tuple[TreeEntry, ...] = attrs.field(repr=False)
    submodule_trees: Mapping[bytes, str]
    # Where the objects are: by submodule path, and under b"" for the commit itself.
    repositories: Mapping[bytes, Repository] = attrs.field(repr=False)


def list_tree(source: AdmittedSource) -> Listing:
    walk = _Walk()
    entries = tuple(walk.list_repository(source.repository, source.tree, b""))
    return Listing(
        algorithm=algorithm_of(source.tree),
        tree=source.tree,
        entries=entries,
        submodule_trees=MappingProxyType(walk.submodule_trees),
        repositories=MappingProxyType(walk.repositories),
    )


class _Walk:
    """The state of one listing: its submodules, and how much of each limit is left."""

    def __init__(self) -> None:
        self.submodule_trees: dict[bytes, str] = {}
        self.repositories: dict[bytes, Repository] = {}
        self._entries_left = MAX_ENTRIES
        self._path_bytes_left = MAX_TOTAL_PATH_BYTES

    def list_repository(self, repository: Repository, tree: str, place: bytes) -> list[TreeEntry]:
        self.repositories[place] = repository
        prefix = place + b"/" if place else b""
        found: list[tuple[bytes, Child]] = []
        self._flatten(self._load_trees(repository, tree, prefix.count(b"/")), tree, prefix, found)

        blobs = {child.oid: path for path, child in found if child.kind in (FILE, SYMLINK)}
        sizes = blob_sizes(repository, blobs)
        files = [Blob(path, c.oid, sizes[c.oid]) for path, c in found if c.kind == FILE]
        pointers = find_pointers(repository, files, prefix)
        store = LfsStore(repository)

        entries = []
        for path, (kind, mode, _, oid) in found:
            if pointer := pointers.get(path):
                store.require(path, pointer.oid, pointer.size)
                entries.append(TreeEntry(mode, path, oid, pointer.size, pointer.oid, pointer.text))
                continue
            size = sizes[oid] if kind in (FILE, SYMLINK) else 0
            entries.append(TreeEntry(mode, path, oid, size, None, None))
            if kind == GITLINK:
                entries += self._list_submodule(repository, prefix, path, oid)
            elif kind == SYMLINK and not 0 < size <= MAX_LINK_BYTES:
                raise RefusedError(
                    f"The symbolic link {shown(path)} has a target that is empty or longer than "
                    f"{MAX_LINK_BYTES} bytes. Remove it from the commit."
                )
        return entries

    def _list_submodule(
        self, parent: Repository, prefix: bytes, path: bytes, oid: str
    ) -> list[TreeEntry]:
        if len(self.submodule_trees) >= MAX_SUBMODULES:
            raise _past_limit(f"more than {MAX_SUBMODULES:,} submodules")
        repository, tree = find_submodule(parent, path.removeprefix(prefix), oid, path)
        self.submodule_trees[path] = tree
        return self.list_repository(repository, tree, path)

    def _load_trees(self, repository: Repository, root: str, depth: int) -> dict[str, list[Child]]:
        """Read each distinct tree once, a level at a time.

        A few tiny trees that name each other many times can stand for billions of files, so
        their uses are counted here, before anything is expanded.
        """
        trees: dict[str, list[Child]] = {}
        level = Counter([root])
        with ObjectReader(repository, algorithm_of(root)) as reader:
            while level:
                if depth > MAX_DEPTH:
                    raise _past_limit(f"folders nested more than {MAX_DEPTH} deep")
                for oid in level.keys() & trees.keys():
                    self._count(len(trees[oid]) * level[oid])
                unread = [oid for oid in level if oid not in trees]
                for oid, data in zip(unread, reader.trees(unread), strict=True):
                    trees[oid] = parse_tree(oid, data, most=self._entries_left)
                    self._count(len(trees[oid]) * level[oid])
                below: Counter[str] = Counter()
                for oid, uses in level.items():
                    for child in trees[oid]:
                        if child.kind == FOLDER:
                            below[child.oid] += uses
                level, depth = below, depth + 1
        return trees

    def _count(self, entries: int) -> None:
        self._entries_left -= entries
        if self._entries_left < 0:
            raise _past_limit(f"more than {MAX_ENTRIES:,} files and folders")

    def _flatten(
        self,
        trees: Mapping[str, list[Child]],
        tree: str,
        prefix: bytes,
        found: list[tuple[bytes, Child]],
    ) -> None:
        for child in trees[tree]:
            path = prefix + child.name
            if len(path) > MAX_PATH_BYTES:
                raise _past_limit(f"a path of more than {MAX_PATH_BYTES:,} bytes, {shown(path)}")
            self._path_bytes_left -= len(path)
            if self._path_bytes_left < 0:
                raise _past_limit(f"more than {size_text(MAX_TOTAL_PATH_BYTES)} of path names")
            found.append((path, child))
            if child.kind == FOLDER:
                self._flatten(trees, child.oid, path + b"/", found)


def _past_limit(what: str) -> RefusedError:
    return RefusedError(
        f"The commit has {what}. That is past the limit for staging; trim the tree."
    )
