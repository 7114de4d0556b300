"""What jobs used: time in the queue, time on the nodes, and GPUs. The figures decide no outcome."""

from collections.abc import Sequence

from attrs import evolve

from slurmgate.model.observations import Snapshot
from slurmgate.model.plan import Resources
from slurmgate.model.result import JobSummary

_LATEST_TIME = 1 << 36
_MOST_GPUS = 1_000_000


def with_usage(job: JobSummary, snapshot: Snapshot, shard: int, asked: Resources) -> JobSummary:
    """Add what the job that ran this shard wrote down. A figure that makes no sense is left out."""
    record = snapshot.exits.get(shard)
    started = _time(record.started_at if record else 0) or _time(snapshot.began_at.get(shard, 0))
    if started is None:
        return job
    ended = _time(record.ended_at if record else 0)
    gpus = record.gpus if record else None
    if gpus is None or not 0 <= gpus <= _MOST_GPUS:
        gpus = asked.gpus.count * (asked.nodes or 1) if asked.gpus else 0
    return evolve(
        job,
        queued_at=_time(snapshot.staged_at),
        started_at=started,
        ended_at=ended if ended and ended >= started else None,
        gpus=gpus,
    )


def queue_seconds(job: JobSummary) -> float | None:
    if job.queued_at is None or job.started_at is None:
        return None
    return max(job.started_at - job.queued_at, 0)  # by two machines' clocks


def run_seconds(job: JobSummary) -> float | None:
    return None if job.started_at is None or job.ended_at is None else job.ended_at - job.started_at


def gpu_hours(jobs: Sequence[JobSummary]) -> float | None:
    """Add up the jobs whose times are known. None if there is no such job."""
    used = [(job.gpus or 0) * took for job in jobs if (took := run_seconds(job)) is not None]
    return round(sum(used) / 3600, 6) if used else None


def _time(seconds: float) -> float | None:
    return round(seconds, 3) if 0 < seconds < _LATEST_TIME else None
