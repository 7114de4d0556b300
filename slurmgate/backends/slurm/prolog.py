"""Tells a job whose node failed its prolog from one that a person cancelled.

Slurm normally requeues such a job. Ours has --no-requeue, so Slurm cancels it instead. The only
trace is the node, which is drained with a reason that names the prolog.
"""

from attrs import evolve

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import UnansweredError
from slurmgate.backends.slurm import sbatch
from slurmgate.backends.slurm.programs import NotInstalledError, Programs
from slurmgate.model.observations import Job, Stage
from slurmgate.model.text import printable

_EXPLANATION = "The site's prolog failed there, and Slurm has drained the node."


async def account_for(programs: Programs, attempt: Attempt, job: Job) -> Job:
    if job.stage is not Stage.CANCELLED or not job.nodes:
        return job
    snapshot, lost = attempt.snapshot, evolve(job, stage=Stage.LOST, explanation=_EXPLANATION)
    for seen in (*snapshot.ended_jobs, *attempt.jobs):
        if seen.id == job.id and seen.stage.ended:  # the node's state may have changed since
            return lost if seen.stage is Stage.LOST else job
    lost_the_claim = snapshot.claimed and job.token != snapshot.winner
    if snapshot.stop or lost_the_claim or job.shard in snapshot.starts:
        return job
    try:
        reasons = await programs.run("sinfo", "--all", f"--nodes={job.nodes}", "--format=%E")
    except NotInstalledError:
        return job
    if reasons.status is None or (reasons.status and sbatch.is_passing(reasons.words)):
        raise UnansweredError(printable(f"sinfo failed: {reasons.words}", 300))
    return lost if "prolog" in reasons.stdout.lower() else job
