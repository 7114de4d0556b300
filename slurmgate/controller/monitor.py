"""Monitor one attempt until it ends: watch its folder and its jobs, and cancel them if need be."""

import contextlib
import itertools
import math
from collections.abc import Mapping

import trio
from attrs import evolve

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import REMIND_EVERY, Backend, CannotStartError, UnansweredError
from slurmgate.controller import pace, verdict
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notice, Phase, Started, Waiting
from slurmgate.model.observations import Cause, ShardTests, Stage, Stop
from slurmgate.model.tasks import open_tasks
from slurmgate.model.units import duration_text
from slurmgate.workspace.agent_client import RemoteError
from slurmgate.workspace.logs import LogReader

_LONG_POLL = 60.0
_LAST_LOOK = 20.0
_SHARE_ONE_LOOK = 1.0  # so that the runs that get only one look, as in `sync`, share its query
_EXPLAIN_AFTER = 5.0
_ACCOUNTING_WAIT = 30.0
_CANCEL_WAIT = 35.0  # for jobs that can no longer start the workload
_STOPS_BY_THE_WORKLOAD = (Cause.FAIL_FAST, Cause.HOST_FAILED)


class Monitor:
    def __init__(self, attempt: Attempt, backend: Backend) -> None:
        self.attempt, self._backend = attempt, backend
        self._unwritten_stop: Stop | None = None  # stands in for a mark that is not on the disk
        self._explained: set[str] = set()

    async def follow(self, log: LogReader) -> bool:
        """Start the attempt and follow it. Returns True once it has ended, False if it was left."""
        attempt = self.attempt
        snapshot = await attempt.look()
        if not snapshot.claimed:
            attempt.notify(Phase("queue"))
        async with open_tasks() as tasks:
            tasks.start_soon(self._watch_folder)
            tasks.start_soon(self._watch_jobs)
            tasks.start_soon(self._report_progress, log)
            if trio.current_time() < attempt.queue_deadline or snapshot.claimed:
                tasks.start_soon(self._start, tasks.cancel_scope)
            tasks.start_soon(self._leave_in_time, tasks.cancel_scope)
            await self._wait_until_over()
            tasks.cancel_scope.cancel()
        stop, jobs = self._why_stopped, attempt.jobs
        # With --detach, return no verdict even if the job has finished.
        if attempt.options.detach and (stop is None or stop.cause in _STOPS_BY_THE_WORKLOAD):
            if not jobs:  # the job began before anyone had asked the scheduler about it
                with trio.move_on_after(_LAST_LOOK):
                    await self._refresh(since=attempt.news_at)
            return False
        if verdict.is_over(attempt.snapshot, jobs):
            if all(job.stage.ended for job in jobs):
                return True
            stop = attempt.snapshot.stop or Stop(Cause.OVER)  # for a duplicate or a requeued job
        if stop is None:
            return False  # the time to wait is up
        await self._cancel_or_give_up(stop)
        return True

    async def has_ended(self, since: float) -> bool:
        """Look once, and change nothing on the cluster."""
        await self._refresh(since)
        snapshot, jobs = self.attempt.snapshot, self.attempt.jobs
        if jobs and not snapshot.claimed and not snapshot.stop:
            self._unwritten_stop = verdict.ended_unclaimed(jobs)
        decided = snapshot.claimed or self._why_stopped
        return bool(decided) and all(job.stage.ended for job in jobs)

    async def follow_log_only(self, log: LogReader) -> None:
        """Pass on the log until the attempt has ended, and change nothing on the cluster."""
        attempt = self.attempt
        async with open_tasks() as tasks:
            tasks.start_soon(self._watch_folder)
            tasks.start_soon(self._watch_jobs)
            tasks.start_soon(self._follow_log, log)
            while not attempt.snapshot.closed and not (
                attempt.jobs_are_fresh
                and all(job.stage.ended for job in attempt.jobs)
                and (attempt.jobs or attempt.snapshot.stop)
            ):
                await attempt.changed()
            tasks.cancel_scope.cancel()

    async def cancel(self, stop: Stop, whole_run: bool = False) -> None:
        """Mark the attempt stopped, cancel its jobs, and return once they have ended."""
        attempt, marked = self.attempt, trio.Event()
        self._unwritten_stop = self._unwritten_stop or stop
        async with open_tasks() as tasks:
            tasks.start_soon(self._mark_stopped, stop, whole_run, marked)
            with trio.move_on_after(1):  # a hanging disk must not hold up the cancel
                await marked.wait()
            asked = trio.current_time()
            await self._backend.stop(attempt.plan.run_key, attempt)
        await self._refresh(since=asked)

    async def wait_for_records(self, ended: bool) -> None:
        """Give a slow disk time to show the exit records, and accounting time to show the end."""
        attempt = self.attempt
        if not self._all_exited():  # an exit record is written last, so nothing comes after it
            await attempt.look()
        if not ended:
            return
        with trio.move_on_after(attempt.plan.limits.disk_wait):
            while verdict.records_are_due(attempt.snapshot, attempt.jobs):
                attempt.see_folder(await attempt.folder.watch(attempt.snapshot.version, 0.25, 5))
        with trio.move_on_after(_ACCOUNTING_WAIT):
            for tries in itertools.count(1):
                if self.judge({}).final:
                    return
                if tries == 1:
                    wait = duration_text(_ACCOUNTING_WAIT)
                    attempt.notify(Notice(f"Waiting up to {wait} for accounting to show the end."))
                await trio.sleep(min(pace.retry_interval(tries), 5))
                await self._refresh(since=attempt.news_at)

    async def store_end(self) -> None:
        """Store on the cluster what a later controller needs to reach the same verdict."""
        attempt = self.attempt
        known = [j for j in attempt.jobs if j.stage not in (Stage.FORGOTTEN, Stage.UNACCOUNTED)]
        with contextlib.suppress(RemoteError):
            if not self._all_exited():
                await attempt.folder.stop(attempt.snapshot.stop or Stop(Cause.OVER))
            if known and not attempt.snapshot.ended_jobs:
                await attempt.folder.remember(known)

    def mark_lost(self, why: str) -> None:
        """Count every job as lost, because its machine is gone."""
        attempt, lost = self.attempt, Stage.LOST
        jobs = [evolve(job, stage=lost, state=lost.name, explanation=why) for job in attempt.jobs]
        attempt.see_jobs(jobs, attempt.news)
        self._unwritten_stop = self._unwritten_stop or Stop(Cause.ERROR, why)

    def judge(self, tests: Mapping[int, ShardTests]) -> verdict.Verdict:
        attempt = self.attempt
        snapshot = evolve(attempt.snapshot, stop=attempt.snapshot.stop or self._unwritten_stop)
        return verdict.judge(attempt.plan, snapshot, attempt.jobs, tests)

    # Starting and ending.

    @property
    def _why_stopped(self) -> Stop | None:
        return self.attempt.snapshot.stop or self.attempt.snapshot.closed or self._unwritten_stop

    def _all_exited(self) -> bool:
        records = self.attempt.snapshot.exits.values()
        return sum(record.cause == "exited" for record in records) >= self.attempt.plan.shards

    async def _start(self, following: trio.CancelScope) -> None:
        try:
            async with open_tasks() as tasks:
                await tasks.start(self._backend.start, self.attempt)
                if self.attempt.options.detach:
                    following.cancel()
        except CannotStartError as error:
            await self._close(error.stop)

    async def _leave_in_time(self, following: trio.CancelScope) -> None:
        """Stop following at `leave_at`, but first ask the scheduler and do all that is due."""
        attempt = self.attempt
        await trio.sleep_until(attempt.options.leave_at)
        with trio.move_on_after(_LAST_LOOK):
            while self._queue_timeout_is_due or not (
                attempt.scheduler_error or (attempt.at_rest and attempt.jobs_are_fresh)
            ):
                await attempt.changed()
        following.cancel()

    @property
    def _queue_timeout_is_due(self) -> bool:
        attempt = self.attempt
        return not attempt.snapshot.claimed and trio.current_time() >= attempt.queue_deadline

    async def _wait_until_over(self) -> None:
        """Return when the attempt is stopped or its job has ended. Enforce the queue timeout."""
        attempt = self.attempt
        while not self._why_stopped:
            snapshot = attempt.snapshot
            if attempt.jobs_are_fresh and verdict.is_over(snapshot, attempt.jobs):
                return
            if self._queue_timeout_is_due:
                why = verdict.not_started(attempt.jobs, attempt.scheduler_error, attempt.refusal)
                await self._close(why)
                if attempt.snapshot.claimed or self._unwritten_stop:
                    continue
            # If the job won the claim just now, a shared disk may take a moment to show that.
            again = max(attempt.queue_deadline, trio.current_time() + 0.2)
            with trio.move_on_at(math.inf if snapshot.claimed else again):
                await attempt.changed()

    async def _close(self, stop: Stop) -> None:
        """Race the job for the claim. If the job has won, the reason to close is gone."""
        try:
            await self.attempt.folder.close(stop)
        except RemoteError:
            self._unwritten_stop = stop
        await self.attempt.look()

    async def _cancel_or_give_up(self, stop: Stop) -> None:
        """Cancel. If no workload can be running, do not wait long for a silent scheduler."""
        with trio.move_on_after(math.inf if self.attempt.snapshot.winner else _CANCEL_WAIT):
            await self.cancel(stop)
            return
        why = self.attempt.scheduler_error or "it gave no answer in time"
        raise InfrastructureError(
            "The workload did not start, and the scheduler could not confirm that no job is "
            f"queued: {why}. Such a job would run nothing. When the scheduler is back, run "
            "`slurmgate finalize --cancel-if-active`."
        )

    async def _mark_stopped(self, stop: Stop, whole_run: bool, done: trio.Event) -> None:
        folder = self.attempt.folder
        try:
            if whole_run:
                stop = await folder.run.stop(stop)
            await folder.stop(stop)
            await folder.shut(stop)
        except RemoteError as error:
            self.attempt.notify(Notice(f"{error} Cancelling all the same.", warning=True))
        done.set()

    # Keeping the attempt up to date.

    async def _refresh(self, since: float) -> None:
        """Read the folder, the jobs, and the folder again, waiting for the scheduler if need be."""
        await self.attempt.look()
        while not await self._ask_scheduler(since):
            since = trio.current_time()
            await trio.sleep(1)
        await self.attempt.look()

    async def _ask_scheduler(self, since: float) -> bool:
        attempt, news = self.attempt, self.attempt.news
        try:
            attempt.see_jobs(await self._backend.observe(attempt, since), news)
        except UnansweredError as error:
            attempt.see_scheduler_error(str(error))
            return False
        return True

    async def _watch_folder(self) -> None:
        attempt = self.attempt
        while True:
            seen = attempt.snapshot
            interval = pace.watch_interval(seen.now - seen.staged_at)
            attempt.see_folder(await attempt.folder.watch(seen.version, interval, _LONG_POLL))
            await trio.sleep(interval)  # or a chatty job would be followed line by line

    async def _watch_jobs(self) -> None:
        attempt, asked_at, failures = self.attempt, -math.inf, 0
        while True:
            while (due := self._next_poll(asked_at, failures)) > trio.current_time():
                with trio.move_on_at(due):
                    await attempt.changed()
            # An answer that another run got since this one's last is as good as a new one.
            since = max(attempt.news_at, (asked_at + trio.current_time()) / 2)
            failures = 0 if await self._ask_scheduler(since) else failures + 1
            if failures == 1:
                attempt.notify(Notice(f"{attempt.scheduler_error}. Asking again.", warning=True))
            asked_at = trio.current_time()
            if asked_at > attempt.news_at + _EXPLAIN_AFTER:
                self._explain_odd_state()

    def _next_poll(self, asked_at: float, failures: int) -> float:
        attempt = self.attempt
        snapshot, shards = attempt.snapshot, attempt.plan.shards
        if failures:
            return asked_at + pace.retry_interval(failures)
        if attempt.jobs_are_fresh:
            return asked_at + pace.poll_interval(snapshot, shards, asked_at - attempt.news_at)
        if not snapshot.notes and not snapshot.claimed:
            return math.inf  # nothing has been submitted
        pause = pace.first_look(snapshot, shards)
        if asked_at < attempt.options.leave_at <= attempt.news_at and not attempt.options.detach:
            pause = max(pause, _SHARE_ONE_LOOK)
        return attempt.news_at + pause

    # Telling the user.

    async def _report_progress(self, log: LogReader) -> None:
        """Say why the job waits, then where it runs, and then pass on its log."""
        attempt = self.attempt
        said: object = None
        said_at = trio.current_time()
        while attempt.snapshot.winner is None:
            waiting = (job for job in attempt.jobs if job.stage is Stage.WAITING)
            reasons = list(dict.fromkeys((j.partition, j.reason, j.explanation) for j in waiting))
            if attempt.refusal and not reasons:
                reasons = [(None, attempt.refusal, verdict.AT_A_LIMIT)]
            if reasons != said or trio.current_time() >= said_at + REMIND_EVERY:
                said, said_at = reasons, trio.current_time()
                for reason in reasons:
                    attempt.notify(Waiting(*reason, max(attempt.queue_deadline - said_at, 0)))
            await attempt.changed()
        attempt.notify(Phase("run"))
        with trio.move_on_after(1):  # the log does not wait for a slow scheduler
            await attempt.fresh_jobs()
        job = verdict.job_of(attempt.snapshot, attempt.jobs, 0)
        partition, nodes = (job.partition, job.nodes) if job else (None, None)
        attempt.notify(Started(attempt.snapshot.winner, partition, nodes))
        if trio.current_time() < attempt.options.leave_at:  # one look fetches no log
            await self._follow_log(log)

    def _explain_odd_state(self) -> None:
        """Say once why a job neither runs nor ends, as with a stuck epilog."""
        for job in self.attempt.jobs:
            if job.stage is Stage.UNSURE and job.explanation and job.state not in self._explained:
                self._explained.add(job.state)
                self.attempt.notify(Notice(f"Job {job.id}: {job.explanation}.", warning=True))

    async def _follow_log(self, log: LogReader) -> None:
        while True:
            sizes = self.attempt.snapshot.logs
            await log.catch_up(sizes)
            while self.attempt.snapshot.logs == sizes:
                await self.attempt.changed()
