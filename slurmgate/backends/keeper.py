"""Starts, observes and stops a job on a machine that has no scheduler.

The agent's keeper process stands in for one: it starts the job and records how it exited.
"""

from collections.abc import Mapping, Sequence

import trio
from attrs import frozen

from slurmgate.agent import layout
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import CannotStartError
from slurmgate.model import backoff
from slurmgate.model.observations import Job, Stage
from slurmgate.workspace.folders import AttemptFolder

_KILL_AFTER = 15.0  # long after the supervisor has sent its own TERM and KILL
_POLL_EVERY = 2.0
_LOST = "Its supervisor was killed, or the machine was restarted."


@frozen
class _Probe:
    spawned: bool
    alive: bool
    status: str | None


async def start(attempt: Attempt, job_id: str, variables: Mapping[str, str] | None = None) -> None:
    """Spawn the job and wait for its claim, unless the attempt is already claimed or stopped."""
    if not attempt.snapshot.claimed and not attempt.snapshot.stop:
        await spawn(attempt, job_id, variables or {})
        await until_claimed(attempt)


async def spawn(
    attempt: Attempt, job_id: str, variables: Mapping[str, str], ticket: str | None = None
) -> bool:
    """Start the job. Return False, with nothing started, if the ticket's GPU locks were lost."""
    folder = attempt.folder
    arguments = (folder.path, folder.run.record.nonce, job_id, variables, ticket)
    spawned: bool = await folder.agent.ask(bool, "spawn_job", *arguments)
    return spawned


async def was_spawned(attempt: Attempt) -> bool:
    return (await _probe(attempt.folder)).spawned


async def until_claimed(attempt: Attempt) -> None:
    await attempt.look()
    while not attempt.snapshot.claimed:
        if attempt.jobs_are_fresh and any(job.stage.ended for job in attempt.jobs):
            detail = "The job ended before its workload began. job.log may say why."
            raise CannotStartError.because(detail)
        await attempt.changed()


async def until_ended(attempt: Attempt) -> None:
    """Poll until the job has ended. A job killed with its keeper writes no file to watch for."""
    attempt.rest()
    while True:
        await trio.sleep(_POLL_EVERY)
        if not (await _probe(attempt.folder)).alive:
            attempt.expect_news()
            return


async def observe(
    attempt: Attempt, job_id: str, partition: str | None = None, node: str | None = None
) -> Sequence[Job]:
    """Return the attempt's job, or an empty list if it has not been spawned."""
    probe = await _probe(attempt.folder)
    if not probe.spawned:
        return []
    if not probe.alive and not attempt.snapshot.exits:
        await attempt.look()  # the record may have come since the last look
    if probe.alive:
        stage = Stage.RUNNING
    elif probe.status is None and attempt.snapshot.exits:
        stage = Stage.FORGOTTEN  # the keeper died, but the supervisor finished the job
    elif probe.status is None or probe.status.startswith("-"):
        stage = Stage.CANCELLED if attempt.snapshot.stop else Stage.LOST
    elif probe.status == "0":
        stage = Stage.COMPLETED
    else:
        stage = _STAGE_BY_CAUSE.get(_cause(attempt), Stage.CANCELLED)
    job = Job(
        id=job_id,
        token=job_id,
        stage=stage,
        state=stage.name,
        partition=partition,
        nodes=node,
        explanation=_LOST if stage is Stage.LOST else "",
    )
    return [job]


async def stop(attempt: Attempt) -> None:
    await stop_in(attempt.folder)


async def stop_in(folder: AttemptFolder) -> None:
    began, pauses = trio.current_time(), backoff.pauses(0.03, 1.0, 1.5)
    arguments = (folder.path, folder.run.record.nonce)
    await folder.agent.do("signal_job", *arguments, False)
    while (await _probe(folder)).alive:
        if trio.current_time() > began + _KILL_AFTER:
            await folder.agent.do("signal_job", *arguments, True)
        await trio.sleep(next(pauses))


async def end_orphans(folder: AttemptFolder) -> None:
    """Kill the workload if both its keeper and its supervisor are gone. A probe does that."""
    await _probe(folder)


def scheduler_log(attempt: Attempt) -> Sequence[str]:
    return [f"{attempt.folder.path}/{layout.KEEPER_OUTPUT}"]


_STAGE_BY_CAUSE = {
    **dict.fromkeys(("", "exited", "signal", "node_error", "refused"), Stage.FAILED),
    "time_limit": Stage.TIMED_OUT,
}


def _cause(attempt: Attempt) -> str:
    record, stop = attempt.snapshot.exits.get(0), attempt.snapshot.stop
    if stop and (record is None or record.cause == "signal"):
        return stop.cause
    return record.cause if record else ""


async def _probe(folder: AttemptFolder) -> _Probe:
    return await folder.agent.ask(_Probe, "probe_job", folder.path, folder.run.record.nonce)
