"""Make the small `.git` that `git = true` gives the job's tree and each of its submodules.

Nothing is copied from a checkout's git folder. Every file is written here, from objects that were
hashed again and from the names of the controller checkout's tags. The files are then staged, cached
and checked like those of the commit.
"""

import contextlib
import itertools
import stat
from collections import defaultdict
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
from slurmgate.source.blobs import PIECE_BYTES
from slurmgate.source.contents import read_contents
from slurmgate.source.gate import FETCH_HISTORY, AdmittedSource
from slurmgate.source.git import Git
from slurmgate.source.history import Budget, Objects, Tags, read_history, read_tags
from slurmgate.source.listing import MAX_ENTRIES, MAX_PATH_BYTES, Listing, TreeEntry
from slurmgate.source.names import algorithm_of, shown
from slurmgate.source.objects import ObjectReader, missing, parse_commit
from slurmgate.source.repository import Repository
from slurmgate.source.trees import FILE, FOLDER, kind_of, parse_tree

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
# Files are staged as they were committed, so git must compare them with no conversion.
_ATTRIBUTES = b"* -text -ident !eol !filter !working-tree-encoding\n"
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


def make_git_folders(
    source: AdmittedSource, listing: Listing, controller: Repository
) -> GitFolders:
    require_full_history(controller)
    heads, staged = {b"": source.sha}, defaultdict[bytes, dict[bytes, TreeEntry]](dict)
    for entry in listing.entries:
        place = _around(listing, entry.path)
        staged[place][entry.path.removeprefix(place + b"/") if place else entry.path] = entry
        if entry.path in listing.repositories:
            heads[entry.path] = entry.oid

    entries, contents, budget = [], {}, Budget()
    trusted: dict[bytes, Repository | None] = {b"": controller}
    for place, head in heads.items():
        if place:
            outer = _around(listing, place)
            path = place.removeprefix(outer + b"/") if outer else place
            trusted[place] = _submodule_of(trusted[outer], path, head)
        candidate = listing.repositories[place]
        files = _files(head, trusted[place], candidate, staged[place], budget, bool(place))
        top = place + b"/.git" if place else b".git"
        entries += [TreeEntry(b"40000", top + name, "", 0, None, None) for name in _FOLDERS]
        for name, data in sorted(files.items()):
            oid = object_id(listing.algorithm, b"blob", data)
            entries.append(TreeEntry(b"100644", top + b"/" + name, oid, len(data), None, None))
            contents[oid] = data
    return GitFolders(tuple(entries), contents)


def _around(listing: Listing, path: bytes) -> bytes:
    """The path of the innermost submodule that holds `path`, or b"" if none does."""
    while (path := path.rpartition(b"/")[0]) not in listing.repositories:
        pass
    return path


def _submodule_of(parent: Repository | None, path: bytes, head: str) -> Repository | None:
    """Find the controller checkout's copy of a submodule, which need not have `head` yet."""
    first = None
    for repository in parent.submodule_candidates(path) if parent else ():
        with ObjectReader(repository, algorithm_of(head)) as reader:
            if reader.commit(head):
                return repository
        first = first or repository
    return first


def _files(
    head: str,
    trusted: Repository | None,
    candidate: Repository,
    staged: Mapping[bytes, TreeEntry],
    budget: Budget,
    may_be_shallow: bool,
) -> dict[bytes, bytes]:
    """Build the files of one `.git`, by their paths in it."""
    algorithm = algorithm_of(head)
    with contextlib.ExitStack() as stack:
        repositories = dict.fromkeys(filter(None, [trusted, candidate]))
        readers = [stack.enter_context(ObjectReader(each, algorithm)) for each in repositories]
        history = read_history(readers, head, budget)
        root = parse_commit(candidate, head, _read(readers, head, "commit")).tree
        trees: Objects = {}
        index = [_marked(entry, staged) for entry in _walk(readers, root, trees, budget)]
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
        b"info/attributes": _ATTRIBUTES,
        b"packed-refs": b"".join(
            b"%s %s\n" % (o.encode(), n) for n, o in sorted(tags.refs.items())
        ),
    }
    if cut:
        files[b"shallow"] = "".join(f"{oid}\n" for oid in cut).encode()
    for objects in filter(None, [*history.packs(), tags.objects, trees]):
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


def _marked(entry: IndexEntry, staged: Mapping[bytes, TreeEntry]) -> IndexEntry:
    """Keep git from taking a file that was left out, or an LFS file's content, for a change."""
    if (found := staged.get(entry.path)) is None:
        return entry._replace(flags=SKIP_WORKTREE)
    if found.lfs_oid and found.oid == entry.oid:
        return entry._replace(flags=ASSUME_UNCHANGED)
    return entry


def _abbreviation(repository: Repository, head: str) -> int:
    """How many digits of an id git shows in the full repository, which depends on its size."""
    with Git(repository.objects, algorithm_of(head), "rev-parse", "--short", head) as git:
        short = (git.finish(b"", seconds=60) or b"").strip()
    if not short or not head.encode().startswith(short):
        raise RefusedError(f"git cannot read {shown(repository.root)}. Check it with `git fsck`.")
    return len(short)
