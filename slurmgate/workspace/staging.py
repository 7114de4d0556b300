"""Puts an admitted commit's tree on the cluster, sending only what the cache there lacks."""

import contextlib
import functools
import hashlib
import itertools
import re
import secrets
import stat
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

import trio
from attrs import Factory, frozen

from slurmgate.agent import cache, globs, jobspec, layout, manifest
from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.events import Notify, Progress
from slurmgate.model.plan import Plan, StagedTree
from slurmgate.source import AdmittedSource, Listing, TreeEntry, list_tree
from slurmgate.source.gitdir import GitFolders, make_git_folders
from slurmgate.source.repository import Repository
from slurmgate.workspace import jobfiles, timings
from slurmgate.workspace.folders import AttemptFolder, RunFolder, Workspace
from slurmgate.workspace.inputs import InputFiles

_SEGMENT = 64 << 20  # the unit in which the cache is trimmed
_SMALL_MANIFEST = 512 << 10  # sent along with find_missing, which saves a round trip
_ROUNDS = 6
_MATERIALIZE_TIMEOUT = 3600


@frozen(eq=False)
class Tree:
    """An admitted commit, listed and ready to send."""

    listing: Listing
    manifest: bytes
    name: str
    git: GitFolders = Factory(GitFolders)

    @property
    def in_cache(self) -> StagedTree:
        submodules = self.listing.submodule_trees
        return StagedTree(self.name, {path.hex(): oid for path, oid in submodules.items()})

    def committed(self, patterns: Sequence[str]) -> dict[str, str]:
        """Return the id of each committed file that a pattern matches."""
        entries = self.listing.entries if patterns else ()
        files = ((e.path.decode(errors="surrogateescape"), e) for e in entries)
        return {
            path: entry.lfs_oid or entry.oid
            for path, entry in files
            if any(globs.matches(p, path) for p in patterns) and stat.S_ISREG(int(entry.mode, 8))
        }

    async def verify(self) -> None:
        """Read and hash every file as staging would, and so raise what staging would raise."""

        def read_all() -> None:
            entries = list({e.lfs_oid or e.oid: e for e in self.listing.entries}.values())
            with contextlib.closing(self.git.read_contents(self.listing, entries)) as contents:
                for _ in contents:
                    trio.from_thread.check_cancelled()

        await trio.to_thread.run_sync(read_all, abandon_on_cancel=True)

    async def send(self, workspace: Workspace, notify: Notify) -> None:
        """Put into the cluster's cache what it lacks of this tree."""
        await _fill_cache(workspace, self, notify)


class Trees:
    """Lets runs of one commit and one `exclude` share a listing while any of them needs it."""

    def __init__(self) -> None:
        self._trees = weakref.WeakValueDictionary[object, Tree]()
        self._reading = trio.Lock()

    async def read(
        self,
        source: AdmittedSource,
        exclude: Sequence[str] = (),
        git_from: Repository | None = None,
    ) -> Tree:
        key = (source, frozenset(exclude), git_from)
        read = functools.partial(_read_tree, source, exclude, git_from)
        async with self._reading:
            tree = self._trees.get(key)
            if tree is None:
                tree = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
                self._trees[key] = tree
            return tree


def _read_tree(source: AdmittedSource, exclude: Sequence[str], git_from: Repository | None) -> Tree:
    listing = list_tree(source, exclude)
    git = make_git_folders(source, listing, git_from) if git_from else GitFolders()
    encoded = manifest.encode(listing.algorithm, [*_in_tree_order(listing), *git.entries])
    return Tree(listing, encoded, hashlib.sha256(encoded).hexdigest(), git)


def _in_tree_order(listing: Listing) -> Iterator[manifest.Fields]:
    """Yield the entries that are staged, with those that are left out in their places."""
    start = 0
    for mode, path, oid, position in listing.left_out:
        yield from listing.entries[start:position]
        yield mode, path, oid, manifest.LEFT_OUT, None, None
        start = position
    yield from listing.entries[start:]


class Stager:
    """Turns one admitted request into attempt folders, each with its tree and its job's files."""

    def __init__(
        self,
        plan: Plan,
        launch: jobfiles.Launch,
        secret_values: Mapping[str, str],
        read_tree: Callable[[], Awaitable[Tree]],
        notify: Notify,
        inputs: Sequence[InputFiles] = (),
    ) -> None:
        self._plan, self._launch, self._secret_values = plan, launch, secret_values
        self._read_tree, self._notify, self._inputs = read_tree, notify, inputs
        self._tree: Tree | None = None

    async def tree(self) -> Tree:
        self._tree = self._tree or await self._read_tree()
        return self._tree

    async def publish(self, folder: AttemptFolder) -> None:
        """Build and check the tree, and only then let the attempt's folder appear."""
        draft = await stage(folder.run, await self.tree(), self._notify, _is_packed(self._plan))
        for each in self._inputs:
            await each.copy_into(folder.agent, draft)
        await publish_draft(folder, draft, self._plan, self._launch, self._secret_values)

    async def copy(self, original: AttemptFolder, workspace: Workspace) -> AttemptFolder:
        """Stage the same attempt on another host."""
        run = await workspace.create(original.run.key, original.run.record)
        if run.record.nonce != original.run.record.nonce:
            raise InfrastructureError(
                f"Another host of the run {run.key} holds an earlier run with that key. "
                "Choose another --run-key."
            )
        await self.publish(copy := run.attempt(original.number))
        return copy


