"""`finalize`: cancel a run if asked, and collect what there is, all within a deadline."""

from collections.abc import Awaitable, Callable, Sequence

import trio

from slurmgate.controller import records, trust, verdict
from slurmgate.controller.active_run import ActiveRun
from slurmgate.controller.context import Context
from slurmgate.controller.lane_cancel import cancel_by_name
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.resume import rejoin
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InfrastructureError, InputError, WorkspaceGoneError
from slurmgate.model.events import Notice, Notify, Phase
from slurmgate.model.request import PathLike
from slurmgate.model.result import Result
from slurmgate.workspace.folders import RunFolder

_SLOW_LOGIN = 20.0  # a wrong address fails sooner than this
_OTHER_CONTROLLER = 10.0  # how long a `run` that was just cancelled gets to seal its own evidence

# Takes over if the key is a lane's. It is told whether to cancel, when time began, and the budget.
FinalizeLane = Callable[[ActiveRun, RunFolder, bool, float, float], Awaitable[None]]


async def finalize(
    context: Context,
    key: str,
    output: PathLike | None,
    cancel: bool,
    budget: float,
    signing_key: str | bytes | None,
    on_event: Notify,
    if_lane: FinalizeLane | None = None,
) -> Result:
    """Raises InfrastructureError unless all that was asked for is done and confirmed."""
    unusable = None
    try:
        active = rejoin(context, key, output, signing_key, on_event)
    except InputError as error:
        if not cancel:
            raise
        # A bad output folder or signing key must not keep the job alive.
        unusable = error
        active = rejoin(context, key, output, None, on_event, OutputFolder.scratch())
    async with active.recorder.sealing():
        active.recorder.announce()
        await take_steps(active, cancel, budget, if_lane)
    if unusable:
        raise InputError(f"The run has ended, but no evidence was stored. {unusable}")
    return active.recorder.result


async def take_steps(
    active: ActiveRun, cancel: bool, budget: float, if_lane: FinalizeLane | None = None
) -> None:
    """Each step has its share of the time. If one fails, the next is still taken."""
    recorder, began = active.recorder, trio.current_time()
    if recorder.record.state == records.KEY_IN_USE:
        raise recorder.give_up_key()

    # 1. Find the run, and cancel it if asked.
    run, foreign, confirmed = None, False, False
    strangers: Sequence[str] = ()
    with active.step(began + 0.6 * budget, "that the run ended" if cancel else "the run's state"):
        active.notify(Phase("connect"))
        try:
            run = await _find(active, cancel)
            foreign = _belongs_to_another_request(active, run)
            if cancel and not foreign and not _is_lane(run):
                run = await active.close_key_and_cancel(run)
                if not (run and run.record.plan):  # it may have been a lane, whose folder is lost
                    await cancel_by_name(active.key, active.backend)
        except WorkspaceGoneError:
            run = None  # as if it had gone a moment earlier, before it was found
        strangers = () if foreign or _is_lane(run) else await active.backend.strangers(active.key)
        confirmed = True
    if foreign:
        raise recorder.give_up_key()
    if run and if_lane and _is_lane(run):
        await if_lane(active, run, cancel, began, budget)
        return

    # 2. Take the output folder, unless it is sealed or another controller is writing to it.
    writing = await wait_and_take_output(recorder, cancel, began + 0.65 * budget)

    # 3. Collect and judge each attempt.
    if run and run.record.plan and (run.attempts or run.is_reused):
        with active.step(began + 0.85 * budget, "that the evidence is complete"):
            plan = trust.accept_stored_plan(run.record, recorder)
            active.adopt(run)
            if run.is_reused and (writing or not recorder.use_own_sealed_result()):
                await active.reuse_pass(plan)
            for number in run.attempts:
                await active.inspect(plan, number, since=began if confirmed else None)
                await active.collect(only_reports=not writing)
                active.judge()
        active.judge()  # also if the step was broken off
    elif confirmed:
        _judge_without_attempt(active, run, cancel)
    if not writing:
        recorder.use_own_sealed_result()

    # 4. Release the machine, if one was rented, and remove the tree.
    if cancel or recorder.result.complete:
        await active.release(began + budget, even_if_not_acquired=True)
    await active.tidy(began + budget)

    # 5. Report what was left undone.
    if strangers:
        raise InfrastructureError(
            f"{', '.join(strangers)} has this run's name but is not its own, and was left alone. "
            "If you started it, finalize with the API key or --remote-root that it was started "
            "with. If not, choose another run key."
        )
    if active.unconfirmed:
        raise active.unconfirmed[0]


async def wait_and_take_output(recorder: Recorder, cancel: bool, deadline: float) -> bool:
    patience = trio.current_time() + (_OTHER_CONTROLLER if cancel else 0)
    await recorder.wait_for_output(until=min(deadline, patience))
    return recorder.take_output(may_write=not recorder.is_sealed)


def _is_lane(run: RunFolder | None) -> bool:
    return run is not None and run.record.lane is not None


async def _find(active: ActiveRun, cancel: bool) -> RunFolder | None:
    """Find the run's folder. Neither a slow login nor a damaged folder may keep its job alive."""
    while True:
        began = trio.current_time()
        try:
            return await active.find()
        except InfrastructureError as error:
            if cancel and active.is_connected:
                await active.backend.stop(active.key, None)
                await cancel_by_name(active.key, active.backend)
            if not cancel or active.is_connected or trio.current_time() < began + _SLOW_LOGIN:
                raise
            active.notify(Notice(f"{error} Trying again.", warning=True))


def _belongs_to_another_request(active: ActiveRun, run: RunFolder | None) -> bool:
    """Whether the run is not that of the request whose output folder this is."""
    record, output = active.recorder.record, active.recorder.result.output
    theirs = run.record.digest if run else None
    differs = None not in (record.digest, theirs) and record.digest != theirs
    return differs and record.output == str(output)


def _judge_without_attempt(active: ActiveRun, run: RunFolder | None, cancel: bool) -> None:
    recorder, earlier = active.recorder, active.recorder.earlier
    if run and run.record.plan:
        trust.accept_stored_plan(run.record, recorder)
    if earlier and earlier.jobs:
        recorder.mark_ended()  # what was collected before is all that there will ever be
    stopped = run is not None and run.stopped is not None
    judged = verdict.without_attempt(active.key, earlier, run is not None, stopped, cancel)
    recorder.set_verdict(judged, complete=True)
