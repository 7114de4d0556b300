"""A job on its node: the real claim, lease and record, around a workload that only takes time."""

import math
from pathlib import Path

import trio
from attrs import define, field

from slurmgate.agent import files, layout
from slurmgate.agent.job.attempt import NOT_CHOSEN, JobAttempt
from tests.simulation.scheduler import Task

LOOK_EVERY = 5

_INTERRUPTED = 143


@define
class Workload:
    """One start of the user's command, as it really went."""

    task: Task
    attempt: int
    shard: int
    began: float
    ended: float = math.inf
    code: int | None = None  # None unless it ran to its own end
    inputs: dict[str, list[str]] = field(factory=dict)  # by need, the jobs that made its files


async def supervise(world, task):
    """Follows agent/job/supervisor.py step by step, and returns the job's exit status."""
    folder, nonce = task.arguments
    attempt = JobAttempt(folder, task.index or 0)
    refusal = attempt.admit(nonce, str(task.job), task.restarts)
    world.disk_changed()
    if refusal:
        return NOT_CHOSEN
    workload = Workload(task, attempt.spec.attempt, attempt.shard, trio.current_time())
    world.workloads.append(workload)
    files.store(layout.log(folder, attempt.shard, 0), b"working\n")
    if world.needs:
        _pass_files_on(attempt, workload)
    cause, confirmed = "signal", None
    with task.scope:
        interruption = await _work(attempt, workload)
        workload.ended = trio.current_time()
        if not interruption:
            confirmed = await _confirm(world.scheduler, task)
        cause = interruption or ("signal" if confirmed is False else "exited")
    workload.ended = min(workload.ended, trio.current_time())
    if cause == "exited":
        attempt.record({"cause": cause, "code": workload.code, "confirmed": bool(confirmed)})
        if workload.code and attempt.spec.fail_fast:
            attempt.stop("fail_fast")
        task.ending = task.ending or task.fate.last_word
    elif task.ending != "NODE_FAIL":
        attempt.record({"cause": cause})
        if cause == "lease":
            attempt.stop(cause)
    world.disk_changed()
    return workload.code if cause == "exited" else _INTERRUPTED


def _pass_files_on(attempt, workload):
    for need in Path(attempt.folder, layout.INPUTS).glob("*"):
        workload.inputs[need.name] = sorted(path.read_text() for path in need.rglob("made"))
    Path(attempt.work).mkdir(exist_ok=True)
    Path(attempt.work, "made").write_text(workload.task.id)


async def _work(attempt, workload):
    """What interrupted it, if anything."""
    fate = workload.task.fate
    end = workload.began + fate.runs
    while trio.current_time() < end:
        await trio.sleep_until(min(end, trio.current_time() + LOOK_EVERY))
        if cause := attempt.stop_cause() or ("lease" if attempt.lease_lapsed() else None):
            return cause
    workload.code = fate.codes[workload.shard % len(fate.codes)]
    return None


async def _confirm(scheduler, task):
    for pause in (0, 0.5, 2, 5):
        await trio.sleep(pause)
        if (answer := await scheduler.confirm(task)) is not None:
            return answer
    return None
