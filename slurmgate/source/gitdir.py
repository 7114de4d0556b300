"""Make the small `.git` that `git = true` gives the job's tree and each of its submodules.

Nothing is copied from a checkout's git folder. Every file is written here, from objects that were
hashed again and from the names of the controller checkout's tags. The files are then staged, cached
and checked like those of the commit.
"""

import contextlib
import itertools
import stat
from collections.abc import Generator, Iterator, Mapping, Sequence

import attrs

from slurmgate.agent.gitformats import (
    ASSUME_UNCHANGED,
    SKIP_WORKTREE,
    IndexEntry,
    index_file,
    pack_files,
)
from slurmgate.agent.manifest import object_id
from slurmgate.model.errors import RefusedError
from slurmgate.source.blobs import PIECE_BYTES, Blob, blob_sizes, read_blobs
from slurmgate.source.contents import read_contents
from slurmgate.source.gate import FETCH_HISTORY, AdmittedSource
from slurmgate.source.git import Git
from slurmgate.source.history import Budget, Objects, Tags, read_history, read_tags
from slurmgate.source.index import read_index
from slurmgate.source.listing import MAX_ENTRIES, MAX_PATH_BYTES, Listing, TreeEntry
from slurmgate.source.names import algorithm_of, shown
from slurmgate.source.objects import ObjectReader, missing, parse_commit
from slurmgate.source.refs import resolve
from slurmgate.source.repository import Repository
from slurmgate.source.trees import FILE, FOLDER, GITLINK, kind_of, parse_tree

_CONFIG = """\
[core]
\trepositoryFormatVersion = {version}
\tbare = false
\tabbrev = {abbreviation}
[gc]
\tauto = 0
[submodule]
\tactive = .
"""
_SHA256 = "[extensions]\n\tobjectFormat = sha256\n"
# A commit's files are staged as they were committed, so git must compare them with no conversion.
_ATTRIBUTES = b"* -text -ident !eol !filter !working-tree-encoding\n"
# Of the committed contents of the files that a work tree has changed.
MAX_REPLACED_BYTES = 16 << 20
_FOLDERS = (b"", b"/info", b"/objects", b"/objects/pack", b"/refs")


@attrs.frozen
class GitFolders:
    """The `.git` folders of one tree, as further entries of its manifest."""

    entries: tuple[TreeEntry, ...] = ()
    contents: Mapping[str, bytes] = attrs.field(factory=dict, repr=False)  # by blob id

    def read_contents(
        self, listing: Listing, entries: Sequence[TreeEntry]
    ) -> Generator[bytes, None, None]:
        """As `read_contents`, for entries of the listing and of these folders."""
        for made_here, run in itertools.groupby(entries, lambda e: e.oid in self.contents):
            if not made_here:
                yield from read_contents(listing, list(run))
                continue
            data = b"".join(self.contents[entry.oid] for entry in run)
            yield from (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))


def require_full_history(controller: Repository) -> None:
    """Refuse a shallow controller checkout: it lacks tags, so a version would come out wrong."""
    if controller.is_shallow():
        raise RefusedError(
            "`git = true` needs the history and tags of the controller checkout, but "
            f"{shown(controller.root)} is shallow. {FETCH_HISTORY}"
        )


@attrs.define
class _Place:
    """The commit itself or one of its submodules. Paths are relative to its own top."""

    head: str
    # The tree that is staged, which is the tree of `head` except for an edited work tree.
    tree: str
    candidate: Repository
    # The controller checkout's copy, whose tags count.
    trusted: Repository | None
    staged: dict[bytes, TreeEntry] = attrs.field(factory=dict)
    left_out: set[bytes] = attrs.field(factory=set)


def make_git_folders(
    source: AdmittedSource, listing: Listing, controller: Repository
) -> GitFolders:
    require_full_history(controller)
    entries, contents, budget = [], {}, Budget()
    for path, place in _places(source, listing, controller).items():
        top = path + b"/.git" if path else b".git"
        entries += [TreeEntry(b"40000", top + name, "", 0, None, None) for name in _FOLDERS]
        for name, data in sorted(_files(place, budget, may_be_shallow=bool(path)).items()):
            oid = object_id(listing.algorithm, b"blob", data)
            entries.append(TreeEntry(b"100644", top + b"/" + name, oid, len(data), None, None))
            contents[oid] = data
    return GitFolders(tuple(entries), contents)


