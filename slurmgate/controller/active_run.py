"""One run on the cluster, as one command sees it: its state, and the steps that change it.

However a run is left, by a signal, an error or a timeout, it is through `_wind_up`: cancel first,
collect second, release last.
"""

import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from enum import Enum, auto

import trio
from attrs import evolve

from slurmgate.backends.attempt import Attempt, StartOptions
from slurmgate.backends.base import Backend, CannotStartError
from slurmgate.controller import pace, reuse, verdict
from slurmgate.controller.collect import Collection
from slurmgate.controller.lane_cancel import cancel_lane
from slurmgate.controller.monitor import Monitor
from slurmgate.controller.recorder import Recorder
from slurmgate.model.errors import (
    InfrastructureError,
    InputError,
    KeyInUseError,
    RefusedError,
    SlurmgateError,
    WorkspaceGoneError,
)
from slurmgate.model.events import Event, Notice, Phase, Waiting
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.plan import Plan
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace import timings
from slurmgate.workspace.agent_client import RemoteError
from slurmgate.workspace.folders import RunFolder, Workspace, new_record
from slurmgate.workspace.staging import Stager, publish_draft, stage_from_cache

CANCEL_GRACE = 6.2  # GitHub follows SIGINT with SIGTERM after 7.5 s

_WIND_UP = 120.0
_TIDY_TIMEOUT = 120.0
_RELEASE_TIMEOUT = 1800.0  # a whole cluster may have to be deleted


class State(Enum):
    """How far the run has come, which says what a signal has to undo."""

    NEW = auto()  # no job of this run can exist
    SEARCHING = auto()  # an earlier controller may have left a job, and its folder is not found yet
    STAGING = auto()  # the run's folder is ours, and no attempt is being monitored
    MONITORING = auto()  # the attempt may have a job that is queued or running
    DETACHED = auto()  # its job is submitted, and is left to `resume`
    ENDED = auto()  # the scheduler confirms that no job of the attempt is left
    COLLECTED = auto()  # and all of its evidence is in the output folder
    REUSED = auto()  # an earlier pass stands for the run, which has no job


