"""A remote root and the run and attempt folders in it, as the controller uses them."""

import contextlib
import math
import re
import secrets
import time
from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from slurmgate.agent import layout, runs
from slurmgate.model import codec
from slurmgate.model.errors import InfrastructureError, InputError, OtherBackendError
from slurmgate.model.lane_keys import MAX_SUITES, lane_of, suite_key
from slurmgate.model.observations import ExitRecord, Job, Snapshot, Stop
from slurmgate.model.plan import Lane, LaneSuite, Plan, RunRecord
from slurmgate.model.result import Result, Status
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import CALL_TIMEOUT, AgentClient
from slurmgate.workspace.uploads import Uploads

DEFAULT_ROOT = "~/.slurmgate"
DEFAULT_CACHE_SIZE = 5 << 30

_LATEST_TIME = float(1 << 36)
_MAX_RUNS = 100_000
_STATUS_FORMAT = 1


@frozen
class _StoredRun:
    record: str
    attempts: tuple[int, ...]
    stop: str | None
    collected: bool


@frozen
class _Watched:
    version: str
    now: float
    stop: str | None
    logs: dict[str, int]
    values: dict[str, str]


@frozen
class _ListingRow:
    key: str
    idle: float
    run: _StoredRun | None = None
    last: _Watched | None = None
    status: str | None = None


@frozen
class LastStatus:
    """What `list` shows of a collected run. Like the rest of its folder, it is not signed."""

    format: int
    backend: str
    status: Status


@frozen(eq=False)
class Workspace:
    agent: AgentClient
    root: str
    cache_size: int = DEFAULT_CACHE_SIZE
    uploads: Uploads = field(factory=Uploads)

    @classmethod
    async def at(
        cls, agent: AgentClient, root: str, cache_size: int = DEFAULT_CACHE_SIZE
    ) -> "Workspace":
        resolved: str = await agent.ask(str, "locate", root)
        if re.search(r"[\\$\x00-\x1f]", resolved) or not resolved.startswith("/"):
            raise InputError(
                f"The remote root {printable(resolved)} has a backslash, a control character or a "
                "variable that is not set there. Choose another --remote-root."
            )
        return cls(agent, resolved, cache_size)

    async def find(self, key: str) -> "RunFolder | None":
        stored: _StoredRun | None = await self.agent.ask(
            _StoredRun | None, "read_run", self.root, key
        )
        return self._folder(key, stored) if stored else None

    async def find_for(self, backend: str, key: str) -> "RunFolder | None":
        """Find a run, and refuse it if another back end made it. Back ends can share a root."""
        run = await self.find(key)
        if run and (plan := run.first_plan) and plan.backend != backend:
            raise OtherBackendError(
                printable(f"The run {key} is not a {backend} run. Pass --backend {plan.backend}.")
            )
        return run

    async def create(self, key: str, record: RunRecord, stop: Stop | None = None) -> "RunFolder":
        """Create the run's folder, or return the existing one with this key."""
        payload = codec.dumps(record).encode()
        if len(payload) > runs.MAX_RECORD // 2:
            raise InputError(
                "The run's record is over 512 KiB. Shorten the script or variables, or narrow a "
                "JUnit pattern that matches thousands of committed files."
            )
        arguments = (self.root, key, stop and str(stop))
        return self._folder(
            key, await self.agent.ask(_StoredRun, "create_run", *arguments, payload=payload)
        )

    async def list_runs(self, brief: bool = False) -> list["ListedRun"]:
        """List all runs under the root, hundreds of them in each round trip."""
        listed: list[ListedRun] = []
        page: list[_ListingRow]
        while page := await self.agent.ask(
            list[_ListingRow], "list_runs", self.root, listed[-1].key if listed else "", brief
        ):
            listed += map(self._listed, page)
            if len(listed) > _MAX_RUNS:
                raise InfrastructureError(f"There are over {_MAX_RUNS} runs in {self.root}.")
        return listed

    def _listed(self, row: _ListingRow) -> "ListedRun":
        if row.status:
            with contextlib.suppress(ValueError):
                if (stored := codec.loads(row.status, LastStatus)).format == _STATUS_FORMAT:
                    return ListedRun(row.key, row.idle, last_status=stored)
        if row.run:
            with contextlib.suppress(InfrastructureError):
                run = self._folder(row.key, row.run)
                return ListedRun(row.key, row.idle, run, _snapshot(row.last) if row.last else None)
        return ListedRun(row.key, row.idle)

    def _folder(self, key: str, stored: _StoredRun) -> "RunFolder":
        path = layout.run(self.root, key)
        try:
            record = codec.loads(stored.record, RunRecord)
            if record.format != (layout.LANE_FORMAT if record.lane else layout.FORMAT):
                raise ValueError(f"it has format {record.format}; a newer slurmgate may read it")
        except ValueError as error:
            raise InfrastructureError(
                printable(f"{path}/{layout.RECORD} cannot be read: {error}.")
            ) from None
        stop = _stop(stored.stop) if stored.stop else None
        return RunFolder(self, key, path, record, stored.attempts, stop, stored.collected)