def _places(
    source: AdmittedSource, listing: Listing, controller: Repository
) -> dict[bytes, _Place]:
    if not source.sha.strip("0"):
        raise RefusedError("`git = true` needs a commit, and there is none yet. Commit something.")
    places = {b"": _Place(source.sha, listing.tree, source.repository, controller)}

    def locate(path: bytes) -> tuple[_Place, bytes]:
        top = path.rpartition(b"/")[0]
        while top not in places:
            top = top.rpartition(b"/")[0]
        return places[top], path.removeprefix(top + b"/") if top else path

    for entry in listing.entries:
        place, path = locate(entry.path)
        place.staged[path] = entry
        if inner := listing.repositories.get(entry.path):
            # An edited submodule of a work tree is pinned at a commit that was made up for it.
            head = (inner.overlay and resolve(inner, "HEAD")) or entry.oid
            trusted = _submodule_of(place.trusted, path, head)
            places[entry.path] = _Place(head, listing.submodule_trees[entry.path], inner, trusted)
    for excluded in listing.left_out:
        place, path = locate(excluded.path)
        place.left_out.add(path)
    return places


def _submodule_of(parent: Repository | None, path: bytes, head: str) -> Repository | None:
    """Find the controller checkout's copy of a submodule, which need not have `head` yet."""
    at_that_path = None
    for repository in parent.submodule_candidates(path) if parent else ():
        with ObjectReader(repository, algorithm_of(head)) as reader:
            if reader.commit(head):
                return repository
        if bytes(repository.root).endswith(b"/" + path):
            at_that_path = at_that_path or repository
    return at_that_path


def _files(place: _Place, budget: Budget, may_be_shallow: bool) -> dict[bytes, bytes]:
    """Build the files of one `.git`, by their paths in it."""
    head, trusted, candidate = place.head, place.trusted, place.candidate
    algorithm = algorithm_of(head)
    with contextlib.ExitStack() as stack:
        repositories = dict.fromkeys(filter(None, [trusted, candidate]))
        readers = [stack.enter_context(ObjectReader(each, algorithm)) for each in repositories]
        history = read_history(readers, head, budget)
        root = parse_commit(candidate, head, _read(readers, head, "commit")).tree
        trees: Objects = {}
        index = [_marked(entry, place) for entry in _walk(readers, root, trees, budget)]
    blobs: Objects = {}
    if edited := place.tree != root:
        blobs = _replaced_blobs(index, place, budget)
        index = _as_the_developer_has_it(index, place)
    if (cut := history.cut_at()) and not may_be_shallow:
        raise RefusedError(
            f"`git = true` needs the whole history, but no checkout has the parents of {cut[0]}. "
            f"Do this for {shown(candidate.root)}: {FETCH_HISTORY}"
        )
    tags = read_tags(trusted, algorithm, history.commits, budget) if trusted else Tags({}, {})
    config = _CONFIG.format(
        version=int(algorithm != "sha1"), abbreviation=_abbreviation(trusted or candidate, head)
    )
    files = {
        b"HEAD": f"{head}\n".encode(),
        b"config": (config if algorithm == "sha1" else config + _SHA256).encode(),
        b"index": index_file(algorithm, index),
        b"info/attributes": b"" if edited else _ATTRIBUTES,
        b"packed-refs": b"".join(
            b"%s %s\n" % (o.encode(), n) for n, o in sorted(tags.refs.items())
        ),
    }
    if cut:
        files[b"shallow"] = "".join(f"{oid}\n" for oid in cut).encode()
    for objects in filter(None, [*history.packs(), tags.objects, trees, blobs]):
        files |= pack_files(algorithm, objects)
    return files


