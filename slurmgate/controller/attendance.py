"""One controller's attendance on one attempt: follow it, end it, collect it and judge it."""

import contextlib
import itertools
import math

import trio
from attrs import evolve

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Backend, CannotStartError, UnansweredError
from slurmgate.controller import pace, verdict, watching
from slurmgate.controller.gathering import Gathering
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notice, Phase
from slurmgate.model.observations import Cause, Stage, Stop
from slurmgate.model.tasks import open_tasks
from slurmgate.model.units import duration_text
from slurmgate.workspace.link import RemoteError

_LAST_LOOK = 20.0
_ACCOUNTING_WAIT = 30.0
_CANCEL_WAIT = 35.0  # for jobs that can no longer start the workload
_STOPS_BY_THE_WORKLOAD = (Cause.FAIL_FAST, Cause.HOST_FAILED)


class Attendance:
    def __init__(self, attempt: Attempt, backend: Backend, output: OutputFolder) -> None:
        self.attempt = attempt
        self.gathering = Gathering(attempt, output)
        self.ended = False  # the scheduler confirms that no job of the attempt is left
        self._backend = backend
        self._stop: Stop | None = None  # stands in for a mark that a full disk did not take

    async def follow(self) -> None:
        """Return when the attempt has ended, or if it is detaching, once it is submitted."""
        attempt = self.attempt
        snapshot = await attempt.look()
        attempt.queue_deadline -= snapshot.now - snapshot.staged_at
        if not snapshot.claimed:
            attempt.notify(Phase("queue"))
        async with open_tasks() as tasks:
            tasks.start_soon(watching.watch_folder, attempt)
            tasks.start_soon(watching.watch_jobs, attempt, self._backend)
            tasks.start_soon(self._narrate)
            if trio.current_time() < attempt.queue_deadline or snapshot.claimed:
                tasks.start_soon(self._start, tasks.cancel_scope)
            await self._until_over()
            tasks.cancel_scope.cancel()
        snapshot = attempt.snapshot
        if self._is_left_to_resume():
            if not attempt.jobs:  # the job began before anyone had asked for it
                with trio.move_on_after(_LAST_LOOK):
                    await self.look(since=attempt.news_at)
            return
        if verdict.is_over(snapshot, attempt.jobs):
            self.ended = all(job.stage.ended for job in attempt.jobs)
            stop: Stop | None = None if self.ended else snapshot.stop or Stop(Cause.OVER)
        else:
            stop = self._why_stopped
        if not stop:
            return
        with trio.move_on_after(math.inf if snapshot.winner else _CANCEL_WAIT):
            await self.halt(stop)
            return
        why = attempt.scheduler_error or "it gave no answer in time"
        raise InfrastructureError(
            f"The workload did not start, and the scheduler could not confirm that no job is "
            f"queued: {why}. Such a job would run nothing. When the scheduler is back, run "
            "`slurmgate finalize --cancel-if-active`."
        )

    async def halt(self, stop: Stop, whole_run: bool = False) -> None:
        """Mark the attempt stopped, cancel its jobs, and see them end."""
        attempt, marked = self.attempt, trio.Event()
        self._stop = self._stop or stop
        async with open_tasks() as tasks:
            tasks.start_soon(self._mark, stop, whole_run, marked)
            with trio.move_on_after(1):  # a hanging disk must not hold up the cancel
                await marked.wait()
            asked = trio.current_time()
            await self._backend.stop(attempt.plan.run_key, attempt)
        await self.look(since=asked)
        self.ended = True

    async def look(self, since: float) -> None:
        """Bring both the folder and the jobs up to date."""
        await self.attempt.look()
        while True:
            try:
                await watching.ask_scheduler(self.attempt, self._backend, since)
                break
            except UnansweredError:
                since = trio.current_time()
                await trio.sleep(1)
        await self.attempt.look()

    async def look_for_end(self, since: float) -> None:
        """See whether the attempt has ended, without waiting for it or doing anything to it."""
        await self.look(since)
        snapshot, jobs = self.attempt.snapshot, self.attempt.jobs
        if snapshot.winner is None and not snapshot.closed and jobs and not snapshot.stop:
            self._stop = verdict.ended_unclaimed(jobs)
        decided = snapshot.claimed or snapshot.stop or self._stop
        self.ended = bool(decided) and all(job.stage.ended for job in jobs)

    async def gather(self) -> None:
        attempt = self.attempt
        attempt.notify(Phase("collect"))
        if not self._all_exited():  # such a record is written last, so there is no more to see
            await attempt.look()
        with trio.move_on_after(attempt.plan.limits.disk_wait if self.ended else 0):
            while verdict.records_are_due(attempt.snapshot, attempt.jobs):
                attempt.see_folder(await attempt.folder.watch(attempt.snapshot.version, 0.25, 5))
        with trio.move_on_after(_ACCOUNTING_WAIT if self.ended else 0):
            await self._wait_for_accounting()
        async with open_tasks() as tasks:
            if self.ended:
                tasks.start_soon(self._record_end)
            await self.gathering.collect(self._backend, patient=self.ended)

    def lose(self, why: str) -> None:
        """The workspace is gone, and with it the job and all that was not collected yet."""
        attempt = self.attempt
        lost = [
            evolve(j, stage=Stage.LOST, state=Stage.LOST.name, explanation=why)
            for j in attempt.jobs
        ]
        attempt.see_jobs(lost, attempt.news)
        self._stop, self.ended = self._stop or Stop(Cause.ERROR, why), True
        self.gathering.abandon(why)

    def judge(self) -> verdict.Verdict:
        attempt = self.attempt
        snapshot = evolve(attempt.snapshot, stop=attempt.snapshot.stop or self._stop)
        return verdict.judge(attempt.plan, snapshot, attempt.jobs, self.gathering.tests)

    async def tidy(self, keep_tree: bool) -> None:
        plan = self.attempt.plan
        await self.attempt.folder.prune(plan.shards, None if keep_tree else plan.reports.patterns)

    @property
    def _why_stopped(self) -> Stop | None:
        return self.attempt.snapshot.stop or self.attempt.snapshot.closed or self._stop

    def _is_left_to_resume(self) -> bool:
        """However soon its workload ends, so that --detach always means the same."""
        stop = self._why_stopped
        return self.attempt.detaching and (stop is None or stop.cause in _STOPS_BY_THE_WORKLOAD)

    async def _narrate(self) -> None:
        await watching.narrate(self.attempt)
        await watching.follow_log(self.attempt, self.gathering.log)

    async def _start(self, following: trio.CancelScope) -> None:
        try:
            async with open_tasks() as tasks:
                await tasks.start(self._backend.start, self.attempt)
                if self.attempt.detaching:
                    following.cancel()
        except CannotStartError as error:
            await self._close(error.stop)

    async def _until_over(self) -> None:
        attempt = self.attempt
        while True:
            snapshot = attempt.snapshot
            if self._why_stopped:
                return
            if attempt.jobs_are_fresh and verdict.is_over(snapshot, attempt.jobs):
                return
            if not snapshot.claimed and trio.current_time() >= attempt.queue_deadline:
                await self._close(self._queue_timeout())
                if attempt.snapshot.claimed or self._stop:
                    continue
            # A claim that lost to the job's may take a moment to show on a shared disk.
            with trio.move_on_at(
                math.inf
                if snapshot.claimed
                else max(attempt.queue_deadline, trio.current_time() + 0.2)
            ):
                await attempt.changed()

    async def _close(self, stop: Stop) -> None:
        """Race the job for the claim. If the job has won, the reason to close is gone."""
        try:
            await self.attempt.folder.close(stop)
        except RemoteError:
            self._stop = stop
        await self.attempt.look()

    async def _mark(self, stop: Stop, whole_run: bool, done: trio.Event) -> None:
        folder = self.attempt.folder
        try:
            if whole_run:
                stop = await folder.run.stop(stop)
            await folder.stop(stop)
            await folder.close(stop)
        except RemoteError as error:
            self.attempt.notify(Notice(f"{error} Cancelling all the same.", warning=True))
        done.set()

    async def _wait_for_accounting(self) -> None:
        attempt = self.attempt
        for failures in itertools.count(1):
            if self.judge().final:
                return
            if failures == 1:
                wait = duration_text(_ACCOUNTING_WAIT)
                attempt.notify(Notice(f"Waiting up to {wait} for the job's state in accounting."))
            await trio.sleep(min(pace.retry_interval(failures), 5))
            await self.look(since=attempt.news_at)

    async def _record_end(self) -> None:
        """Keep what a later controller needs in order to reach the same verdict."""
        attempt = self.attempt
        known = [
            job for job in attempt.jobs if job.stage not in (Stage.FORGOTTEN, Stage.UNACCOUNTED)
        ]
        with contextlib.suppress(RemoteError):
            if not self._all_exited():
                await attempt.folder.stop(attempt.snapshot.stop or Stop(Cause.OVER))
            if known and not attempt.snapshot.ended_jobs:
                await attempt.folder.remember(known)

    def _all_exited(self) -> bool:
        records = self.attempt.snapshot.exits.values()
        return sum(record.cause == "exited" for record in records) >= self.attempt.plan.shards

    def _queue_timeout(self) -> Stop:
        if error := self.attempt.scheduler_error:
            detail = f"The scheduler was not answering when the queue timeout passed: {error}."
            return Stop(Cause.CANNOT_START, detail)
        for job in self.attempt.jobs:
            if job.stage is Stage.WAITING:
                return verdict.queue_timeout(job.partition, job.reason, job.explanation)
        return Stop(Cause.QUEUE_TIMEOUT)