class ActiveRun:
    def __init__(self, key: str, backend: Backend, recorder: Recorder) -> None:
        self.key, self.backend, self.recorder = key, backend, recorder
        self.notify = recorder.notifier.notify
        self._state = State.NEW
        self._expected_digest: str | None = None  # while SEARCHING; None accepts any request
        self._workspace: Workspace | None = None
        self._run: RunFolder | None = None
        self._current: tuple[Monitor, Collection] | None = None
        self._last_monitored = 0
        self._must_release = False
        self._may_cancel = True
        self._unconfirmed: list[SlurmgateError] = []

    @property
    def state(self) -> State:
        return self._state

    @property
    def is_connected(self) -> bool:
        return self._workspace is not None

    @property
    def workspace(self) -> Workspace:
        assert self._workspace
        return self._workspace

    @property
    def has_started(self) -> bool:
        return self._current is not None and self._current[0].attempt.snapshot.winner is not None

    @property
    def unconfirmed(self) -> tuple[SlurmgateError, ...]:
        """The steps that failed while the run was being ended."""
        return tuple(self._unconfirmed)

    # Finding or creating the run.

    def expect_existing(self, digest: str | None) -> None:
        """From now on, a signal looks for a run of this request and cancels it."""
        self._expected_digest = digest
        if self._state is State.NEW:
            self._state = State.SEARCHING

    def never_cancel(self) -> None:
        """From now on, a signal or an error leaves the run going."""
        self._may_cancel = False

    @property
    def may_cancel(self) -> bool:
        return self._may_cancel

    async def find(self) -> RunFolder | None:
        if (place := await self.backend.find(self.key)) is None:
            return None
        self._workspace = await self.backend.open(place)
        return await self._workspace.find_for(self.backend.name, self.key)

    def adopt(self, run: RunFolder) -> None:
        """From now on, the run is this controller's to cancel."""
        self._workspace, self._run, self._must_release = run.workspace, run, True
        if self._state in (State.NEW, State.SEARCHING):
            self._state = State.STAGING
        self.recorder.set_host_keys(run.workspace.agent.connection.host_keys)

    async def acquire(
        self, plan: Plan, number: int, stager: Stager, signature: str | None
    ) -> float | None:
        """Get a place for the attempt, and create the run's folder there or join it.

        Returns how much of the queue timeout that took, or None if the run is over.
        """
        began, timeout = trio.current_time(), Stop(Cause.QUEUE_TIMEOUT)

        def notify(event: Event) -> None:
            nonlocal timeout
            if isinstance(event, Waiting):
                timeout = verdict.queue_timeout(event.partition, event.reason, event.explanation)
            self.notify(event)

        self.notify(Phase("connect"))
        self._must_release = True  # also if the wait is broken off half-way
        with trio.move_on_after(plan.queue_timeout) as queue:
            place = await self.backend.acquire(plan, number, notify)
        if queue.cancelled_caught:
            await self._wind_up(timeout)
            return None
        waited = trio.current_time() - began
        async with open_tasks() as tasks:
            tasks.start_soon(stager.tree)  # git is read while the connection opens
            workspace = self._workspace = await self.backend.open(place)
        tree, signer = await stager.tree(), self.recorder.signing_key
        record = new_record(plan, tree.committed(plan.reports.junit), signature)
        record = evolve(record, staged=tree.in_cache if plan.retries else None)
        self.expect_existing(plan.digest)
        if plan.reuse and number == 1 and self.backend.keeps_workspace:
            ticket = await reuse.new_ticket(plan, tree, workspace, signer, self.notify)
            record = evolve(record, ticket=ticket)
        run = await workspace.create(self.key, record)
        if run.first_plan and run.record.digest != plan.digest:
            raise KeyInUseError.of(self.key)
        self.adopt(run)
        if run.stopped and max(run.attempts, default=0) < number and not run.is_reused:
            closed = f"The key {self.key} is closed. To run anew, choose another --run-key."
            self.notify(Notice(closed, warning=True))
            await self._wind_up(run.stopped)
            return None
        return waited

    @contextlib.asynccontextmanager
    async def renewing_lease(self, lease: float | None) -> AsyncIterator[None]:
        """Keep the job alive while the block runs. Without renewals, it ends itself."""
        run = self._run
        assert run
        stored = run.record.plan.lease if run.record.plan else None
        leases = [seconds for seconds in (lease, stored) if seconds]

        async def renew(task_status: trio.TaskStatus[None]) -> None:
            if run.attempts:
                await run.renew_lease()  # the last renewal may be long ago
            task_status.started()
            while leases:
                await trio.sleep(pace.renewal_interval(min(leases)))
                with self._warning_on_failure():
                    await run.renew_lease()

        async with open_tasks() as tasks:
            await tasks.start(renew)
            yield
            tasks.cancel_scope.cancel()

    async def reuse_pass(self, plan: Plan) -> bool:
        """Let an earlier pass stand for the run if one may. False means that a job must run."""
        run = self._run
        assert run
        if run.attempts or self._last_monitored:
            return False
        ticket = reuse.own_ticket(run, plan, self.recorder.signing_key)
        earlier, output = ticket.earlier if ticket else None, self.recorder.output
        if run.is_reused:  # an earlier controller has decided so
            self._state = State.REUSED
        elif not (earlier and reuse.is_fresh(earlier, plan, time.time())):
            return False
        self.notify(Phase("collect"))
        omitted = await reuse.fetch_files(run.workspace, earlier, plan, output) if earlier else None
        if earlier and self._state is not State.REUSED:
            if omitted is None:
                message = f"The files of the run {earlier.run_key} are gone or changed"
                self.notify(Notice(f"{message}, so its pass is not reused."))
                return False
            await reuse.keep_from_gc(run.workspace, earlier)
            await run.mark_collected()
            self._state = State.REUSED
        judged = verdict.reused(earlier, has_files=omitted is not None)
        if earlier and omitted is not None:
            self.recorder.set_reused(earlier, omitted)
            output.write_log(None, f"slurmgate: {judged.reason}\n".encode())
            output.end_log()
        self.recorder.set_verdict(judged, complete=True)
        return True

    # The steps of one attempt.

    def staged_attempts(self, since: int) -> list[int]:
        assert self._run
        return [number for number in self._run.attempts if number >= since]

    async def stage(self, stager: Stager, number: int) -> int:
        assert self._run
        await self._archive_attempt()
        self.notify(Phase("stage"))
        await stager.publish(self._run.attempt(number))
        return number

    async def stage_retry(self, plan: Plan, number: int) -> bool:
        """Stage the next attempt with no checkout. False if only a repeated `run` can."""
        assert self._run
        if plan.workload.secrets or plan.inputs or not self.backend.keeps_workspace:
            return False
        launch = self.backend.launch(plan)
        self.notify(Phase("stage"))
        if draft := await stage_from_cache(self._run, plan):
            await self._archive_attempt()
            await publish_draft(self._run.attempt(number), draft, plan, launch, {})
        return draft is not None

    async def monitor(self, plan: Plan, number: int, options: StartOptions | None = None) -> None:
        """Submit the attempt unless that has been done, and follow it until it ends or detaches."""
        monitor, collection = await self._turn_to(plan, number, options)
        with self._unless_machine_is_gone():
            ended = await monitor.follow(collection.log)
            self._state = State.ENDED if ended else State.DETACHED

    async def inspect(self, plan: Plan, number: int, since: float | None) -> None:
        """See whether the attempt has ended, without waiting. With no `since`, do not even ask."""
        monitor, _ = await self._turn_to(plan, number)
        with self._unless_machine_is_gone():
            if since is not None and await monitor.has_ended(since):
                self._state = State.ENDED

    async def collect(self, only_reports: bool = False) -> None:
        """Bring the attempt's evidence into the output folder."""
        assert self._current
        if self._state is not State.COLLECTED:
            with self._unless_machine_is_gone():
                await (self._current[1].fetch_reports() if only_reports else self._collect_all())

    def judge(self) -> None:
        """Record the verdict on the current attempt, from all that has been seen of it."""
        if not self._current:
            return
        monitor, collection = self._current
        attempt = monitor.attempt
        self.recorder.set_caches(attempt.caches)
        self.recorder.set_attempt(
            attempt.job_summaries(), collection.tests, collection.omissions, attempt.image_digest
        )
        left = verdict.DETACHED if self._may_cancel else verdict.STILL_GOING
        judged = left if self._state is State.DETACHED else monitor.judge(collection.tests)
        self.recorder.set_verdict(judged, complete=self._state is State.COLLECTED)

    async def release(
        self, deadline: float | None = None, even_if_not_acquired: bool = False
    ) -> None:
        """Give back a rented machine. If that cannot be confirmed, the run does not pass."""
        if not self._must_release and not even_if_not_acquired:
            return
        self._must_release, rented = True, not self.backend.keeps_workspace
        if rented:
            self.recorder.checkpoint()
        deadline = deadline or trio.current_time() + _RELEASE_TIMEOUT
        with self.step(deadline, "that its resources were released"):
            self.recorder.add_cost(await self.backend.release(self.key))
            self._must_release = False
        if self._must_release and rented:
            leaked = verdict.with_leak(self.recorder.result, str(self._unconfirmed[-1]))
            self.recorder.set_verdict(leaked)

    def may_retry(self) -> bool:
        return not self._unconfirmed and self._retry_is_left()

    @property
    def failed_nodes(self) -> list[str]:
        return verdict.failed_nodes(self._current[0].attempt.jobs) if self._current else []

    async def tidy(self, deadline: float | None = None, last: bool = True) -> None:
        """Remove an ended attempt's secrets, and its tree once the evidence is safely stored."""
        if not (self._current and self._has_ended and self.backend.keeps_workspace):
            return
        attempt, result = self._current[0].attempt, self.recorder.result
        plan, folder = attempt.plan, attempt.folder
        stored = result.complete and not self.recorder.output.is_scratch
        with (
            trio.move_on_at(deadline or trio.current_time() + _TIDY_TIMEOUT),
            contextlib.suppress(SlurmgateError),
        ):
            keep_all = plan.keep_tree or not stored
            await folder.prune(plan.shards, None if keep_all else plan.reports.patterns)
            if stored:
                await folder.note_verdict(result.outcome, result.reason)
            if stored and last and not self._retry_is_left():
                await self._leave_for_later_runs(attempt, self._current[1])
                await folder.run.mark_collected(result)

    async def _leave_for_later_runs(self, attempt: Attempt, collection: Collection) -> None:
        """Store the run's pass and its tests' durations, unless a controller has done so."""
        recorder, folder, signer = self.recorder, attempt.folder, self.recorder.signing_key
        if folder.run.collected:
            return
        with self._warning_on_failure():
            await reuse.record_failure(folder.run, recorder.result)
            if signer and (ticket := reuse.own_ticket(folder.run, attempt.plan, signer)):
                await reuse.record_pass(folder, ticket, recorder.result, recorder.output, signer)
            await timings.record(folder.run.workspace, attempt.plan, collection.durations)

    # Ending the run early.

    @contextlib.asynccontextmanager
    async def cancelling_on_exit(self, timeout: float) -> AsyncIterator[None]:
        """Leave nothing running if a signal, an error or the timeout ends the block."""
        async with self.cancelling_on_signal():
            try:
                with trio.move_on_after(timeout) as patience:
                    yield
                if patience.cancelled_caught:
                    await self._wind_up(Stop(Cause.CONTROLLER_TIMEOUT))
            except KeyInUseError:
                raise  # the run on the cluster is another request's
            except SlurmgateError as error:
                if not self._may_cancel:
                    self.recorder.set_verdict(verdict.of_error(error))
                    raise
                await self._fail(error)

    @contextlib.asynccontextmanager
    async def cancelling_on_signal(self) -> AsyncIterator[None]:
        """Cancel the run if the block is cancelled, which is how a signal arrives, or has a bug."""
        try:
            yield
        except SlurmgateError:
            raise
        except BaseException:
            if self._may_cancel or self._last_attempt_has_ended:
                with trio.CancelScope(shield=True):
                    await self._wind_up(Stop(Cause.CANCEL), CANCEL_GRACE)
            elif self._run:
                self._state = State.DETACHED
                self.judge()
            raise

    async def close_key_and_cancel(self, run: RunFolder | None) -> RunFolder | None:
        """Mark the whole run stopped, creating it if need be, and then cancel its jobs."""
        stop, attempt = Stop(Cause.FINALIZE), None
        self.notify(Phase("stop"))
        if workspace := self._workspace:
            try:
                run = run or await workspace.create(self.key, new_record(None), stop)
                await run.stop(stop)
                run = await workspace.find(self.key)  # an attempt that appears later sees the mark
                if run and run.attempts and run.record.plan:
                    attempt = Attempt(run.record.plan, run.attempt(run.attempts[-1]), self.notify)
                    await attempt.folder.shut(run.stopped or stop)
            except RemoteError as error:
                self.notify(Notice(f"{error} Cancelling all the same.", warning=True))
        await self.backend.stop(self.key, attempt)
        return run

    @contextlib.contextmanager
    def step(self, deadline: float, what: str) -> Iterator[None]:
        """Run the block until the deadline. A failure is noted in `unconfirmed`, and not raised."""
        try:
            with trio.fail_at(deadline):
                yield
        except (trio.TooSlowError, SlurmgateError) as error:
            kinds = (kind for kind in (RefusedError, InputError) if isinstance(error, kind))
            cause = str(error) or "Time ran out; run `slurmgate finalize` again."
            failure = next(kinds, InfrastructureError)(f"Could not confirm {what}. {cause}")
            self._unconfirmed.append(failure)
            self.notify(Notice(str(failure), warning=True))

    async def _wind_up(self, stop: Stop, budget: float = _WIND_UP) -> None:
        """Cancel, collect, judge and release. Each step has its own share of the time."""
        began = trio.current_time()
        if self._state is State.REUSED:
            return  # it has no job, and never will
        if self._workspace:
            await self._workspace.agent.connection.freshen()
        if self._state is not State.NEW and not self._has_ended:
            self.notify(Phase("stop"))
            with self.step(began + 0.7 * budget, "that the job ended"):
                await self._cancel(stop)
        if self._current:
            if self._state is not State.COLLECTED:
                with self.step(began + 0.85 * budget, "that the evidence is complete"):
                    await self._collect_all()
            self.judge()
        elif self._run and max(self._run.attempts, default=0) > self._last_monitored:
            self.recorder.set_verdict(verdict.STOPPED_UNSEEN)
        elif stopped := verdict.stopped(stop):
            complete = self._state is State.STAGING and not self._unconfirmed
            self.recorder.set_verdict(stopped, complete)
        await self.release(began + budget)

    async def _cancel(self, stop: Stop) -> None:
        """Mark the run stopped, so that none of it can start later, and cancel its jobs."""
        if self._current:
            self._state = State.MONITORING  # a detached run, too
            await self._current[0].cancel(stop, whole_run=True)
            self._state = State.ENDED
            return
        if self._state is State.SEARCHING:
            found = await self.find()
            if found is None or self._expected_digest not in (None, found.record.digest):
                return
            if found.suites:
                await cancel_lane(found, self.backend, stop, self.notify)
                return
            self.adopt(found)
        assert self._run
        with self._warning_on_failure():
            stop = await self._run.stop(stop)
            run = await self._run.workspace.find(self.key)  # an attempt may have just appeared
            if run and run.attempts:
                await run.attempt(run.attempts[-1]).shut(stop)
        await self.backend.stop(self.key, None)

    async def _fail(self, error: SlurmgateError) -> None:
        """End the run after an error. Only a cluster that was reached gives an outcome."""
        if self._current:
            await self._wind_up(Stop(Cause.ERROR, str(error)), _WIND_UP / 4)
        else:
            await self.release()  # nothing was submitted, so the same key may be tried again
        reached = self.is_connected or isinstance(error, CannotStartError)
        if not isinstance(error, InfrastructureError) or not reached:
            raise error
        if not self.recorder.result.complete:
            self.recorder.set_verdict(verdict.of_error(error))

    # Shared by the steps above.

    @property
    def _has_ended(self) -> bool:
        return self._state in (State.ENDED, State.COLLECTED)

    @property
    def _last_attempt_has_ended(self) -> bool:
        staged = self._run.attempts if self._run else ()
        return self._has_ended and self._last_monitored >= max(staged, default=0)

    def _retry_is_left(self) -> bool:
        assert self._current
        attempt, outcome = self._current[0].attempt, self.recorder.result.outcome
        allowed = verdict.allows_retry(attempt.plan, attempt.folder.number, outcome)
        return allowed and not attempt.folder.run.stopped

    async def _turn_to(
        self, plan: Plan, number: int, options: StartOptions | None = None
    ) -> tuple[Monitor, Collection]:
        assert self._run
        await self._archive_attempt()
        attempt = Attempt(plan, self._run.attempt(number), self.notify, options)
        self._current = Monitor(attempt, self.backend), Collection(attempt, self.recorder.output)
        self._state, self._last_monitored = State.MONITORING, number
        return self._current

    async def _archive_attempt(self) -> None:
        """Move the last attempt's evidence aside, to make room for the next one's."""
        if self._current:
            await self.tidy(last=False)
            self.recorder.archive_attempt(self._last_monitored)
            self._current, self._state = None, State.STAGING

    async def _collect_all(self) -> None:
        assert self._current
        monitor, collection = self._current
        self.notify(Phase("collect"))
        await monitor.wait_for_records(self._has_ended)
        async with open_tasks() as tasks:
            if self._has_ended:
                tasks.start_soon(monitor.store_end)
            await collection.fetch_all(self.backend, wait_for_files=self._has_ended)
        if self._has_ended:
            self._state = State.COLLECTED

    @contextlib.contextmanager
    def _unless_machine_is_gone(self) -> Iterator[None]:
        """A rented machine can vanish, and with it the job and all that was not collected yet."""
        try:
            yield
        except WorkspaceGoneError as error:
            assert self._current
            monitor, collection = self._current
            monitor.mark_lost(str(error))
            collection.abandon(str(error))
            self._state = State.COLLECTED

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except InfrastructureError as error:
            self.notify(Notice(str(error), warning=True))
