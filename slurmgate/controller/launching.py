"""run: from an admitted commit through as many attempts as it is allowed.

acquire -> create the run folder -> stage -> attend -> release, and again after a lost node
"""

import functools
from collections.abc import Sequence

import trio

from slurmgate.config.prepare import Prepared
from slurmgate.controller import verdict
from slurmgate.controller.attendance import Attendance
from slurmgate.controller.lifecycle import Lifecycle
from slurmgate.model.errors import InfrastructureError, KeyInUseError
from slurmgate.model.events import Event, Notice, Phase, Waiting
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.result import Result
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace import jobfiles, staging
from slurmgate.workspace.folders import AttemptFolder, RunFolder, Workspace, new_record


class Launcher:
    def __init__(
        self,
        lifecycle: Lifecycle,
        prepared: Prepared,
        trees: staging.Trees,
        signature: str | None,
        detach: bool,
    ) -> None:
        self._lifecycle, self._notify = lifecycle, lifecycle.journal.notify
        self._prepared, self._plan = prepared, prepared.plan
        self._trees, self._signature, self._detach = trees, signature, detach
        self._tree: staging.Tree | None = None
        self._avoided_nodes: list[str] = []

    def owns(self, run: RunFolder) -> bool:
        return run.record.digest == self._plan.digest

    async def has_retry_left(self, sealed: Result) -> bool:
        """Whether the sealed result is that of a `resume` or `finalize`, which cannot retry."""
        if not verdict.allows_retry(self._plan, len(sealed.earlier_attempts) + 1, sealed.outcome):
            return False
        run = await self._lifecycle.find()
        return run is not None and self.owns(run) and not run.stopped

    async def launch(self) -> None:
        lifecycle, number = self._lifecycle, 1
        while acquired := await self._acquire(number):
            run, waited = acquired
            if run.stopped and max(run.attempts, default=0) < number:
                closed = f"The key {run.key} is closed. To run anew, choose another --run-key."
                self._notify(Notice(closed, warning=True))
                await lifecycle.wind_up(run.stopped)
                return
            async with lifecycle.leased(run, self._plan.lease):
                existing = [each for each in run.attempts if each >= number]
                attendance = await self._attend(
                    run, existing or [await self._stage(run, number)], waited
                )
            if not attendance.ended:
                return  # it is detached
            await lifecycle.release()
            if not self._may_retry(run, attendance):
                return
            number = attendance.attempt.folder.number + 1
            await self._prepare_retry(attendance, number)

    async def _acquire(self, number: int) -> tuple[RunFolder, float] | None:
        """The run's folder and how much of the queue timeout it took, or None if it took all."""
        lifecycle, plan, began = self._lifecycle, self._plan, trio.current_time()
        self._notify(Phase("connect"))
        lifecycle.holds_place = True  # also if the wait is broken off half-way
        timeout = Stop(Cause.QUEUE_TIMEOUT)

        def notify(event: Event) -> None:
            nonlocal timeout
            if isinstance(event, Waiting):
                timeout = verdict.queue_timeout(event.partition, event.reason, event.explanation)
            self._notify(event)

        with trio.move_on_after(plan.queue_timeout) as queue:
            place = await lifecycle.backend.acquire(plan, number, notify)
        if queue.cancelled_caught:
            await lifecycle.wind_up(timeout)
            return None
        waited = trio.current_time() - began
        async with open_tasks() as tasks:
            tasks.start_soon(self._read_tree)
            workspace = lifecycle.workspace = await lifecycle.backend.open(place)
        committed = (await self._read_tree()).committed(plan.reports.junit)
        lifecycle.seeks = self.owns
        run = await workspace.create(plan.run_key, new_record(plan, committed, self._signature))
        if run.record.plan and not self.owns(run):
            raise KeyInUseError.of(plan.run_key)
        lifecycle.adopt(run)
        return run, waited

    async def _read_tree(self) -> staging.Tree:
        self._tree = self._tree or await self._trees.read(self._prepared.source)
        return self._tree

    async def _stage(self, run: RunFolder, number: int) -> int:
        await self._lifecycle.set_aside()
        self._notify(Phase("stage"))
        await self._publish(run.attempt(number))
        return number

    async def _stage_copy(self, original: AttemptFolder, workspace: Workspace) -> AttemptFolder:
        run = await workspace.create(original.run.key, original.run.record)
        if run.record.nonce != original.run.record.nonce:
            raise InfrastructureError(
                f"Another host of the run {run.key} holds an earlier run with that key. "
                "Choose another --run-key."
            )
        await self._publish(copy := run.attempt(original.number))
        return copy

    async def _publish(self, folder: AttemptFolder) -> None:
        plan, run = self._plan, folder.run
        staged = await staging.stage(run, await self._read_tree(), self._notify)
        launch = self._lifecycle.backend.launch(plan)
        spec = jobfiles.job_spec(plan, launch, folder.path, run.record.nonce, folder.number)
        await folder.publish(staged, jobfiles.job_files(plan, launch, spec, self._prepared.secrets))

    async def _attend(self, run: RunFolder, numbers: Sequence[int], waited: float) -> Attendance:
        """There are several if an earlier controller has been through some already."""
        for number in numbers:
            attendance = await self._lifecycle.turn_to(self._plan, run, number)
            attendance.attempt.queue_deadline -= waited
            attendance.attempt.avoided_nodes = self._avoided_nodes
            attendance.attempt.stage_into = functools.partial(self._stage_copy, run.attempt(number))
            attendance.attempt.detaching = self._detach and number == numbers[-1]
            await self._lifecycle.attend(attendance)
        return attendance

    def _may_retry(self, run: RunFolder, attendance: Attendance) -> bool:
        attempt, lifecycle = attendance.attempt, self._lifecycle
        if run.stopped or attempt.detaching or lifecycle.troubles:
            return False
        outcome = lifecycle.journal.result.outcome
        return verdict.allows_retry(self._plan, attempt.folder.number, outcome)

    async def _prepare_retry(self, attendance: Attendance, number: int) -> None:
        reason, most = self._lifecycle.journal.result.reason, self._plan.retries + 1
        self._notify(Notice(f"{reason} Trying again: attempt {number} of {most}.", warning=True))
        if self._plan.avoid_failed_nodes:
            self._avoided_nodes += verdict.failed_nodes(attendance.attempt.jobs)
        await trio.sleep(min(number - 1, 5))