async def publish_draft(
    folder: AttemptFolder,
    draft: str,
    plan: Plan,
    launch: jobfiles.Launch,
    secret_values: Mapping[str, str],
) -> None:
    """Add the job's files to a draft whose tree was verified, and make it the attempt."""
    spec = jobfiles.job_spec(plan, launch, folder.path, folder.run.record.nonce, folder.number)
    durations = {}
    if text := await timings.for_job(folder.run.workspace, plan):
        spec = spec._replace(timings=hashlib.sha256(text.encode()).hexdigest())
        durations[layout.JOB_TIMINGS] = text
    await folder.publish(draft, jobfiles.job_files(plan, launch, spec, secret_values) | durations)


@frozen
class _Built:
    folder: str
    trees: dict[str, str]


async def offer(workspace: Workspace, tree: Tree, notify: Notify, again: bool = False) -> None:
    """Send the tree, unless another run on this connection is doing so right now."""
    await workspace.uploads.offer(tree.name, functools.partial(tree.send, workspace, notify), again)


async def stage(run: RunFolder, tree: Tree, notify: Notify, packed: bool = False) -> str:
    """Build the tree in a new draft, verify its tree ids, and return the draft's path."""
    workspace = run.workspace
    owner = secrets.token_hex(8)  # lets a retry remove the draft that a dead agent left
    for number in range(_ROUNDS):
        await offer(workspace, tree, notify, again=number > 0)
        if built := await _materialize(run, tree.name, owner, packed):
            _compare(tree.listing.tree, tree.in_cache, built)
            return built.folder
    raise InfrastructureError(
        f"The source cache in {workspace.root} lost or damaged what was sent {_ROUNDS} times. "
        "Check that file system, or raise cache_size if many runs stage at once."
    )


async def stage_from_cache(run: RunFolder, plan: Plan) -> str | None:
    """As `stage`, with no checkout. None if the cache no longer has the whole tree."""
    known = run.record.staged
    if not known or not re.fullmatch("[0-9a-f]{64}", known.manifest):
        return None
    if built := await _materialize(run, known.manifest, secrets.token_hex(8), _is_packed(plan)):
        _compare(plan.source.tree, known, built)
    return built.folder if built else None


def _is_packed(plan: Plan) -> bool:
    return jobspec.is_packed(plan.scratch, plan.shards)


async def _materialize(run: RunFolder, name: str, owner: str, packed: bool) -> _Built | None:
    workspace = run.workspace
    arguments = (workspace.root, name, run.path, workspace.cache_size, owner, packed)
    built: _Built | None = await workspace.agent.ask(
        _Built | None, "materialize", *arguments, timeout=_MATERIALIZE_TIMEOUT
    )
    return built


def _compare(tree: str, expected: StagedTree, built: _Built) -> None:
    if built.trees != {**expected.submodules, "": tree}:
        raise RefusedError(
            f"The tree staged on the cluster is not the commit's tree {tree}. Nothing was "
            "submitted. Check the remote root's file system."
        )


async def _fill_cache(workspace: Workspace, tree: Tree, notify: Notify) -> None:
    agent, root, uploads = workspace.agent, workspace.root, workspace.uploads
    flags = await agent.fetch("find_missing", root, tree.name)
    if not flags and len(tree.manifest) <= _SMALL_MANIFEST:
        flags = await agent.fetch("find_missing", root, tree.name, payload=tree.manifest)
    elif not flags:
        await uploads.send(agent, root, f"{tree.name}.manifest", [tree.manifest], lambda _: None)
        flags = await agent.fetch("find_missing", root, tree.name)
    lacking = itertools.compress(tree.listing.entries + tree.git.entries, flags)
    missing = list({entry.lfs_oid or entry.oid: entry for entry in lacking}.values())
    done, total = 0, sum(entry.size for entry in missing)

    def advance(count: int) -> None:
        nonlocal done
        done = min(done + count, total)
        notify(Progress(done, total))

    for entries in _segments(missing):
        trailer = cache.index_trailer((entry.lfs_oid or entry.oid, entry.size) for entry in entries)
        with contextlib.closing(tree.git.read_contents(tree.listing, entries)) as contents:
            name = f"{secrets.token_hex(16)}.segment"
            await uploads.send(agent, root, name, itertools.chain(contents, [trailer]), advance)


def _segments(entries: Sequence[TreeEntry]) -> Iterator[list[TreeEntry]]:
    segment: list[TreeEntry] = []
    size = 0
    for entry in entries:
        if segment and size + entry.size > _SEGMENT:
            yield segment
            segment, size = [], 0
        segment.append(entry)
        size += entry.size
    if segment:
        yield segment
