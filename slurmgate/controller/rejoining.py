"""resume and finalize: taking up a run from its key and what the cluster holds."""

from collections.abc import Sequence

import trio

from slurmgate.backends.attempt import Attempt
from slurmgate.controller import verdict
from slurmgate.controller.lifecycle import Lifecycle
from slurmgate.controller.session import Session
from slurmgate.model.errors import (
    InfrastructureError,
    InputError,
    KeyInUseError,
    WorkspaceGoneError,
)
from slurmgate.model.events import Notice, Phase
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.result import Outcome
from slurmgate.workspace.folders import RunFolder, new_record
from slurmgate.workspace.link import RemoteError

_FINALIZE = Stop(Cause.FINALIZE)
_OTHER_CONTROLLER = 10.0  # how long a `run` that was just cancelled gets to seal its own evidence


async def resume(
    lifecycle: Lifecycle, session: Session, timeout: float | None, digest: str | None = None
) -> None:
    """Follow a run that exists. With a digest, it must be that request's."""
    journal, key = lifecycle.journal, lifecycle.key
    journal.notify(Phase("connect"))
    lifecycle.seeks = lambda found: digest in (None, found.record.digest)
    async with lifecycle.interruptible():
        run = await lifecycle.find()
    if run is None:
        sealed = session.own_sealed_result()
        if sealed and digest in (None, sealed.request_sha256):
            journal.result = sealed
            return
        if digest:
            raise InputError(
                f"{session.folder.files.path} holds an earlier run with the key {key}. "
                "Choose another --output."
            )
        raise InputError(_no_such_run(key))
    if digest and run.record.digest not in (None, digest):
        raise KeyInUseError.of(key)
    if not run.attempts and not run.stopped:
        raise InfrastructureError(
            f"The run {key} has not been staged. If no controller is at it, "
            "repeat its `slurmgate run`."
        )
    if not session.take_output(may_write=digest is None and not session.folder.sealed):
        journal.notify(Notice("The output folder is sealed or in use, and is left as it is."))
    if not run.record.plan or not run.attempts:
        journal.conclude(
            verdict.stopped(run.stopped) or verdict.Verdict(Outcome.UNKNOWN, "It never began."),
            complete=True,
        )
        return
    plan = session.trust(run.record)
    lifecycle.adopt(run)

    async def follow() -> None:
        async with lifecycle.leased(run, None):
            for number in run.attempts:
                await lifecycle.attend(await lifecycle.turn_to(plan, run, number))
        await lifecycle.release()

    await lifecycle.guarded(follow, timeout or plan.controller_timeout)
    await lifecycle.tidy()


async def finalize(lifecycle: Lifecycle, session: Session, cancel: bool, budget: float) -> None:
    """Raises InfrastructureError unless all that was asked for is done and confirmed."""
    began = asked = trio.current_time()
    run, unconfirmed, foreign = None, True, False
    strangers: Sequence[str] = ()
    with lifecycle.step(
        began + 0.6 * budget, "that the run has ended" if cancel else "how the run stands"
    ):
        lifecycle.journal.notify(Phase("connect"))
        try:
            run = await _find(lifecycle, cancel)
            if run and session.launched_other_than(run.record):
                foreign = True
            elif cancel:
                run = await _cancel(lifecycle, run)
        except WorkspaceGoneError:
            run = None  # as if it had gone a moment earlier, before it was found
        strangers = await lifecycle.backend.strangers(lifecycle.key)
        unconfirmed = False
    if foreign:
        raise session.disowned()
    with trio.move_on_at(
        min(began + 0.65 * budget, trio.current_time() + _OTHER_CONTROLLER * cancel)
    ):
        while not session.folder.try_lock():
            await trio.sleep(0.05)
    writing = session.take_output(may_write=not session.folder.sealed)
    if run and run.record.plan and run.attempts:
        with lifecycle.step(began + 0.85 * budget, "that the evidence is complete"):
            await _collect(
                lifecycle, session, run, since=None if unconfirmed else asked, fetch=writing
            )
        if lifecycle.attendance:
            lifecycle.journal.conclude_attempt(lifecycle.attendance)
    elif not unconfirmed:
        _conclude_unsubmitted(lifecycle, session, run, cancel)
    if not writing and (sealed := session.own_sealed_result()):
        lifecycle.journal.result = sealed
    if cancel or lifecycle.journal.result.complete:
        await lifecycle.release(began + budget, always=True)
    await lifecycle.tidy(began + budget)
    if strangers:
        raise InfrastructureError(
            f"{', '.join(strangers)} has this run's name but is not its own, and was left alone. "
            "If you started it, finalize with the API key or --remote-root that it was started "
            "with. If not, choose another run key."
        )
    if lifecycle.troubles:
        raise lifecycle.troubles[0]


