"""`run`, `resume` and `finalize` for a lane: several suites under one key, with one verdict.

Each suite is an ordinary run under the key KEY.SUITE. The lane's record is stored under KEY before
any of them exists. A single run's commands hand over to this module when they find such a record.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import trio
from attrs import evolve

from slurmgate.backends.base import Backend
from slurmgate.config.lanes import SeveralSuitesError
from slurmgate.config.prepare import Prepared
from slurmgate.controller import run as single
from slurmgate.controller import trust, verdict
from slurmgate.controller.active_lane import ActiveLane
from slurmgate.controller.active_run import ActiveRun
from slurmgate.controller.context import Context
from slurmgate.controller.finalize import wait_and_take_output
from slurmgate.controller.lane_cancel import cancel_by_name, cancel_lane
from slurmgate.controller.lane_suite import Manner, Supplies
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.resume import follow_existing
from slurmgate.model.errors import InfrastructureError, InputError, KeyInUseError, RefusedError
from slurmgate.model.events import Notice, Notify, Phase
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.plan import Lane, LaneSuite
from slurmgate.model.request import Request
from slurmgate.model.result import Result
from slurmgate.workspace import lanes, staging
from slurmgate.workspace.folders import RunFolder, new_lane_record


async def run(
    context: Context,
    request: Request,
    key: str,
    on_event: Notify,
    task_status: trio.TaskStatus[Recorder] = trio.TASK_STATUS_IGNORED,
) -> Result:
    """Run a request to its end: as a single run if it is one suite that needs no other."""
    try:
        return await single.run(context, request, key, on_event, task_status)
    except SeveralSuitesError:
        pass  # it was raised before anything was done
    signing_key = trust.parse_signing_key(request.signing_key)
    new_recorder = functools.partial(_new_recorder, context, request, key, on_event)

    # 1. Admit the commit once, and check every suite. Only a forge may be asked, and no cluster.
    try:
        suites = await context.admit_lane(request, key)
        backend = context.backend(suites[0].cluster)
    except (RefusedError, InfrastructureError):
        recorder = new_recorder([], None)
        async with recorder.sealing():  # so that a refusal leaves evidence too
            recorder.save_launch()
            recorder.take_output(may_write=not recorder.holds_earlier_run)
            raise
    require_lanes(backend)
    for each in suites:
        backend.launch(each.plan)  # refuses the options that this back end cannot honour
    supplies = [Supplies(each.tree, each.secrets) for each in suites if each.tree]
    lane = Lane(
        tuple(
            LaneSuite(plan=each.plan, needs=each.needs, manifest=supplied.tree.name)
            for each, supplied in zip(suites, supplies, strict=True)
        )
    )

    # 2. Record the lane on this machine, so that `finalize` can find it whatever happens next.
    recorder = new_recorder(suites, lane)
    async with recorder.sealing():
        recorder.save_launch()
        task_status.started(recorder)
        recorder.announce()
        active, manner = ActiveRun(key, backend, recorder), Manner(detach=request.detach)
        if context.leaves_runs_going:
            active.never_cancel()
            manner = evolve(manner, leave_at=trio.current_time())
        if _earlier_evidence_must_stand(recorder, lane):
            await follow_existing(active, None, lane.digest, if_lane=follow)
        else:
            if not recorder.take_output():
                active.notify(Notice("Another controller is writing this run's evidence."))
            for warning in dict.fromkeys(w for each in suites for w in each.warnings):
                active.notify(Notice(warning, warning=True))
            # 3. Send the source, and store the lane's record with all that its suites need.
            signature = signing_key.vouch_for(lane.full_digest) if signing_key else None
            active.expect_existing(lane.digest)
            folder = None
            async with active.cancelling_on_exit(lane.controller_timeout):
                folder = await _create(active, lane, supplies, signature)
            # 4. Run each suite once its needs have passed, and judge the lane.
            if folder:
                named = {s.name: each for s, each in zip(lane.suites, supplies, strict=True)}
                await ActiveLane(active, folder, lane, named).attend(manner)
        # 5. Seal. Leaving this block writes result.json, and seals it if every suite is over.
    return recorder.result_unless_refused()


async def follow(
    active: ActiveRun,
    folder: RunFolder,
    timeout: float | None,
    leave_at: float | None,
    may_write: bool,
) -> None:
    """`resume`, once it has found a lane."""
    recorder = active.recorder
    lane = trust.accept_stored_lane(folder, recorder)
    if not recorder.take_output(may_write=may_write and not recorder.is_sealed):
        if recorder.use_own_sealed_result(lane.digest):
            return
        active.notify(Notice("The output folder is sealed or in use, and is left as it is."))
    await ActiveLane(active, folder, lane).attend(Manner(leave_at=leave_at, timeout=timeout))


async def finalize(
    active: ActiveRun, folder: RunFolder, cancel: bool, began: float, budget: float
) -> None:
    """`finalize`, once it has found a lane. If one step fails, the next is still taken."""
    recorder, stop = active.recorder, folder.stopped or Stop(Cause.FINALIZE)

    # 1. Cancel every suite, if asked. An altered record must not keep a job alive.
    if cancel:
        active.notify(Phase("stop"))
        with active.step(began + 0.6 * budget, "that the lane ended"):
            await cancel_lane(folder, active.backend, stop, active.notify)
            folder = evolve(folder, stopped=stop)
            if not trust.is_intact_lane(folder):
                await cancel_by_name(folder.key, active.backend)

    # 2. Collect and judge each suite, unless this machine has sealed the lane's evidence.
    lane, errors = trust.accept_stored_lane(folder, recorder), []
    writing = await wait_and_take_output(recorder, cancel, began + 0.65 * budget)
    if writing or not recorder.use_own_sealed_result(lane.digest):
        whole = ActiveLane(active, folder, lane)
        await whole.collect(began + 0.9 * budget)
        errors = whole.errors

    # 3. Report what was left undone.
    for error in (*active.unconfirmed, *errors):
        raise error


def require_lanes(backend: Backend) -> None:
    if not backend.keeps_workspace:
        raise InputError(
            f"The {backend.name} back end has no lasting disk for a lane's record, so it takes "
            "neither `needs` nor a second --suite. Run each suite with a command of its own."
        )


async def _create(
    active: ActiveRun, lane: Lane, supplies: Sequence[Supplies], signature: str | None
) -> RunFolder | None:
    """Create the lane's folder or join it. Returns None if `finalize` has closed the key."""
    active.notify(Phase("connect"))
    folder, workspace = await active.find(), active.workspace
    trees = {each.tree.name: each.tree for each in supplies}.values()
    if folder is None:
        active.notify(Phase("stage"))
        for tree in trees:  # first, so that a controller that dies leaves a lane that can go on
            await staging.offer(workspace, tree, active.notify)
        folder = await workspace.create(active.key, new_lane_record(lane, signature))
    if folder.record.digest is None:
        closed = f"The key {active.key} is closed. To run anew, choose another --run-key."
        active.notify(Notice(closed, warning=True))
        active.recorder.set_verdict(verdict.never_began(folder.stopped), complete=True)
        return None
    if folder.record.digest != lane.digest:
        raise KeyInUseError.of(active.key)
    if not folder.stopped and not folder.collected:
        for suite, each in zip(lane.suites, supplies, strict=True):
            await lanes.hold_secrets(folder, suite, each.secrets)
        for tree in trees:
            await lanes.hold_source(folder, tree, active.notify)
    return folder


def _earlier_evidence_must_stand(recorder: Recorder, lane: Lane) -> bool:
    """Sealed evidence stands, unless it is that of a `finalize`, which could not retry."""
    earlier = recorder.earlier
    if earlier is None or not recorder.holds_earlier_run:
        return False
    if earlier.request_sha256 != lane.digest:
        return True
    plans = {suite.name: suite.plan for suite in lane.suites}
    return recorder.is_sealed and not any(
        each.outcome and verdict.allows_retry(plans[each.name], job.attempt, each.outcome)
        for each in earlier.suites
        for job in each.jobs[-1:]
        if each.name in plans
    )


def _new_recorder(
    context: Context,
    request: Request,
    key: str,
    on_event: Notify,
    suites: Sequence[Prepared],
    lane: Lane | None,
) -> Recorder:
    cluster, digest = suites[0].cluster if suites else context.cluster, lane and lane.digest
    record = context.record_of_run(key, cluster, request, digest or None)
    record = evolve(record, lane_digest=lane.full_digest if lane else None)
    signer, output = trust.parse_signing_key(request.signing_key), Path(record.output)
    recorder = Recorder(context.records, record, cluster.backend, output, on_event, signer)
    if lane:
        recorder.set_lane(lane)
    return recorder
