"""Keeps how long a suite's tests took, so that later runs can deal them evenly among shards.

The durations only ever decide which shard runs a test. So they are not signed, and a file that is
missing or damaged counts as empty.
"""

import hashlib
import json
from collections.abc import Mapping

from attrs import define, field, frozen

from slurmgate.agent import layout
from slurmgate.model import codec
from slurmgate.model.plan import Plan
from slurmgate.model.scope import REVIEWED, Scope
from slurmgate.workspace.agent_client import Range, read_ranges
from slurmgate.workspace.folders import Workspace

FORMAT = 1
MAX_SIZE = 1 << 20  # about 10,000 tests; the longest are kept

_MAX_NAME = 1000
_MAX_SECONDS = 366 * 86400
_MAX_TESTS = 100_000


@frozen
class _Stored:
    format: int
    seconds: dict[str, float]


@define
class Durations:
    """The seconds that each test of one attempt took, by its name in the reports."""

    seconds: dict[str, float] = field(factory=dict)

    def add(self, case: Mapping[str, str]) -> None:
        """Take the attributes of a <testcase>. The tries of one test add up."""
        name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
        try:
            took = float(case.get("time", "")) + self.seconds.get(name, 0)
        except ValueError:
            return
        if _is_usable(name, took) and len(self.seconds) < _MAX_TESTS:
            self.seconds[name] = round(took, 3)


def are_kept(plan: Plan) -> bool:
    return bool(plan.reports.junit) and (plan.suite is not None or plan.shards > 1)


async def for_job(workspace: Workspace, plan: Plan) -> str | None:
    """Return the text of the job's SLURMGATE_JOB_TIMINGS, or None if there are no durations."""
    if not are_kept(plan):
        return None
    scope = plan.source.scope
    seconds = await _read(workspace, plan, scope)
    if not seconds and scope.is_approved:
        seconds = await _read(workspace, plan, REVIEWED)
    return json.dumps(merge(seconds, {}), sort_keys=True) if seconds else None


async def record(workspace: Workspace, plan: Plan, durations: Durations) -> None:
    """Add a run's durations to its suite's. Of two runs that end together, one's may be lost."""
    if are_kept(plan) and durations.seconds:
        scope = plan.source.scope
        seconds = merge(durations.seconds, await _read(workspace, plan, scope))
        payload = codec.canonical(_Stored(FORMAT, seconds))
        await workspace.agent.do("keep", _path(workspace, plan, scope), payload=payload)


def merge(new: Mapping[str, float], old: Mapping[str, float]) -> dict[str, float]:
    """Keep what fits: the new durations before the old ones, and of each the longest first."""
    kept: dict[str, float] = {}
    room = MAX_SIZE - 100
    for seconds in (new, old):
        for name in sorted(seconds.keys() - kept.keys(), key=lambda name: (-seconds[name], name)):
            # It travels to the job as JSON within JSON.
            room -= len(json.dumps(json.dumps({name: seconds[name]})))
            if room < 0:
                return kept
            kept[name] = seconds[name]
    return kept


def parse(data: bytes) -> dict[str, float]:
    try:
        stored = codec.loads(data, _Stored)
    except ValueError:
        return {}
    usable = {name: took for name, took in stored.seconds.items() if _is_usable(name, took)}
    return usable if stored.format == FORMAT else {}


async def _read(workspace: Workspace, plan: Plan, scope: Scope) -> dict[str, float]:
    (data,) = await read_ranges(
        workspace.agent, [Range(_path(workspace, plan, scope), 0, MAX_SIZE)]
    )
    return parse(data or b"")


def _path(workspace: Workspace, plan: Plan, scope: Scope) -> str:
    """A run with no suite shares its durations with other runs of the same command."""
    repository = plan.provenance and plan.provenance.repository
    named_by = [scope.name, repository, plan.suite or [plan.workload.argv, plan.workload.shell]]
    name = hashlib.sha256(codec.canonical(named_by)).hexdigest()
    return f"{workspace.root}/{layout.TIMINGS}/{name}"


def _is_usable(name: str, seconds: float) -> bool:
    return 0 < len(name) <= _MAX_NAME and 0 <= seconds <= _MAX_SECONDS