def new_record(
    plan: Plan | None, committed: Mapping[str, str] | None = None, signature: str | None = None
) -> RunRecord:
    return RunRecord(
        format=layout.FORMAT,
        nonce=secrets.token_hex(8),
        created_at=time.time(),
        digest=plan.digest if plan else None,
        plan=plan,
        committed_reports=dict(committed or {}),
        signature=signature,
    )


def new_lane_record(lane: Lane, signature: str | None) -> RunRecord:
    record = new_record(None, signature=signature)
    return evolve(record, format=layout.LANE_FORMAT, digest=lane.digest, lane=lane)


@frozen(eq=False)
class RunFolder:
    workspace: Workspace
    key: str
    path: str
    record: RunRecord
    attempts: tuple[int, ...]  # this and the next two are as of when the folder was read
    stopped: Stop | None
    collected: bool

    @property
    def is_reused(self) -> bool:
        """Whether the folder says that an earlier pass stands for the run. It is not checked."""
        ticket = self.record.ticket
        return bool(ticket and ticket.earlier and self.collected and not self.attempts)

    @property
    def suites(self) -> dict[str, LaneSuite]:
        """A lane's suites, by their keys. A name that could lead out of the lane is left out."""
        named = self.record.lane.suites if self.record.lane else ()
        keys = {suite_key(self.key, each.name): each for each in named[:MAX_SUITES]}
        return {key: each for key, each in keys.items() if lane_of(key) == self.key}

    @property
    def first_plan(self) -> Plan | None:
        """The run's plan, or that of a lane's first suite."""
        return self.record.plan or next((each.plan for each in self.suites.values()), None)

    async def stop(self, stop: Stop) -> Stop:
        return _stop(
            await self.workspace.agent.ask(str, "mark", f"{self.path}/{layout.STOP}", str(stop))
        )

    async def mark_collected(self, result: Result | None = None) -> None:
        """With the run's result, also store what `list` shows of it from now on."""
        payload = b""
        if result:
            status = Status(
                run_key=self.key,
                state="ended",
                outcome=result.outcome,
                reason=result.reason,
                suite=result.suite,
                source=result.source,
                created_at=self.record.created_at,
                jobs=tuple(
                    job for job in result.jobs if job.attempt > len(result.earlier_attempts)
                ),
            )
            payload = codec.canonical(LastStatus(_STATUS_FORMAT, result.backend, status))
        await self.workspace.agent.do("mark_collected", self.path, payload=payload)

    async def renew_lease(self) -> None:
        await self.workspace.agent.do("touch", f"{self.path}/{layout.LEASE}")

    async def seconds_since_sign_of_life(self) -> float:
        """How long ago a job of this run last checked its lease."""
        return await self.workspace.agent.ask(float, "age_of_clock", self.path)

    async def idle_seconds(self) -> float:
        """How long ago a controller or a job last touched this run."""
        return await self.workspace.agent.ask(float, "idle_seconds", self.path)

    def attempt(self, number: int) -> "AttemptFolder":
        return AttemptFolder(self, self.workspace.agent, number, layout.attempt(self.path, number))


@frozen
class ListedRun:
    key: str
    idle: float  # seconds since a controller or a job last touched it
    run: RunFolder | None = None  # None if it is damaged, or too large for the listing
    last_attempt: Snapshot | None = None
    last_status: LastStatus | None = None  # in a brief listing, in place of all but the key


