"""One lane on the cluster, as one command sees it: each suite takes its turn after its needs.

The lane keeps no state but its record. Whether a suite starts follows from its needs' verdicts,
and its own key makes it start once. So any controller can carry a lane on, or several at a time.
"""

import contextlib
from collections.abc import Awaitable, Callable, Mapping

import trio
from attrs import evolve

from slurmgate.config.prepare import DEFAULT_LEASE
from slurmgate.controller import inspection, lane_verdict, pace
from slurmgate.controller.active_run import CANCEL_GRACE, ActiveRun
from slurmgate.controller.lane_cancel import cancel_lane
from slurmgate.controller.lane_suite import Manner, Shared, SuiteRun, Supplies
from slurmgate.controller.records import Records
from slurmgate.evidence import lane as lane_evidence
from slurmgate.model.errors import InfrastructureError, SlurmgateError
from slurmgate.model.events import Notice, Phase
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.plan import Lane
from slurmgate.model.result import Result, SuiteResult
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace import lanes
from slurmgate.workspace.folders import RunFolder

_TIDY_TIMEOUT = 120.0


class ActiveLane:
    def __init__(
        self,
        active: ActiveRun,
        folder: RunFolder,
        lane: Lane,
        supplies: Mapping[str, Supplies] | None = None,
    ) -> None:
        """`active` stands for the lane's own key, and has taken the output folder."""
        self._active, self._folder, recorder = active, folder, active.recorder
        output = recorder.output
        records = Records(output.files.path) if output.is_scratch else recorder.store.of_suites()
        shared = Shared(
            lane=folder,
            backend=active.backend,
            output=output,
            record=recorder.record,
            records=records,
            signing_key=recorder.signing_key,
            notify=active.notify,
        )
        self._runs = {
            s.name: SuiteRun(s, shared, (supplies or {}).get(s.name)) for s in lane.suites
        }
        self._done = {name: trio.Event() for name in self._runs}
        self._states: dict[str, SuiteResult] = {}
        self._without_job: set[str] = set()  # those that were seen to have none, and get none
        self._closed_by: Stop | None = None
        recorder.set_host_keys(folder.workspace.agent.connection.host_keys)

    @property
    def errors(self) -> list[SlurmgateError]:
        return [run.error for run in self._runs.values() if run.error]

    async def attend(self, manner: Manner) -> None:
        """Start and follow the suites. A signal cancels them all, unless `manner` says to wait."""
        self._active.notify(Phase("run"))
        try:
            async with open_tasks() as tasks:
                tasks.start_soon(self._show_life)
                try:
                    if self._folder.stopped:  # a cancel may have been cut short
                        await self._cancel(self._folder.stopped)
                    for run in self._runs.values():
                        tasks.start_soon(self._take_turn, run, lambda each: each.attend(manner))
                    for done in self._done.values():
                        await done.wait()
                except SlurmgateError:
                    raise
                except BaseException:  # the suites that have a job are winding up meanwhile
                    if manner.leave_at is None:
                        await self._cancel_on_signal()
                    raise
                tasks.cancel_scope.cancel()
        finally:
            self._judge(may_be_left=True)
        await self._tidy(trio.current_time() + _TIDY_TIMEOUT)

    async def collect(self, deadline: float) -> None:
        """Collect and judge what there is of each suite."""
        self._active.notify(Phase("collect"))
        try:
            with self._active.step(deadline, "that the evidence is complete"):
                async with open_tasks() as tasks:
                    for run in self._runs.values():
                        tasks.start_soon(self._take_turn, run, lambda each: each.collect(deadline))
        finally:
            self._judge(may_be_left=False)
        await self._tidy(deadline)

    # One suite's turn.

    async def _take_turn(self, run: SuiteRun, act: Callable[[SuiteRun], Awaitable[None]]) -> None:
        needs = [self._runs[name] for name in run.suite.needs]
        for need in needs:
            await self._done[need.name].wait()
        try:
            held_back = self._held_back(run)
            if held_back is None:
                run.take_inputs([await need.artifacts() for need in needs])
                await act(run)
                if run.result is None:
                    self._without_job.add(run.name)
            elif held_back.state == lane_verdict.SKIPPED:
                await self._require_no_job(run)
                run.notify(Notice(f"skipped: {held_back.reason}"))
                if not any(each.has_retry_left for each in self._runs.values()):
                    await lanes.drop_secrets(self._folder, run.suite)
        except SlurmgateError as error:  # one suite's trouble must not end the others
            run.error = error
            run.notify(Notice(str(error), warning=True))
        self._states[run.name] = self._state(run)
        self._done[run.name].set()

    def _held_back(self, run: SuiteRun) -> SuiteResult | None:
        needs, blank = [self._runs[name] for name in run.suite.needs], self._blank(run)
        if held_back := lane_verdict.held_back(blank, [self._states[n] for n in run.suite.needs]):
            return held_back
        missing = next(filter(None, (need.missing_artifact for need in needs)), None)
        return lane_verdict.without_input(blank, missing) if missing else None

    async def _require_no_job(self, run: SuiteRun) -> None:
        """An earlier controller may have seen the need pass, as before its reports were purged."""
        backend, key = self._active.backend, run.plan.run_key
        async with inspection.answered_soon():
            status = await inspection.status(backend, key, trio.current_time(), read_reports=False)
        if status.state in ("queued", "running"):
            raise InfrastructureError(
                "It has a job, though its needs no longer count as passed. End it with "
                "`slurmgate cancel`."
            )
        self._without_job.add(run.name)

    # The verdict.

    def _state(self, run: SuiteRun) -> SuiteResult:
        blank, held_back = self._blank(run), self._held_back(run)
        has_no_job = run.name in self._without_job
        if held_back and (has_no_job or held_back.state == lane_verdict.WAITING):
            return held_back
        if run.error:
            jobs = run.result.jobs if run.result else ()
            return lane_verdict.unseen(evolve(blank, jobs=jobs), run.error)
        if run.result and not held_back and (run.sealed or not has_no_job):
            return lane_verdict.of_run(blank, run.result, bool(run.sealed), run.has_started)
        if has_no_job:
            return lane_verdict.not_started(blank, self._closed_by)
        return lane_verdict.unseen(blank)

    def _blank(self, run: SuiteRun) -> SuiteResult:
        provenance = run.plan.provenance
        return SuiteResult(
            name=run.name,
            state=lane_verdict.UNKNOWN,
            needs=run.suite.needs,
            inputs={each.need: each.sha256 for each in run.plan.inputs},
            overrides=provenance.overrides if provenance else None,
        )

    def _judge(self, may_be_left: bool) -> None:
        runs, recorder = self._runs.values(), self._active.recorder
        for run in runs:  # each comes after its needs
            self._states[run.name] = self._state(run)
        suites = [self._states[run.name] for run in runs]
        results: dict[str, Result] = {run.name: run.result for run in runs if run.result}
        recorder.set_suites(lane_evidence.totals(suites, results))
        lane_evidence.take_in(recorder.output, suites, {run.name: run.sealed for run in runs})
        is_left = may_be_left and any(result.still_going for result in results.values())
        recorder.set_verdict(lane_verdict.of_lane(suites, is_left), complete=not is_left)

    # The lane's own folder.

    async def _cancel(self, stop: Stop) -> None:
        active = self._active
        self._without_job |= await cancel_lane(self._folder, active.backend, stop, active.notify)
        self._closed_by = stop

    async def _cancel_on_signal(self) -> None:
        deadline = trio.current_time() + 0.7 * CANCEL_GRACE
        with trio.CancelScope(shield=True), self._active.step(deadline, "that the lane ended"):
            await self._folder.workspace.agent.connection.freshen()
            await self._cancel(Stop(Cause.CANCEL))

    async def _show_life(self) -> None:
        """Let `gc` and `logs` see that a controller is attached. Each suite has its own lease."""
        while True:
            with contextlib.suppress(SlurmgateError):
                await self._folder.renew_lease()
            await trio.sleep(pace.renewal_interval(DEFAULT_LEASE))

    async def _tidy(self, deadline: float) -> None:
        """Once no suite can start any more, remove the source and the secrets that were held."""
        runs = self._runs.values()
        if self._active.recorder.result.complete and not any(run.has_retry_left for run in runs):
            with trio.move_on_at(deadline), contextlib.suppress(SlurmgateError):
                await lanes.drop_all(self._folder, [run.suite for run in runs])
                await self._folder.mark_collected()