async def _find(lifecycle: Lifecycle, cancel: bool) -> RunFolder | None:
    """A run folder that cannot be read must not keep its job alive."""
    try:
        return await lifecycle.find()
    except InfrastructureError:
        if cancel and lifecycle.workspace:
            await lifecycle.backend.stop(lifecycle.key, None)
        raise


async def _cancel(lifecycle: Lifecycle, run: RunFolder | None) -> RunFolder | None:
    """The stop mark comes first, and a run that does not exist yet is created with it."""
    key, workspace, attempt = lifecycle.key, lifecycle.workspace, None
    lifecycle.journal.notify(Phase("stop"))
    if workspace:
        try:
            run = run or await workspace.create(key, new_record(None), _FINALIZE)
            await run.stop(_FINALIZE)
            run = await workspace.find(key)  # an attempt that appears later sees the mark
            if run and run.attempts and run.record.plan:
                attempt = Attempt(
                    run.record.plan, run.attempt(run.attempts[-1]), lifecycle.journal.notify
                )
                await attempt.folder.close(run.stopped or _FINALIZE)
        except RemoteError as error:
            lifecycle.journal.notify(Notice(f"{error} Cancelling all the same.", warning=True))
    await lifecycle.backend.stop(key, attempt)
    return run


async def _collect(
    lifecycle: Lifecycle, session: Session, run: RunFolder, since: float | None, fetch: bool
) -> None:
    plan = session.trust(run.record)
    lifecycle.adopt(run)
    for number in run.attempts:
        attendance = await lifecycle.turn_to(plan, run, number)
        try:
            if since is not None:
                await attendance.look_for_end(since)
            await (attendance.gather() if fetch else attendance.gathering.collect_reports())
        except WorkspaceGoneError as error:  # the run's own controller may have released it
            attendance.lose(str(error))
        lifecycle.journal.conclude_attempt(attendance)


def _conclude_unsubmitted(
    lifecycle: Lifecycle, session: Session, run: RunFolder | None, cancel: bool
) -> None:
    journal, earlier = lifecycle.journal, session.earlier
    if run and run.record.plan:
        session.trust(run.record)
    if earlier and earlier.jobs:
        # The cluster no longer has the run, so what was collected before is all that there is.
        journal.keeps_earlier = True
        session.mark_ended()
        journal.conclude(verdict.Verdict(Outcome.UNKNOWN, "The cluster no longer has the run."))
    elif earlier and earlier.outcome in (Outcome.REFUSED, Outcome.INFRASTRUCTURE):
        journal.conclude(verdict.Verdict(earlier.outcome, earlier.reason), complete=cancel)
    elif cancel or (run and run.stopped):
        closed = "Nothing was submitted, and now nothing can be." if run else "The run has no job."
        journal.conclude(verdict.Verdict(Outcome.CANCELLED, closed), complete=True)
    else:
        reason = "Nothing has been submitted." if run else _no_such_run(lifecycle.key)
        journal.conclude(verdict.Verdict(Outcome.UNKNOWN, reason))


def _no_such_run(key: str) -> str:
    return f"The cluster has no run {key}. `slurmgate list` shows those that it has."