@frozen(eq=False)
class AttemptFolder:
    run: RunFolder
    agent: AgentClient
    number: int
    path: str

    async def publish(self, prepared: str, contents: Mapping[str, str]) -> None:
        await self.agent.do("publish_attempt", prepared, self.path, contents)

    async def watch(self, seen: str = "", interval: float = 0, timeout: float = 0) -> Snapshot:
        """Return the folder's state once its version differs from `seen` or the time is up."""
        arguments = (self.path, seen, interval, timeout)
        return _snapshot(
            await self.agent.ask(_Watched, "watch", *arguments, timeout=timeout + CALL_TIMEOUT)
        )

    async def close(self, stop: Stop) -> bool:
        """Take the claim so that no job ever can. False if a job has it already."""
        return (await self._mark(layout.CLAIM, f"{layout.CLOSED}{stop}")).startswith(layout.CLOSED)

    async def stop(self, stop: Stop) -> None:
        await self._mark(layout.STOP, str(stop))

    async def shut(self, stop: Stop) -> None:
        """Close a stopped attempt, and delete its secrets, which no shard will now come to take."""
        await self.close(stop)
        if (plan := self.run.record.plan) and plan.workload.secrets:
            await self.agent.do("remove", f"{self.path}/{layout.SECRETS}")

    async def note(self, name: str, value: str) -> str:
        """Record something for the back end, once. Returns the value that won."""
        return await self._mark(layout.NOTE + name, value)

    async def note_verdict(self, outcome: str, reason: str) -> None:
        """Note the verdict of an attempt whose evidence is stored, so that `list` can show it."""
        await self.note(layout.VERDICT_NOTE, str(Stop(outcome, reason)))

    async def remember(self, jobs: Sequence[Job]) -> None:
        """Store the scheduler's report of ended jobs, since it forgets them within minutes."""
        await self.agent.do(
            "store", f"{self.path}/{layout.ENDED_JOBS}", payload=codec.canonical(list(jobs))
        )

    async def prune(self, shards: int, keep: Sequence[str] | None) -> None:
        await self.agent.do("prune", self.path, shards, keep)

    async def _mark(self, name: str, value: str) -> str:
        return await self.agent.ask(str, "mark", f"{self.path}/{name}", value)


def _snapshot(watched: _Watched) -> Snapshot:
    """Interpret an attempt's files. The workload can write them, so bad values never raise."""
    values = {name: _encodable(value) for name, value in watched.values.items()}
    now = min(max(watched.now, 0), _LATEST_TIME)
    notes = {
        name.removeprefix(layout.NOTE): value
        for name, value in values.items()
        if name.startswith(layout.NOTE)
    }
    # The attempt's own mark comes first: a later finalize must not change why it ended.
    stop, claim = values.get(layout.STOP) or watched.stop, values.get(layout.CLAIM)
    closed = claim is not None and claim.startswith(layout.CLOSED)
    ended_jobs: tuple[Job, ...] = ()
    with contextlib.suppress(ValueError):
        ended_jobs = codec.loads(values.get(layout.ENDED_JOBS, "[]"), tuple[Job, ...])
    started = _by_shard(values, layout.STARTED)
    return Snapshot(
        version=watched.version,
        now=now,
        staged_at=min(max(number(notes.pop(layout.STAGED_NOTE, ""), now), 0), now),
        stop=_stop(stop) if stop else None,
        winner=None if closed else claim,
        closed=_stop(claim.removeprefix(layout.CLOSED)) if claim and closed else None,
        starts={k: int(number(v.partition(" ")[0], 0)) for k, v in started},
        began_at={k: number(v.rpartition(" at ")[2], 0) for k, v in started if " at " in v},
        exits={shard: _exit_record(text) for shard, text in _by_shard(values, layout.EXIT)},
        logs={
            int(m[1]): n
            for k, n in watched.logs.items()
            if (m := re.match(layout.LOG + r"(\d{1,4})\.", k))
        },
        notes=notes,
        ended_jobs=ended_jobs,
    )


def _encodable(text: str) -> str:
    """Replace what is not UTF-8. A mark is a link's target, which may hold any bytes."""
    return text.encode(errors="replace").decode()


def _stop(mark: str) -> Stop:
    return Stop.parse(printable(mark))


def _by_shard(values: Mapping[str, str], prefix: str) -> list[tuple[int, str]]:
    matches = ((re.fullmatch(prefix + r"(\d{1,4})", name), value) for name, value in values.items())
    return [(int(match[1]), value) for match, value in matches if match]


def _exit_record(text: str) -> ExitRecord:
    try:
        return codec.loads(text, ExitRecord)
    except ValueError:
        return ExitRecord(cause="unreadable")


def number(text: str, default: float) -> float:
    try:
        return float(text) if math.isfinite(float(text)) else default
    except ValueError:
        return default
