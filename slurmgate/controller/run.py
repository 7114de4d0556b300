"""`run`: take one commit from the gate to sealed evidence.

The steps are numbered. `ActiveRun` carries them out on the cluster, `Recorder` writes down what
they found, and `verdict` decides the outcome. A signal reaches this code as a trio cancellation.
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from slurmgate.backends.attempt import StartOptions
from slurmgate.config.prepare import DEFAULT_LEASE, Prepared
from slurmgate.controller import trust, verdict
from slurmgate.controller.active_run import ActiveRun, State
from slurmgate.controller.context import Context
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.resume import follow_existing
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.events import Notice, Notify
from slurmgate.model.plan import Plan
from slurmgate.model.request import Request
from slurmgate.model.result import Result
from slurmgate.workspace.staging import Stager

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey


async def run(
    context: Context,
    request: Request,
    key: str,
    on_event: Notify,
    task_status: trio.TaskStatus[Recorder] = trio.TASK_STATUS_IGNORED,
) -> Result:
    """Run a request to its end. `task_status` is told once the request has been accepted."""
    signing_key = trust.parse_signing_key(request.signing_key)
    new_recorder = functools.partial(_new_recorder, context, request, key, on_event, signing_key)

    # 1. Admit the commit and check the request. Only a forge may be asked, and no cluster.
    prepared = None
    try:
        prepared = await context.admit(request, key)
        backend = context.backend(prepared.cluster)
    except (RefusedError, InfrastructureError):
        recorder = new_recorder(prepared.cluster if prepared else context.cluster, prepared)
        async with recorder.sealing():  # so that a refusal leaves evidence too
            recorder.save_launch()
            recorder.take_output(may_write=not recorder.holds_earlier_run)
            raise
    plan = prepared.plan
    launch = backend.launch(plan)  # refuses the options that this back end cannot honour

    # 2. Record the run on this machine, so that `finalize` can find it whatever happens next.
    recorder = new_recorder(prepared.cluster, prepared)
    async with recorder.sealing():
        recorder.save_launch()
        task_status.started(recorder)
        active = ActiveRun(key, backend, recorder)
        if context.leaves_runs_going:  # for `sync`, whose next pass goes on with it
            active.never_cancel()
        if await _earlier_evidence_must_stand(active, plan):
            recorder.announce()
            await follow_existing(active, plan.controller_timeout, plan.digest)
        else:
            _begin_evidence(active, prepared)
            # 3 to 8. On a signal, an error or the timeout, leaving this block cancels the job.
            async with active.cancelling_on_exit(plan.controller_timeout):
                signature = signing_key.vouch_for(plan.full_digest) if signing_key else None
                read_tree = functools.partial(context.read_tree, prepared)
                stager = Stager(plan, launch, prepared.secrets, read_tree, active.notify)
                await run_attempts(active, plan, stager, signature, request.detach)
            await active.tidy()
        # 9. Seal. Leaving this block writes result.json, and seals it if the evidence is complete.
    return recorder.result_unless_refused()


async def run_attempts(
    active: ActiveRun, plan: Plan, stager: Stager, signature: str | None, detach: bool
) -> None:
    """Make attempts until one ends in something other than a fault of the infrastructure."""
    if not active.backend.keeps_workspace:
        await (await stager.tree()).verify()  # rent nothing for a commit that staging would refuse
    number, options, judged = 1, StartOptions(), _attempts_judged(active.recorder)
    if not active.may_cancel:  # nor does it wait for a scheduler that takes no job for now
        options = evolve(options, leave_at=trio.current_time())
    while True:
        # 3. Acquire a machine if the back end rents one, and create the run's folder or join it.
        waited = await active.acquire(plan, number, stager, signature)
        if waited is None:
            return  # the queue timeout passed, or `finalize` had closed the key
        if await active.reuse_pass(plan):
            return  # the same files and suite have passed already, so 4 to 8 are left out
        # A detached job needs no lease, but `status` tells by it that staging goes on.
        async with active.renewing_lease(plan.lease or DEFAULT_LEASE):
            # 4. Stage the tree, unless an earlier controller has staged one or more attempts.
            if not (numbers := active.staged_attempts(since=number)):
                numbers, judged = [await active.stage(stager, number)], min(judged, number - 1)
            for number in numbers:
                # 5. Submit the job, and monitor it until it ends or is left to `resume`.
                detaching = detach and number == numbers[-1] and number > judged
                options = evolve(options, detach=detaching, stager=stager, waited=waited)
                await active.monitor(plan, number, options)
                # 6. Collect the log, the artifacts and the test reports.
                if active.state is State.ENDED:
                    await active.collect()
                # 7. Judge.
                active.judge()
        if active.state is State.DETACHED:
            return
        # 8. Release the machine, if one was rented.
        await active.release()
        if (detach and number > judged) or not active.may_retry():
            return
        number += 1
        reason, most = active.recorder.result.reason, plan.retries + 1
        active.notify(Notice(f"{reason} Trying again: attempt {number} of {most}.", warning=True))
        if plan.avoid_failed_nodes:
            options = evolve(options, avoided_nodes=(*options.avoided_nodes, *active.failed_nodes))
        await trio.sleep(min(number - 1, 5))


def _attempts_judged(recorder: Recorder) -> int:
    """How many attempts an earlier command saw to their end. `detach` goes on from there."""
    earlier = recorder.earlier
    return len(earlier.earlier_attempts) + 1 if earlier and earlier.complete and earlier.jobs else 0


async def _earlier_evidence_must_stand(active: ActiveRun, plan: Plan) -> bool:
    """Whether the output folder holds a run that this command may look at, but not write over.

    Sealed evidence stands, unless it is that of a `resume` or `finalize` that could not retry.
    """
    recorder, earlier = active.recorder, active.recorder.earlier
    if earlier is None or not recorder.holds_earlier_run:
        return False
    if earlier.request_sha256 != plan.digest:
        return True
    if not recorder.is_sealed:
        return False
    if not verdict.allows_retry(plan, len(earlier.earlier_attempts) + 1, earlier.outcome):
        return True
    found = await active.find()
    return found is None or found.record.digest != plan.digest or found.stopped is not None


def _begin_evidence(active: ActiveRun, prepared: Prepared) -> None:
    recorder = active.recorder
    if recorder.holds_earlier_run:
        active.expect_existing(prepared.plan.digest)
    if not recorder.take_output():
        active.notify(Notice("Another controller is writing this run's evidence."))
    recorder.announce()
    for warning in prepared.warnings:
        active.notify(Notice(warning, warning=True))


def _new_recorder(
    context: Context,
    request: Request,
    key: str,
    on_event: Notify,
    signing_key: "SigningKey | None",
    cluster: Cluster,
    prepared: Prepared | None,
) -> Recorder:
    digest = prepared.plan.digest if prepared else None
    record = context.record_of_run(key, cluster, request, digest)
    output = Path(record.output)
    record = evolve(record, provenance=prepared.plan.provenance if prepared else None)
    recorder = Recorder(context.records, record, cluster.backend, output, on_event, signing_key)
    if prepared:
        recorder.set_plan(prepared.plan, prepared.plan.provenance, prepared.secrets.values())
    return recorder
