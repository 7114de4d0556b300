"""Runs the job on every host of a workload, and combines the results into one job.

The first host has the run's workspace. Each other host gets a copy of its attempt.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import evolve, frozen

from slurmgate.agent import layout
from slurmgate.backends import keeper
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import CannotStartError
from slurmgate.model.errors import WorkspaceGoneError
from slurmgate.model.observations import Cause, ExitRecord, Job, Stage, Stop
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.agent_client import Range, RemoteError, read_ranges
from slurmgate.workspace.folders import Workspace

_POLL_EVERY = 2.0
_AT_ONCE = 8  # hosts that are staged at a time; each reads the whole tree from git
_NOTE = "hosts-logged"
_LOG_ROOM = 56 << 10  # the log takes 64 KiB of a file
_MOST_LOGS = 15
_NO_JOB = "Its pod has no job of this run."


@frozen
class HostState:
    """The state of one host's job."""

    title: str
    stage: Stage  # as its keeper reports it
    record: ExitRecord | None = None
    explanation: str = ""

    @property
    def code(self) -> int | None:
        """The workload's exit code, if it exited while nothing was stopping it."""
        record = self.record
        return record.code if record and record.cause == "exited" and record.confirmed else None

    @property
    def passed(self) -> bool:
        return self.stage is Stage.COMPLETED and self.code == 0

    @property
    def summary(self) -> str:
        if self.passed or self.code:
            return f"{self.title} exited {self.code}."
        if self.is_lost:
            return f"{self.title} was lost. {self.explanation}".strip()
        why = (self.record.detail or self.record.cause) if self.record else "no exit record"
        return f"{self.title} was stopped ({why})."

    @property
    def is_lost(self) -> bool:
        return self.stage in (Stage.LOST, Stage.FORGOTTEN)


def reason_to_stop(hosts: Sequence[HostState], stop: Stop | None) -> Stop | None:
    """Return why all hosts must stop, if they must. A failure takes priority over a loss.

    Hosts wait for each other, so the rest would hang once one has ended badly.
    """
    if stop and hosts[0].code is None:
        return None  # the others may have failed only because the first was stopped
    if failed := next((host for host in hosts if host.code), None):
        return Stop(Cause.HOST_FAILED, failed.summary)
    for host in hosts if stop is None else ():
        if host.record and host.record.cause == Cause.LEASE:
            return Stop(Cause.LEASE)
        # Each host enforces the time limit itself.
        if host.stage.ended and not host.passed and host.stage is not Stage.TIMED_OUT:
            return Stop(Cause.ERROR, host.summary)
    return None


def combined_stage(hosts: Sequence[HostState], stop: Stop | None) -> Stage:
    if not all(host.stage.ended for host in hosts):
        return Stage.RUNNING
    if all(host.passed for host in hosts):
        return Stage.COMPLETED
    if stop and stop.cause == Cause.HOST_FAILED:
        return Stage.FAILED
    if any(host.is_lost for host in hosts):
        return Stage.LOST
    if any(host.stage is Stage.TIMED_OUT for host in hosts):
        return Stage.TIMED_OUT
    return Stage.CANCELLED if stop else Stage.FAILED


class OtherHost:
    """One host other than the first, with its copy of the attempt."""

    def __init__(self, title: str, connect: Callable[[], Awaitable[Workspace]]) -> None:
        self.state = HostState(title, Stage.RUNNING)
        self._connect = connect
        self._copy: Attempt | None = None

    async def stage(self, first: Attempt, turns: trio.Semaphore) -> None:
        async with turns:
            if await self._find(first):
                return
            if first.options.stager is None:
                detail = f"{self.state.title} was never given the tree. Repeat `slurmgate run`."
                raise CannotStartError.because(detail)
            folder = await first.options.stager.copy(first.folder, await self._connect())
            self._copy = Attempt(first.plan, folder, first.notify)

    async def spawn(self, job_id: str) -> None:
        assert self._copy
        await self._copy.folder.run.renew_lease()  # staging the others may have taken long
        await keeper.spawn(self._copy, job_id, {})

    async def renew_lease(self, first: Attempt) -> None:
        """Renew the lease, even after the job has ended, because it keeps the pod alive."""
        with contextlib.suppress(WorkspaceGoneError, RemoteError):
            if copy := await self._find(first):
                await copy.folder.run.renew_lease()

    async def look(self, first: Attempt, job_id: str) -> None:
        if self.state.stage.ended:
            return
        title = self.state.title
        try:
            copy = await self._find(first)
            if copy and (jobs := await keeper.observe(copy, job_id)):
                self.state = _state_of(title, copy, jobs[0])
            else:
                self.state = HostState(title, Stage.LOST, explanation=_NO_JOB)
        except WorkspaceGoneError as error:
            self.state = HostState(title, Stage.LOST, explanation=str(error))

    async def stop(self, first: Attempt) -> None:
        with contextlib.suppress(WorkspaceGoneError):
            if copy := await self._find(first):
                with contextlib.suppress(RemoteError):  # a full disk must not keep it running
                    await copy.folder.stop(first.snapshot.stop or Stop(Cause.CANCEL))
                await keeper.stop(copy)

    async def log_tail(self, size: int) -> bytes:
        """Return the end of the host's log, in which the job has already masked the secrets."""
        if self._copy:
            folder, segment = self._copy.folder, self._copy.plan.log_segment
            with contextlib.suppress(WorkspaceGoneError, RemoteError):
                end: int = await folder.agent.ask(int, "log_size", folder.path, 0, segment)
                number, offset = divmod(max(end - min(size, segment), 0), segment)
                ranges = [
                    Range(layout.log(folder.path, 0, number), offset, size),
                    Range(layout.log(folder.path, 0, number + 1), 0, size),
                ]
                return b"".join(filter(None, await read_ranges(folder.agent, ranges)))[-size:]
        return b""

    async def _find(self, first: Attempt) -> Attempt | None:
        if self._copy is None:
            ours, number = first.folder.run, first.folder.number
            run = await (await self._connect()).find(ours.key)
            if run and run.record.nonce == ours.record.nonce and number in run.attempts:
                self._copy = self._copy or Attempt(first.plan, run.attempt(number), first.notify)
        return self._copy


