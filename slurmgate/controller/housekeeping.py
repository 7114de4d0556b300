"""gc: removes what slurmgate made and nothing needs any longer."""

import contextlib
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import frozen

from slurmgate.agent import cache
from slurmgate.backends.base import Backend
from slurmgate.config.prepare import DEFAULT_LEASE
from slurmgate.controller.inspection import listed_runs, permanent_workspace
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.lane_keys import lane_of
from slurmgate.model.observations import Cause, Snapshot, Stop
from slurmgate.model.result import Removal
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import RemoteError
from slurmgate.workspace.folders import RunFolder, Workspace

_DAY = 86400.0


@frozen
class _Stored:
    kind: str
    path: str
    size: int
    idle: float

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class _Seen(NamedTuple):
    run: RunFolder
    last: Snapshot | None
    idle: float


async def collect_garbage(backend: Backend, older_than: float, dry_run: bool) -> list[Removal]:
    removals = list(await backend.remove_leaks(dry_run))
    if not backend.keeps_workspace:
        return removals
    workspace = await permanent_workspace(backend)
    listed = await listed_runs(workspace)
    live = await backend.live_keys()  # after the listing, so that no listed run has a later job
    live |= frozenset(await workspace.agent.ask(list[str], "awaited_keys", workspace.root))
    groups: defaultdict[str, list[_Seen]] = defaultdict(list)  # a run alone, or a whole lane
    for entry in listed:
        try:
            run, last = (
                (entry.run, entry.last_attempt) if entry.run else await _read(workspace, entry.key)
            )
        except InfrastructureError:
            continue  # not a run of ours, one of a later release, or one that another gc has taken
        if run:
            groups[lane_of(run.key) or run.key].append(_Seen(run, last, entry.idle))
    unfinished = []
    for key, group in groups.items():
        if any(each.run.key in live for each in group) or not _all_are_finished(group):
            unfinished += [each.run for each in group]
        elif min(each.idle for each in group) >= older_than and (dry_run or await _remove(group)):
            removals.append(Removal("run", key))
    arguments = (workspace.root, older_than, dry_run)
    caches: list[str] = await workspace.agent.ask(
        list[str], "remove_caches", *arguments, timeout=3600
    )
    removals += [Removal("cache", printable(name)) for name in caches]
    return removals + await _remove_stored(workspace, unfinished, older_than, dry_run)


def remove_evidence(folders: Sequence[Path], dry_run: bool) -> list[Removal]:
    """Remove output folders on this machine, unless a controller is writing to them."""
    removals = []
    for path in folders:
        with contextlib.suppress(OSError), contextlib.closing(OutputFolder(path)) as folder:
            if folder.try_lock() and not path.is_symlink():
                if not dry_run:
                    shutil.rmtree(path)
                removals.append(Removal("evidence", printable(path.name)))
    return removals


async def _read(workspace: Workspace, key: str) -> tuple[RunFolder | None, Snapshot | None]:
    run = await workspace.find(key)
    return run, await run.attempt(run.attempts[-1]).watch() if run and run.attempts else None


async def _remove(group: Sequence[_Seen]) -> bool:
    """A lane is closed first and removed last, so that no suite can run again in between."""
    first, removed = group[0].run, False
    if first.suites:
        with contextlib.suppress(RemoteError):  # another gc was first, or the disk is full
            await first.stop(Stop(Cause.FINALIZE))
    for run in (each.run for each in reversed(group)):
        arguments = (run.workspace.root, run.key, run.record.nonce)
        removed = await run.workspace.agent.ask(bool, "remove_run", *arguments, timeout=3600)
    return removed


def _all_are_finished(group: Sequence[_Seen]) -> bool:
    """A lane's suites stay as long as it does: a later one needs their verdicts and artifacts."""
    first, *suites = group  # in the order of their keys
    if not (lane := first.run.record.lane):
        return all(_is_finished(*each) for each in group)
    expired = time.time() - first.run.record.created_at > lane.controller_timeout
    is_over = first.run.collected or first.run.stopped or (expired and first.idle > DEFAULT_LEASE)
    return bool(is_over) and all(_is_finished(*each) for each in suites)


def _is_finished(run: RunFolder, last: Snapshot | None, idle: float) -> bool:
    """Whether gc may take the run. A closed one stays until its deadline, to stop a late job."""
    plan, age = run.record.plan, time.time() - run.record.created_at
    if plan is None:
        return age > _DAY
    if run.is_reused:
        return True
    if age > plan.controller_timeout and idle > (plan.lease or 0):
        return True
    if last is None or last.winner is None:
        return False
    # Its job may be another back end's, or another cluster's that shares this disk.
    ended = len(last.exits) >= plan.shards or last.ended_jobs
    return run.collected or (bool(ended) and idle > (plan.lease or 0))


async def _remove_stored(
    workspace: Workspace, unfinished: Sequence[RunFolder], older_than: float, dry_run: bool
) -> list[Removal]:
    images = {
        run: image
        for run in unfinished
        if run.record.plan and (image := run.record.plan.workload.image)
    }
    waiting = (suite.plan.workload.image for run in unfinished for suite in run.suites.values())
    wanted = {image.reuse for image in (*images.values(), *waiting) if image}
    plans = [run.record.plan for run in unfinished]
    plans += [suite.plan for run in unfinished for suite in run.suites.values()]
    wanted |= {plan.source.scope.name for plan in plans if plan}
    # An image that was touched since an unfinished run began may be the one that it is running in.
    oldest = max((time.time() - run.record.created_at + 300 for run in images), default=0)
    least_idle = dict.fromkeys(("source", "pass", "timings", "scope"), older_than)
    least_idle["image"] = max(older_than, oldest)
    stored: list[_Stored] = await workspace.agent.ask(list[_Stored], "list_stored", workspace.root)
    unused = [
        item
        for item in stored
        if item.idle >= least_idle.get(item.kind, max(older_than, oldest, _DAY))
        and item.name not in wanted
    ]
    sources = [item for item in stored if item.kind == "source" and item.idle < older_than]
    sources.sort(key=lambda item: -item.idle)
    unused += sources[: cache.excess([item.size for item in sources], workspace.cache_size)]
    for item in () if dry_run else unused:
        await workspace.agent.do("remove", item.path)
    return [
        Removal(printable(i.kind), printable(i.name), None if i.kind == "scope" else i.size)
        for i in unused
    ]
