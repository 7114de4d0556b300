"""Plan, submit, advance and cancel the run of one entry. Each step returns the entry as it is then.

Only `cancel` ever cancels: an error or a timeout in another step leaves the run to the next pass.
"""

import functools
from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from slurmgate.backends.base import Backend
from slurmgate.config.prepare import Prepared, prepare_lane
from slurmgate.controller import inspection, verdict
from slurmgate.controller.context import Context
from slurmgate.controller.controller import Controller
from slurmgate.mirror import Mirror
from slurmgate.model.approval import Approval, ApprovedRequest
from slurmgate.model.errors import InputError, KeyInUseError, RefusedError, SlurmgateError
from slurmgate.model.lane_keys import lane_of
from slurmgate.model.request import Request
from slurmgate.model.result import Result
from slurmgate.sync import decision
from slurmgate.sync.folder import Folder
from slurmgate.sync.values import ERROR, PENDING, Entry, SuiteState
from slurmgate.workspace.folders import RunFolder

_SUBMITTING = SuiteState(PENDING, "Being submitted.")
_CANCEL_BUDGET = 120.0


@frozen
class Runs:
    context: Context
    controller: Controller
    mirror: Mirror
    folder: Folder
    signing_key: str | None

    @property
    def backend(self) -> Backend:
        return self.context.backend(self.context.cluster)

    async def find(self, key: str) -> RunFolder | None:
        return await inspection.find_run(self.backend, key)

    async def plan(self, entry: Entry, names: Sequence[str], approval: Approval | None) -> Entry:
        """Fill in a new entry's suites. One that cannot be planned does not stop the others."""
        suites, patience = {}, 0.0
        for name in names:
            request = self._request(evolve(entry, to_run=(name,)), approval)
            try:
                planned = await self._prepare(request, entry.target.key)
            except (InputError, RefusedError) as error:
                suites[name] = SuiteState(ERROR, decision.short(str(error)))
            else:
                suites[name] = _SUBMITTING
                patience = max(patience, sum(each.plan.controller_timeout for each in planned))
        to_run = tuple(name for name in names if suites[name] is _SUBMITTING)
        return evolve(entry, suites=suites, to_run=to_run, patience=patience, ended=not to_run)

    def adopt(self, entry: Entry, run: RunFolder) -> Entry:
        """Fill in the entry of a run that exists, though the journal does not have it."""
        plans = [run.record.plan] if run.record.plan else [s.plan for s in run.suites.values()]
        names = tuple(plan.suite for plan in plans if plan.suite)
        return evolve(
            entry,
            suites=dict.fromkeys(names, _SUBMITTING),
            to_run=names,
            submitted=True,
            patience=sum(plan.controller_timeout for plan in plans),
        )

    async def submit(self, entry: Entry, approval: Approval | None) -> Entry:
        """Start the run, or go on from where an earlier try stopped."""
        key = entry.target.key
        try:
            result = await self.controller.run(self._request(entry, approval))
        except KeyInUseError:  # another pass has started it, with another config
            self.folder.discard(key)
            return evolve(entry, submitted=True)
        except (InputError, RefusedError) as error:
            return evolve(entry, withdrawn=decision.short(str(error)))
        # In a lane, trouble may mean that a suite's source or secrets have yet to be sent.
        entry = await self._with_result(entry, result)
        return evolve(entry, submitted=not entry.trouble)

    async def advance(self, entry: Entry) -> Entry:
        """Look once: make any fallback, retry or next suite, and collect what has ended."""
        key = entry.target.key
        if (run := await self.find(key)) is None:
            return evolve(entry, withdrawn="The cluster has lost this run.")
        if run.record.plan and not (run.attempts or run.stopped or run.is_reused):
            return evolve(entry, withdrawn="It was begun with another config, and never staged.")
        try:
            result = await self.controller.resume(
                key,
                output=self.folder.output(key),
                wait=0,
                signing_key=self.signing_key,
            )
        except RefusedError as error:
            return evolve(entry, withdrawn=decision.short(str(error)))
        entry = await self._with_result(entry, result)
        # A retry that `resume` has left needs the source or the secrets again.
        return evolve(entry, submitted=entry.ended or not result.complete)

    async def cancel(self, entry: Entry) -> Entry:
        key = entry.target.key
        try:
            result = await self.controller.finalize(
                key,
                cancel_if_active=True,
                deadline_seconds=_CANCEL_BUDGET,
                output=self.folder.output(key),
                signing_key=self.signing_key,
            )
        except SlurmgateError:
            # A run that is damaged can never be collected. It is over if it is closed and idle.
            run = await self.find(key)
            async with inspection.answered_soon():
                live = {lane_of(each) or each for each in await self.backend.live_keys()}
            if key in live or not (run and run.stopped):
                raise
        else:
            entry = decision.with_result(entry, result, is_last=True)
        return decision.ended(entry, entry.withdrawn)

    async def _with_result(self, entry: Entry, result: Result) -> Entry:
        run = await self.find(result.run_key) if result.complete and not result.suites else None
        may_retry = (
            run
            and run.record.plan
            and run.attempts
            and not run.stopped
            and verdict.allows_retry(
                run.record.plan, len(result.earlier_attempts) + 1, result.outcome
            )
        )
        return decision.with_result(entry, result, is_last=not may_retry)

    async def _prepare(self, request: Request, key: str) -> list[Prepared]:
        context = self.context
        plan = functools.partial(prepare_lane, context.cluster, request, context.invocation, key)
        planned = await trio.to_thread.run_sync(plan)
        for each in planned:
            self.backend.launch(each.plan)  # refuses what this back end cannot honour
        return planned

    def _request(self, entry: Entry, approval: Approval | None) -> Request:
        target = entry.target
        request = self.mirror.request(
            entry.config,
            target.sha,
            source_branch=target.branch,
            suite=entry.to_run,
            run_key=target.key,
            output=self.folder.output(target.key),
            detach=True,
            no_reuse=entry.no_reuse,
            signing_key=self.signing_key,
        )
        return ApprovedRequest.of(request, approval) if approval else request
