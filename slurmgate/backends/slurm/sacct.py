"""Asks accounting, where there is any, how a job ended that squeue no longer lists."""

import math
import re

from attrs import evolve

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.slurm import states
from slurmgate.backends.slurm.programs import NotInstalledError, Programs
from slurmgate.backends.slurm.squeue import SEPARATOR
from slurmgate.backends.slurm.tracking import Accounted
from slurmgate.model.observations import Job, Stage
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import RemoteError

FIELDS = ("JobID", "UID", "JobName", "Submit", "State", "Partition", "NodeList", "WorkDir")

_CLOCK_SKEW = 120
_DISABLED = "accounting storage is disabled"
_CANCELLED_BY_NOBODY = "Slurm itself ended it, as it does when slurmctld has lost its state."
_JOB_ID = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,10}))?")


async def look_up(programs: Programs, attempt: Attempt, token: str, uid: int) -> Accounted:
    """Ask sacct about one job or array. A failed or cut-short answer counts as an outage."""
    snapshot = attempt.snapshot
    minutes = math.ceil((snapshot.now - snapshot.staged_at + _CLOCK_SKEW) / 60)
    argv = (  # with a header, to end the line of a site's banner
        *("sacct", "--allocations", "--duplicates", "--parsable2", f"--delimiter={SEPARATOR}"),
        *(f"--jobs={token}", f"--starttime=now-{minutes}minutes", f"--format={','.join(FIELDS)}"),
    )
    try:
        answer = await programs.run(*argv, SLURM_TIME_FORMAT="%s")
    except NotInstalledError:
        return Accounted(exists=False)
    except RemoteError as error:
        return Accounted(outage=str(error).rstrip("."))
    if _DISABLED in answer.stderr + answer.stdout:
        return Accounted(exists=False)
    if answer.status != 0 or not answer.complete or "sacct: error" in answer.stderr:
        return Accounted(outage=printable(f"sacct failed: {answer.words}", 300))
    name, earliest = attempt.plan.run_key, snapshot.staged_at - _CLOCK_SKEW
    jobs = parse(answer.stdout, uid=uid, name=name, folder=attempt.folder.path, earliest=earliest)
    return Accounted(jobs={job.id: job for job in jobs if job.token == token})


def parse(output: str, *, uid: int, name: str, folder: str, earliest: float) -> list[Job]:
    """The rows of this attempt. Job ids are reused, so uid, name, folder and time must match."""
    jobs = []
    for line in output.split("\n"):
        cells = line.split(SEPARATOR, len(FIELDS) - 1)
        if len(cells) != len(FIELDS) or not (job := _JOB_ID.fullmatch(cells[0])):
            continue
        _, owner, job_named, submitted, words, partition, nodes, work_dir = cells
        state = words.partition(" ")[0]  # CANCELLED by 123
        recent = re.fullmatch(r"[0-9]{1,12}", submitted) and int(submitted) >= earliest
        if (owner, work_dir) != (str(uid), folder) or name not in job_named or not recent:
            continue
        found = Job(
            id=job[0],
            token=job[1],
            shard=int(job[2] or 0),
            stage=states.stage(state),
            state=state,
            partition=partition[:200],
            nodes=None if nodes.startswith("None") else nodes[:1000],
        )
        if words == "CANCELLED":
            found = evolve(found, stage=Stage.LOST, explanation=_CANCELLED_BY_NOBODY)
        jobs.append(found)
    return jobs
