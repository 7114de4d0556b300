"""How often the scheduler and the shared disk are asked. Pure.

The job's own files tell of its start and its end, so the scheduler is needed only to explain a
wait, to confirm an end and to notice a lost node.
"""

from slurmgate.model import backoff
from slurmgate.model.observations import Snapshot


def first_look(snapshot: Snapshot, shards: int) -> float:
    """How long after news the scheduler is likely to have caught up with it."""
    if _is_ending(snapshot, shards):
        return 0.05
    return 0.5 if snapshot.notes and not snapshot.claimed else 0.0


def poll_interval(snapshot: Snapshot, shards: int, since_news: float) -> float:
    """The wait before the next query. It doubles from the last news, within the phase's bounds."""
    if _is_ending(snapshot, shards):
        least, most = 0.1, 30.0
    elif snapshot.claimed:
        least, most = 15.0, 150.0  # the scheduler forgets an ended job after 300 s
    else:
        least, most = 1.0, 60.0
    return min(max(since_news, least), most)


def retry_interval(failures: int) -> float:
    return backoff.pause(failures, 0.5, 15.0)


def watch_interval(age: float) -> float:
    """The first pause between looks at the attempt's folder. The agent lengthens later ones."""
    return min(max(age / 40, 0.02), 2.0)


def renewal_interval(lease: float) -> float:
    return min(lease / 4, 30.0)


def _is_ending(snapshot: Snapshot, shards: int) -> bool:
    records = snapshot.exits.values()
    return len(records) >= shards or any(record.cause != "exited" for record in records)
