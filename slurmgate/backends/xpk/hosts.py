"""A workload's other hosts. Each has a copy of the first one's attempt, and runs the same job."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import evolve

from slurmgate.agent import layout
from slurmgate.backends import keeper
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import CannotStartError
from slurmgate.backends.xpk import tally
from slurmgate.backends.xpk.tally import Standing
from slurmgate.model.errors import WorkspaceGoneError
from slurmgate.model.observations import Cause, Job, Stage, Stop
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.agent_client import Range, RemoteError, read_ranges
from slurmgate.workspace.folders import Workspace

_PULSE = 2.0
_AT_ONCE = 8  # hosts that are staged at a time; each reads the whole tree from git
_NOTE = "hosts-logged"
_LOG_ROOM = 56 << 10  # the log takes 64 KiB of a file
_MOST_LOGS = 15
_NO_JOB = "Its pod has no job of this run."


class Host:
    def __init__(self, title: str, connect: Callable[[], Awaitable[Workspace]]) -> None:
        self.standing = Standing(title, Stage.RUNNING)
        self._connect = connect
        self._copy: Attempt | None = None

    async def stage(self, first: Attempt, turns: trio.Semaphore) -> None:
        async with turns:
            if await self._find(first):
                return
            if first.options.stager is None:
                detail = f"{self.standing.title} was never given the tree. Repeat `slurmgate run`."
                raise CannotStartError.because(detail)
            folder = await first.options.stager.copy(first.folder, await self._connect())
            self._copy = Attempt(first.plan, folder, first.notify)

    async def spawn(self, job_id: str) -> None:
        assert self._copy
        await self._copy.folder.run.renew_lease()  # staging the others may have taken long
        await keeper.spawn(self._copy, job_id, {})

    async def renew_lease(self, first: Attempt) -> None:
        """Also after its job has ended, since the lease keeps its pod."""
        with contextlib.suppress(WorkspaceGoneError, RemoteError):
            if copy := await self._find(first):
                await copy.folder.run.renew_lease()

    async def look(self, first: Attempt, job_id: str) -> None:
        if self.standing.stage.ended:
            return
        title = self.standing.title
        try:
            copy = await self._find(first)
            if copy and (jobs := await keeper.observe(copy, job_id)):
                self.standing = _standing(title, copy, jobs[0])
            else:
                self.standing = Standing(title, Stage.LOST, explanation=_NO_JOB)
        except WorkspaceGoneError as error:
            self.standing = Standing(title, Stage.LOST, explanation=str(error))

    async def stop(self, first: Attempt) -> None:
        with contextlib.suppress(WorkspaceGoneError):
            if copy := await self._find(first):
                with contextlib.suppress(RemoteError):  # a full disk must not keep it running
                    await copy.folder.stop(first.snapshot.stop or Stop(Cause.CANCEL))
                await keeper.stop(copy)

    async def log_tail(self, size: int) -> bytes:
        """As the job wrote it, and so with its secrets masked."""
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
    """With none, each of its methods does nothing."""

    def __init__(self, job_id: str, first_title: str, hosts: Sequence[Host]) -> None:
        self._job_id, self._first_title, self._hosts = job_id, first_title, hosts

    async def start(self, first: Attempt) -> None:
        """Before the first host's job, so that its claim stands for all of them."""
        if not first.snapshot.claimed and not first.snapshot.stop:
            turns = trio.Semaphore(_AT_ONCE)
            await self._on_each(lambda host: host.stage(first, turns))
            await self._on_each(lambda host: host.spawn(self._job_id))

    async def attend(self, first: Attempt) -> None:
        """Renew their leases, and tell of each end."""

        async def attend_to(host: Host) -> None:
            while True:
                await host.renew_lease(first)
                if not host.standing.stage.ended:
                    await host.look(first, self._job_id)
                    if host.standing.stage.ended:
                        first.expect_news()
                await trio.sleep(min(_PULSE, first.plan.lease / 4) if first.plan.lease else _PULSE)

        await self._on_each(attend_to)

    async def join(self, first: Attempt, job: Job) -> Job:
        """The first host's job, as the job of all. Marks the attempt if one has ended badly."""
        if not self._hosts:
            return job
        await self._on_each(lambda host: host.look(first, self._job_id))
        hosts = [_standing(self._first_title, first, job), *(host.standing for host in self._hosts)]
        if stop := tally.reason_to_stop(hosts, first.snapshot.stop):
            with contextlib.suppress(RemoteError):
                await first.folder.stop(stop)
            await first.look()
        stage = tally.stage(hosts, first.snapshot.stop)
        if stage.ended and _NOTE not in first.snapshot.notes:
            with contextlib.suppress(RemoteError):
                await first.folder.agent.do("store", log_path(first), payload=await self._logs())
                await first.folder.note(_NOTE, "yes")
        lost = next((each.account for each in hosts if each.is_lost), "")
        return evolve(job, stage=stage, state=stage.name, explanation=lost)

    async def stop(self, first: Attempt) -> None:
        await self._on_each(lambda host: host.stop(first))

    async def _logs(self) -> bytes:
        """Those that failed come first, since there may be no room for all."""
        hosts = sorted(self._hosts, key=lambda host: (not host.standing.code, host.standing.passed))
        shown, parts = hosts[:_MOST_LOGS], []
        for host in shown:
            tail = await host.log_tail(_LOG_ROOM // len(shown))
            parts.append(f"[slurmgate: {host.standing.account[:400]} Its log ends:]\n".encode())
            parts.append(tail.removesuffix(b"\n") + b"\n" if tail else b"")
        if more := len(hosts) - len(shown):
            parts.append(b"[slurmgate: left out the logs of %d more hosts]\n" % more)
        return b"".join(parts)

    async def _on_each(self, act: Callable[[Host], Awaitable[None]]) -> None:
        async with open_tasks() as tasks:
            for host in self._hosts:
                tasks.start_soon(act, host)


def log_path(first: Attempt) -> str:
    return f"{first.folder.path}/hosts.out"


def _standing(title: str, attempt: Attempt, job: Job) -> Standing:
    return Standing(title, job.stage, attempt.snapshot.exits.get(0), job.explanation)