def _read(readers: Sequence[ObjectReader], oid: str, kind: str) -> bytes:
    for reader in readers:
        if (body := reader.read(oid, kind)) is not None:
            return body
    raise missing(readers[-1].repository, f"{kind.capitalize()} {oid}")


def _walk(
    readers: Sequence[ObjectReader], root: str, trees: Objects, budget: Budget
) -> Iterator[IndexEntry]:
    """List a commit's files, those that are not staged too, and collect its trees in `trees`."""
    pending, left = [(b"", root)], MAX_ENTRIES
    while pending:
        prefix, oid = pending.pop()
        body = _read(readers, oid, "tree")
        trees[oid] = budget.pack("tree", body)
        for kind, mode, name, child in parse_tree(oid, body, most=left):
            if (left := left - 1) < 0 or len(path := prefix + name) > MAX_PATH_BYTES:
                raise RefusedError(
                    f"`git = true` lists excluded files too, and the commit has more than "
                    f"{MAX_ENTRIES:,}, or a path of more than {MAX_PATH_BYTES:,} bytes. "
                    "Remove that key, or trim the tree."
                )
            if kind == FOLDER:
                pending.append((path + b"/", child))
            else:
                yield IndexEntry(path, _index_mode(mode), child)


def _index_mode(mode: bytes) -> int:
    if (kind := kind_of(mode)) != FILE:
        return kind
    return FILE | (0o755 if int(mode, 8) & stat.S_IXUSR else 0o644)


def _marked(entry: IndexEntry, place: _Place) -> IndexEntry:
    """Keep git from taking a file that was left out, or an LFS file's content, for a change."""
    if found := place.staged.get(entry.path):
        unchanged_lfs = found.lfs_oid and found.oid == entry.oid
        return entry._replace(flags=ASSUME_UNCHANGED) if unchanged_lfs else entry
    path = entry.path
    while path and path not in place.left_out:
        path = path.rpartition(b"/")[0]
    return entry._replace(flags=SKIP_WORKTREE) if path else entry


def _replaced_blobs(index: Sequence[IndexEntry], place: _Place, budget: Budget) -> Objects:
    """Read what `git diff` needs for a work tree's edits and deletions, smallest first."""
    on_disk = {entry.oid for entry in place.staged.values() if entry.lfs_oid is None}
    paths = {
        entry.oid: entry.path
        for entry in index
        if not entry.flags and entry.mode != GITLINK and entry.oid not in on_disk
    }
    blobs, room = [], MAX_REPLACED_BYTES
    for size, oid in sorted((n, oid) for oid, n in blob_sizes(place.candidate, paths).items()):
        if (room := room - size) >= 0:
            blobs.append(Blob(paths[oid], oid, size))
    bodies = zip(blobs, read_blobs(place.candidate, blobs), strict=True)
    return {blob.oid: budget.pack("blob", body) for blob, body in bodies}


def _as_the_developer_has_it(index: Sequence[IndexEntry], place: _Place) -> list[IndexEntry]:
    """Follow `git add` and `git rm` in a work tree, so that `git ls-files` lists the same paths."""
    tracked = read_index(place.candidate, algorithm_of(place.head)).entries
    kept = {e.path: e for e in index if e.flags or e.path in tracked or _is_file(e.path, place)}
    for path in tracked.keys() - kept.keys():
        if _is_file(path, place):
            entry = place.staged[path]
            kept[path] = IndexEntry(path, _index_mode(entry.mode), entry.oid)
    return list(kept.values())


def _is_file(path: bytes, place: _Place) -> bool:
    return path in place.staged and kind_of(place.staged[path].mode) != FOLDER


def _abbreviation(repository: Repository, head: str) -> int:
    """How many digits of an id git shows in the full repository, which depends on its size."""
    with Git(repository.objects, algorithm_of(head), "rev-parse", "--short", head) as git:
        short = (git.finish(b"", seconds=60) or b"").strip()
    if not short or not head.encode().startswith(short):
        raise RefusedError(f"git cannot read {shown(repository.root)}. Check it with `git fsck`.")
    return len(short)
