"""A lane's folder on the cluster, and the staging of suites that start after the first ones.

The folder holds all that a controller with no checkout needs to start a suite: its plan in the
record, its source as links to the cache's files, and its secrets.
"""

import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import cast

from attrs import frozen

from slurmgate.agent import cache, layout, manifest
from slurmgate.model import codec
from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.events import Notify
from slurmgate.model.plan import LaneSuite
from slurmgate.source import Listing, TreeEntry
from slurmgate.source.names import algorithm_of
from slurmgate.workspace.agent_client import BATCH_BYTES, Range, read_ranges
from slurmgate.workspace.folders import RunFolder, Workspace
from slurmgate.workspace.staging import Tree, offer

_MAX_MANIFEST = 512 << 20
_HOLD_TIMEOUT = 3600
_ROUNDS = 3


async def hold_source(lane: RunFolder, tree: Tree, notify: Notify) -> None:
    """Keep a tree that has been sent, however long a suite waits and whatever the cache drops."""
    workspace = lane.workspace
    arguments = (workspace.root, tree.name, lane.path)
    for _ in range(_ROUNDS):
        if await workspace.agent.ask(bool, "hold_source", *arguments, timeout=_HOLD_TIMEOUT):
            return
        await offer(workspace, tree, notify, again=True)
    raise InfrastructureError(
        f"The source cache in {workspace.root} lost what was sent {_ROUNDS} times. Check that "
        "file system, or raise cache_size if many runs stage at once."
    )


@frozen(eq=False, kw_only=True)
class _HeldTree(Tree):
    lane_path: str

    async def send(self, workspace: Workspace, notify: Notify) -> None:
        arguments = (workspace.root, self.lane_path)
        await workspace.agent.ask(bool, "restore_source", *arguments, timeout=_HOLD_TIMEOUT)


async def held_tree(lane: RunFolder, suite: LaneSuite) -> Tree:
    """Read back a suite's tree. Its manifest must have the digest that the lane's record gives."""
    for top in (lane.path, lane.workspace.root):  # the cache, if a controller died before the hold
        data = await _read(lane, f"{cache.folder(top)}/{suite.manifest}.manifest", _MAX_MANIFEST)
        if data and hashlib.sha256(data).hexdigest() == suite.manifest:
            break
    else:
        raise _not_kept(lane, "source")
    tree = suite.plan.source.tree
    try:
        algorithm, entries = manifest.decode_all(data)
        ids = manifest.tree_ids(algorithm, entries)
    except ValueError:
        ids = {}
    if ids.pop(b"", None) != tree:
        raise RefusedError(f"The source that the lane has kept is not the commit's tree {tree}.")
    staged = cast(tuple[TreeEntry, ...], tuple(manifest.staged(entries)))
    listing = Listing(algorithm_of(tree), tree, staged, ids, repositories={})
    return _HeldTree(listing, data, suite.manifest, lane_path=lane.path)


async def hold_secrets(lane: RunFolder, suite: LaneSuite, values: Mapping[str, str]) -> None:
    if values:
        payload = json.dumps(dict(values)).encode()
        await lane.workspace.agent.do("store", _secrets_file(lane, suite), payload=payload)


async def held_secrets(lane: RunFolder, suite: LaneSuite) -> dict[str, str]:
    """The values come from the lane's folder alone: a stored plan must not pick variables here."""
    if not suite.plan.workload.secrets:
        return {}
    try:
        data = await _read(lane, _secrets_file(lane, suite), BATCH_BYTES)
        return codec.loads(data, dict[str, str])
    except ValueError:
        raise _not_kept(lane, "secrets") from None


async def drop_secrets(lane: RunFolder, suite: LaneSuite) -> None:
    if suite.plan.workload.secrets:
        await lane.workspace.agent.do("remove", _secrets_file(lane, suite))


async def drop_all(lane: RunFolder, suites: Sequence[LaneSuite]) -> None:
    for suite in suites:
        await drop_secrets(lane, suite)
    await lane.workspace.agent.do("remove", cache.folder(lane.path))


def _secrets_file(lane: RunFolder, suite: LaneSuite) -> str:
    return f"{lane.path}/{layout.SUITE_SECRETS}{suite.name}"


def _not_kept(lane: RunFolder, what: str) -> InfrastructureError:
    return InfrastructureError(
        f"The lane {lane.key} does not hold this suite's {what}. Repeat its `slurmgate run`."
    )


async def _read(lane: RunFolder, path: str, limit: int) -> bytes:
    """Read a file, or as much of it as can be read."""
    data = bytearray()
    for offset in itertools.count(0, BATCH_BYTES):
        (piece,) = await read_ranges(lane.workspace.agent, [Range(path, offset, BATCH_BYTES)])
        data += piece or b""
        if len(data) < offset + BATCH_BYTES or len(data) >= limit:
            break
    return bytes(data)