class OtherHosts:
    """All hosts but the first. If there are none, the methods do nothing."""

    def __init__(self, job_id: str, first_title: str, hosts: Sequence[OtherHost]) -> None:
        self._job_id, self._first_title, self._hosts = job_id, first_title, hosts

    async def start(self, first: Attempt) -> None:
        """Stage and spawn the jobs. This comes first, so the first host's claim covers them all."""
        if not first.snapshot.claimed and not first.snapshot.stop:
            turns = trio.Semaphore(_AT_ONCE)
            await self._on_each(lambda host: host.stage(first, turns))
            await self._on_each(lambda host: host.spawn(self._job_id))

    async def monitor(self, first: Attempt) -> None:
        """Keep renewing the hosts' leases, and wake the controller when a job ends."""

        async def monitor_one(host: OtherHost) -> None:
            while True:
                await host.renew_lease(first)
                if not host.state.stage.ended:
                    await host.look(first, self._job_id)
                    if host.state.stage.ended:
                        first.expect_news()
                await trio.sleep(
                    min(_POLL_EVERY, first.plan.lease / 4) if first.plan.lease else _POLL_EVERY
                )

        await self._on_each(monitor_one)

    async def combine(self, first: Attempt, job: Job) -> Job:
        """Merge all hosts into the first host's job. Stop the attempt if one ended badly."""
        if not self._hosts:
            return job
        await self._on_each(lambda host: host.look(first, self._job_id))
        hosts = [_state_of(self._first_title, first, job), *(host.state for host in self._hosts)]
        if stop := reason_to_stop(hosts, first.snapshot.stop):
            with contextlib.suppress(RemoteError):
                await first.folder.stop(stop)
            await first.look()
        stage = combined_stage(hosts, first.snapshot.stop)
        if stage.ended and _NOTE not in first.snapshot.notes:
            with contextlib.suppress(RemoteError):
                await first.folder.agent.do("store", log_path(first), payload=await self._logs())
                await first.folder.note(_NOTE, "yes")
        lost = next((each.summary for each in hosts if each.is_lost), "")
        return evolve(job, stage=stage, state=stage.name, explanation=lost)

    async def stop(self, first: Attempt) -> None:
        await self._on_each(lambda host: host.stop(first))

    async def _logs(self) -> bytes:
        """Join the ends of the hosts' logs, failed hosts first, since not all may fit."""
        hosts = sorted(self._hosts, key=lambda host: (not host.state.code, host.state.passed))
        shown, parts = hosts[:_MOST_LOGS], []
        for host in shown:
            tail = await host.log_tail(_LOG_ROOM // len(shown))
            parts.append(f"[slurmgate: {host.state.summary[:400]} Its log ends:]\n".encode())
            parts.append(tail.removesuffix(b"\n") + b"\n" if tail else b"")
        if more := len(hosts) - len(shown):
            parts.append(b"[slurmgate: left out the logs of %d more hosts]\n" % more)
        return b"".join(parts)

    async def _on_each(self, act: Callable[[OtherHost], Awaitable[None]]) -> None:
        async with open_tasks() as tasks:
            for host in self._hosts:
                tasks.start_soon(act, host)


def log_path(first: Attempt) -> str:
    return f"{first.folder.path}/hosts.out"


def _state_of(title: str, attempt: Attempt, job: Job) -> HostState:
    return HostState(title, job.stage, attempt.snapshot.exits.get(0), job.explanation)
