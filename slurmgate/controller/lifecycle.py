"""What run, resume and finalize share: attending to a run's attempts, and leaving none running.

However a run is left, by an error, a deadline or a cancellation, it is through `wind_up`: cancel
first, collect second, release last.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import trio

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Backend, CannotStartError
from slurmgate.controller import pace, verdict
from slurmgate.controller.attendance import Attendance
from slurmgate.controller.journal import Journal
from slurmgate.model.errors import (
    InfrastructureError,
    InputError,
    KeyInUseError,
    RefusedError,
    SlurmgateError,
    WorkspaceGoneError,
)
from slurmgate.model.events import Notice, Phase
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.plan import Plan
from slurmgate.model.result import Outcome
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.folders import RunFolder, Workspace
from slurmgate.workspace.listing import VERDICT_NOTE

CANCEL_GRACE = 6.2  # GitHub follows SIGINT with SIGTERM after 7.5 s

_WIND_UP = 120.0
_TIDY_TIMEOUT = 120.0
_RELEASE_TIMEOUT = 1800.0  # a whole cluster may have to be deleted
_DETACHED = verdict.Verdict(
    Outcome.UNKNOWN,
    "The run is detached. Follow it with `slurmgate resume`, or end it with "
    "`slurmgate finalize --cancel-if-active`.",
)
_UNSEEN = verdict.Verdict(
    Outcome.UNKNOWN,
    "The run was stopped before this controller saw how it stood. Run `slurmgate finalize`.",
)


class Lifecycle:
    def __init__(self, key: str, backend: Backend, journal: Journal) -> None:
        self.key, self.backend, self.journal = key, backend, journal
        self.workspace: Workspace | None = None
        self.run: RunFolder | None = None
        self.attendance: Attendance | None = None
        # Set while the run may have a job from an earlier controller. It tells ours from others.
        self.seeks: Callable[[RunFolder], bool] | None = None
        self.troubles: list[SlurmgateError] = []  # what could not be confirmed while winding up
        self.holds_place = False
        self._attended = 0  # the number of the latest attempt that this controller turned to

    async def guarded(self, work: Callable[[], Awaitable[None]], timeout: float) -> None:
        """Do the work, and leave nothing running if it does not end by itself."""
        async with self.interruptible():
            try:
                with trio.move_on_after(timeout) as patience:
                    await work()
                if patience.cancelled_caught:
                    await self.wind_up(Stop(Cause.CONTROLLER_TIMEOUT))
            except KeyInUseError:
                raise
            except SlurmgateError as error:
                await self._fail(error)

    @contextlib.asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        try:
            yield
        except SlurmgateError:
            raise
        except BaseException:
            with trio.CancelScope(shield=True):
                await self.wind_up(Stop(Cause.CANCEL), CANCEL_GRACE)
            raise

    async def attend(self, attendance: Attendance) -> None:
        """Follow one attempt to its end and collect it."""
        try:
            await attendance.follow()
            if attendance.ended:
                await attendance.gather()
        except WorkspaceGoneError as error:
            attendance.lose(str(error))
        self.journal.conclude_attempt(attendance)
        if not attendance.ended:
            self.journal.conclude(_DETACHED)

    async def turn_to(self, plan: Plan, run: RunFolder, number: int) -> Attendance:
        await self.set_aside()
        self._attended = number
        attempt = Attempt(plan, run.attempt(number), self.journal.notify)
        self.attendance = Attendance(attempt, self.backend, self.journal.output)
        return self.attendance

    async def find(self) -> RunFolder | None:
        if (place := await self.backend.find(self.key)) is None:
            return None
        self.workspace = await self.backend.open(place)
        return await self.workspace.find_for(self.backend.name, self.key)

    def adopt(self, run: RunFolder) -> None:
        """From here on the run is this controller's to cancel."""
        self.workspace, self.run, self.holds_place = run.workspace, run, True
        self.journal.update(host_keys=run.workspace.agent.connection.host_keys)

    @contextlib.asynccontextmanager
    async def leased(self, run: RunFolder, lease: float | None) -> AsyncIterator[None]:
        stored = run.record.plan.lease if run.record.plan else None
        leases = [seconds for seconds in (lease, stored) if seconds]

        async def renew(task_status: trio.TaskStatus[None]) -> None:
            if run.attempts:
                await run.renew_lease()  # it may have been long since
            task_status.started()
            while leases:
                await trio.sleep(pace.renewal_interval(min(leases)))
                with self._noting():
                    await run.renew_lease()

        async with open_tasks() as tasks:
            await tasks.start(renew)
            yield
            tasks.cancel_scope.cancel()

    async def wind_up(self, stop: Stop, budget: float = _WIND_UP) -> None:
        """Each step has its share of the time, so that a slow one cannot starve the next."""
        began, attendance = trio.current_time(), self.attendance
        if self.workspace:
            await self.workspace.agent.connection.freshen()
        if (self.run or self.seeks) and not (attendance and attendance.ended):
            self.journal.notify(Phase("stop"))
            with self.step(began + 0.7 * budget, "that the job has ended"):
                if attendance:
                    await attendance.halt(stop, whole_run=True)
                else:
                    await self._halt_unattended(stop)
        if attendance:
            if not attendance.gathering.finished:
                with self.step(began + 0.85 * budget, "that the evidence is complete"):
                    await attendance.gather()
            self.journal.conclude_attempt(attendance)
        elif self.run and max(self.run.attempts, default=0) > self._attended:
            self.journal.conclude(_UNSEEN)
        elif concluded := verdict.stopped(stop):
            self.journal.conclude(concluded, complete=self.run is not None and not self.troubles)
        await self.release(began + budget)

    async def release(self, deadline: float | None = None, always: bool = False) -> None:
        if not self.holds_place and not always:
            return
        self.holds_place = True
        if not self.backend.keeps_workspace:
            self.journal.checkpoint()
        deadline = deadline or trio.current_time() + _RELEASE_TIMEOUT
        with self.step(deadline, "that its resources are released"):
            self.journal.add_cost(await self.backend.release(self.key))
            self.holds_place = False
        if self.holds_place and not self.backend.keeps_workspace:
            self.journal.note_leak(str(self.troubles[-1]))

    async def tidy(self, deadline: float | None = None, last: bool = True) -> None:
        """Only evidence that is safely stored lets the tree go."""
        attendance = self.attendance
        if attendance and attendance.ended and self.backend.keeps_workspace:
            attempt, result = attendance.attempt, self.journal.result
            safe = result.complete and not self.journal.output.is_scratch
            may_retry = not attempt.folder.run.stopped and verdict.allows_retry(
                attempt.plan, attempt.folder.number, result.outcome
            )
            with (
                trio.move_on_at(deadline or trio.current_time() + _TIDY_TIMEOUT),
                contextlib.suppress(SlurmgateError),
            ):
                await attendance.tidy(keep_tree=attempt.plan.keep_tree or not safe)
                if safe:
                    await attempt.folder.note(
                        VERDICT_NOTE, str(Stop(result.outcome, result.reason))
                    )
                if safe and last and not may_retry:
                    await attempt.folder.run.mark_collected()

    async def set_aside(self) -> None:
        """Make room in the evidence for the next attempt."""
        if self.attendance:
            await self.tidy(last=False)
            self.journal.set_aside(self.attendance.attempt.folder.number)
            self.attendance = None

    async def _halt_unattended(self, stop: Stop) -> None:
        if not self.run and self.seeks and (found := await self.find()) and self.seeks(found):
            self.adopt(found)
        if not self.run:
            return
        with self._noting():
            await self.run.stop(stop)
        await self.backend.stop(self.key, None)

    async def _fail(self, error: SlurmgateError) -> None:
        """Only a cluster that was reached has an outcome. Other errors go on to the caller."""
        if self.attendance:
            await self.wind_up(Stop(Cause.ERROR, str(error)), _WIND_UP / 4)
        else:
            await self.release()  # nothing was submitted, so the same key may be tried again
        reached = self.workspace is not None or isinstance(error, CannotStartError)
        if not isinstance(error, InfrastructureError) or not reached:
            raise error
        if not self.journal.result.complete:
            self.journal.conclude(verdict.Verdict(Outcome.INFRASTRUCTURE, str(error)))

    @contextlib.contextmanager
    def step(self, deadline: float, what: str) -> Iterator[None]:
        """A step that fails is noted in `troubles`, and the next is still taken."""
        try:
            with trio.fail_at(deadline):
                yield
        except (trio.TooSlowError, SlurmgateError) as error:
            kind = (
                type(error) if isinstance(error, RefusedError | InputError) else InfrastructureError
            )
            cause = str(error) or "Time ran out; run `slurmgate finalize` again."
            self.troubles.append(kind(f"It could not be confirmed {what}. {cause}"))
            self.journal.notify(Notice(str(self.troubles[-1]), warning=True))

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except InfrastructureError as error:
            self.journal.notify(Notice(str(error), warning=True))
