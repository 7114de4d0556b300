"""Which of an attempt's jobs are missing from the queue, and which may yet appear in it. Pure."""

from collections.abc import Collection, Sequence

from attrs import evolve, field, frozen

from slurmgate.backends.slurm import ledger
from slurmgate.model.observations import Job, Snapshot, Stage

_LATE_JOB = 15.0  # how long after an unanswered sbatch a cancel keeps looking for its job
_LONGEST_CACHE = 75.0
_NOT_LISTED = "NOT_LISTED"
_CACHE_ADVICE = (
    "squeue does not list it. If the site's squeue answers from a cache, name the folder of the "
    "real one as bin_dir under [slurm]"
)


@frozen(kw_only=True)
class Accounted:
    """What accounting said about one job or array."""

    jobs: dict[str, Job] = field(factory=dict)  # by id
    exists: bool = True  # False at a site with no accounting
    outage: str = ""  # why it could not be asked


def reconcile(
    snapshot: Snapshot, shards: int, earlier: Sequence[Job], listed: Sequence[Job]
) -> tuple[list[Job], list[Job]]:
    """The jobs whose state is known, and those that existed and are now gone without one.

    `snapshot` and `earlier` must be from before the query, or a new job would look gone.
    """
    ended = (job for job in (*snapshot.ended_jobs, *earlier) if job.stage.ended)
    settled = (job for job in ended if job.stage is not Stage.UNACCOUNTED)
    known = {job.id: job for job in (*settled, *listed)}
    seen = {job.token for job in (*known.values(), *earlier)} | {snapshot.winner}
    found = {job.submission for job in known.values() if job.stage is not Stage.FORGOTTEN}

    def is_gone(job: Job) -> bool:
        # An array that was cancelled in the queue is listed as one job, with no tasks.
        as_whole = any(job.token == row.id or job.id == row.token for row in listed)
        # The id that sbatch printed is a hint, and yields to the job that bears the call's comment.
        misprinted = job.token not in seen and job.submission in found
        return not as_whole and not misprinted

    expected = {job.id: job for job in (*_named(snapshot, shards), *earlier)}
    return list(known.values()), [j for j in expected.values() if j.id not in known and is_gone(j)]


def last_word(gone: Job, snapshot: Snapshot, accounted: Accounted, alive: bool) -> Job:
    """The state of a job that squeue does not list. `alive` is whether it shows signs of life.

    If the job ran the workload, and accounting is down or behind, its end is still to be learnt.
    After an outage, accounting is also behind while it has no row at all.
    """
    row = accounted.jobs.get(gone.id)
    if row and row.stage.ended:
        return evolve(row, submission=gone.submission, restarts=gone.restarts)
    vanished = gone.vanished or gone.stage is Stage.RUNNING
    dropped = evolve(gone, state="FORGOTTEN", reason="", explanation="", vanished=vanished)
    if (alive and gone.shard not in snapshot.exits) or _may_be_cached_out(gone, snapshot):
        return evolve(dropped, stage=Stage.UNSURE, state=_NOT_LISTED, explanation=_CACHE_ADVICE)
    behind = accounted.outage or row or gone.stage is Stage.UNACCOUNTED
    if gone.token == snapshot.winner and accounted.exists and behind:
        why = accounted.outage or "accounting has not recorded its end yet"
        return evolve(dropped, stage=Stage.UNACCOUNTED, reason=why)
    return evolve(dropped, stage=Stage.FORGOTTEN)


def _may_be_cached_out(job: Job, snapshot: Snapshot) -> bool:
    """Whether the job is so new that a squeue with a cache may not have shown it yet."""
    if job.state not in ("", _NOT_LISTED) or job.vanished or snapshot.stop or snapshot.closed:
        return False
    record = snapshot.exits.get(job.shard) if job.token == snapshot.winner else None
    if record and record.confirmed:
        return False  # the node's squeue knew it, so the cache has had it
    calls = (call for call in ledger.read(snapshot) if call.number == job.submission)
    return any(0 <= call.age < _LONGEST_CACHE for call in calls)


def reported_ids(snapshot: Snapshot) -> list[str]:
    """The ids that sbatch printed, and that of the job that holds the claim."""
    return sorted({job.token for job in _named(snapshot, 1)})


def may_yet_appear(snapshot: Snapshot, seen: Collection[int | None]) -> bool:
    """Whether an unanswered sbatch may still make a job. It could not run, but would queue."""
    unanswered = (made for made in ledger.read(snapshot) if made.answer in (None, ledger.UNCLEAR))
    return any(made.number not in seen and 0 <= made.age < _LATE_JOB for made in unanswered)


def _named(snapshot: Snapshot, shards: int) -> list[Job]:
    """The jobs that sbatch reported, and the one that holds the claim."""
    submissions = {made.job_id: made.number for made in ledger.read(snapshot) if made.job_id}
    if snapshot.winner and snapshot.winner.isdecimal():
        submissions.setdefault(snapshot.winner, 0)
    return [
        Job(
            id=f"{token}_{shard}" if shards > 1 else token,
            token=token,
            shard=shard,
            stage=Stage.UNSURE,
            state="",
            submission=number,
        )
        for token, number in submissions.items()
        for shard in range(shards)
    ]
