"""`resume`: follow a run that exists on the cluster, from its key alone."""

import math
import os
from pathlib import Path
from typing import Protocol

import trio
from attrs import evolve

from slurmgate.backends.attempt import StartOptions
from slurmgate.controller import records, trust, verdict
from slurmgate.controller.active_run import ActiveRun, State
from slurmgate.controller.context import Context
from slurmgate.controller.recorder import Recorder
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InfrastructureError, InputError, KeyInUseError
from slurmgate.model.events import Notice, Notify, Phase
from slurmgate.model.plan import Plan
from slurmgate.model.request import PathLike
from slurmgate.model.result import Result
from slurmgate.model.units import duration_text
from slurmgate.workspace.folders import RunFolder


class FollowLane(Protocol):
    """Takes over if the key turns out to be a lane's."""

    async def __call__(
        self,
        active: ActiveRun,
        folder: RunFolder,
        timeout: float | None,
        leave_at: float | None,
        may_write: bool,
    ) -> None: ...


async def resume(
    context: Context,
    key: str,
    output: PathLike | None,
    timeout: float | None,
    signing_key: str | bytes | None,
    on_event: Notify,
    task_status: trio.TaskStatus[Recorder] = trio.TASK_STATUS_IGNORED,
    wait: float | None = None,
    if_lane: FollowLane | None = None,
) -> Result:
    active = rejoin(context, key, output, signing_key, on_event)
    async with active.recorder.sealing():
        task_status.started(active.recorder)
        active.recorder.announce()
        await follow_existing(active, timeout, wait=wait, if_lane=if_lane)
    return active.recorder.result_unless_refused()


async def follow_existing(
    active: ActiveRun,
    timeout: float | None,
    digest: str | None = None,
    wait: float | None = None,
    if_lane: FollowLane | None = None,
    retries: bool = True,
) -> None:
    """Follow the run to its end. With a digest, it must be the run of that request.

    With `wait`, leave it going after that many seconds, on a signal, and on an error. Also make
    a retry that is due, unless `retries` is off because the caller can make it with more at hand.
    """
    recorder, key = active.recorder, active.key
    options = StartOptions(leave_at=math.inf if wait is None else trio.current_time() + wait)
    if wait is not None:
        active.never_cancel()

    # 1. Find the run. Without `wait`, a signal from here on cancels it.
    active.notify(Phase("connect"))
    active.expect_existing(digest)
    async with active.cancelling_on_signal():
        run = await active.find()
    if run is None:
        _fall_back_on_sealed_result(recorder, digest)
        return
    if digest and run.record.digest not in (None, digest):
        raise KeyInUseError.of(key)
    if run.record.lane and if_lane:
        leave_at = None if wait is None else options.leave_at
        await if_lane(active, run, timeout, leave_at, may_write=digest is None)
        return
    if not run.attempts and not run.stopped and not run.is_reused:
        raise InfrastructureError(
            f"The run {key} has not been staged yet. If its controller has died, "
            "repeat its `slurmgate run`."
        )

    # 2. Take the output folder, unless its evidence must stand.
    if not (writing := recorder.take_output(may_write=digest is None and not recorder.is_sealed)):
        active.notify(Notice("The output folder is sealed or in use, and is left as it is."))
    if not run.record.plan or not (run.attempts or run.is_reused):
        recorder.set_verdict(verdict.never_began(run.stopped), complete=True)
        return

    # 3. Check the stored plan, which the workload could have edited.
    plan = trust.accept_stored_plan(run.record, recorder)
    active.adopt(run)
    if run.is_reused:
        if not (recorder.is_sealed and recorder.use_own_sealed_result(digest)):
            await active.reuse_pass(plan)
        return

    # 4. Monitor, collect and judge each attempt in order, and release the machine, as `run` does.
    async with active.cancelling_on_exit(timeout or plan.controller_timeout):
        async with active.renewing_lease(None):
            numbers = list(run.attempts)
            while numbers:
                number = numbers.pop(0)
                await active.monitor(plan, number, options)
                if active.state is State.ENDED:
                    await active.collect()
                active.judge()
                if active.state is State.DETACHED:
                    warn_of_lease(active, plan.lease)
                    return
                # 5. With `wait`, make the retry that is due.
                may_retry = wait is not None and writing and not numbers and active.may_retry()
                failed = active.failed_nodes if plan.avoid_failed_nodes else []
                options = evolve(options, avoided_nodes=(*options.avoided_nodes, *failed))
                if retries and may_retry and await _stage_retry(active, plan, number + 1):
                    numbers.append(number + 1)
        await active.release()
    await active.tidy()


async def _stage_retry(active: ActiveRun, plan: Plan, number: int) -> bool:
    reason = active.recorder.result.reason
    if staged := await active.stage_retry(plan, number):
        message = f"{reason} Trying again: attempt {number} of {plan.retries + 1}."
    else:
        message = "A retry is left, which needs the source or secrets. Repeat the `slurmgate run`."
    active.notify(Notice(message, warning=True))
    return staged


def warn_of_lease(active: ActiveRun, lease: float | None) -> None:
    if lease:
        ends = f"The run was not detached, so it ends after {duration_text(lease)} unattended."
        active.notify(Notice(ends, warning=True))


def rejoin(
    context: Context,
    key: str,
    output: PathLike | None,
    signing_key: str | bytes | None,
    on_event: Notify,
    folder: OutputFolder | None = None,
) -> ActiveRun:
    """Take up a run by its key, with the settings that this machine recorded for it, if any.

    `folder` stands in for an output folder that cannot be used.
    """
    cluster, record = context.recall(key, output)
    backend = context.backend(cluster)
    elsewhere = record and output is not None and record.output != os.path.abspath(output)
    if record is None or (elsewhere and record.state == records.KEY_IN_USE):
        record = context.new_record(key, cluster, ".", output, None)
    path = Path(record.output if output is None else os.path.abspath(output))
    signer = trust.parse_signing_key(signing_key)
    recorder = Recorder(context.records, record, cluster.backend, path, on_event, signer, folder)
    return ActiveRun(key, backend, recorder)


def _fall_back_on_sealed_result(recorder: Recorder, digest: str | None) -> None:
    """The cluster no longer has the run, so only evidence that this machine sealed can answer."""
    key, output = recorder.result.run_key, recorder.result.output
    if recorder.use_own_sealed_result(digest):
        return
    if digest:
        raise InputError(
            f"{output} holds an earlier run with the key {key}. Choose another --output."
        )
    raise InputError(verdict.no_such_run(key).reason)
