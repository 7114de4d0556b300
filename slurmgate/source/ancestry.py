"""Prove that one commit descends from another, by a chain of re-hashed commits.

git's own answer rests on grafts, commit-graph files and objects that it does not check.
"""

import enum
import heapq
from collections.abc import Callable

from slurmgate.model.errors import RefusedError
from slurmgate.source.objects import Commit

MAX_COMMITS = 2_000_000


class Ancestry(enum.Enum):
    PROVED = enum.auto()
    DISPROVED = enum.auto()
    # The search ran into a commit that the repository does not have.
    UNKNOWN = enum.auto()


def trace(read: Callable[[str], Commit | None], tip: str, wanted: str) -> Ancestry:
    """Search from `tip` for `wanted`.

    The ancestors of `wanted` cannot lead to it, so they are walked too, newest first, and the
    search ends where the two histories meet. Dates only order the work: a wrong one costs time.
    """
    if tip == wanted:
        return Ancestry.PROVED
    queue: list[tuple[int, int, str, list[str]]] = []
    seen: set[str] = set()
    leads: set[str] = set()  # Reached from the tip, and yet to be followed or ruled out.
    ruled_out = {wanted}

    def enqueue(oid: str) -> None:
        seen.add(oid)
        if len(seen) > MAX_COMMITS:
            raise RefusedError(
                f"Gave up looking for {wanted} after {MAX_COMMITS:,} commits. Run a newer commit."
            )
        if commit := read(oid):
            heapq.heappush(queue, (-commit.time, len(seen), oid, commit.parents))

    leads.add(tip)
    enqueue(wanted)
    enqueue(tip)
    while leads and queue:
        _, _, oid, parents = heapq.heappop(queue)
        if oid in ruled_out:
            ruled_out.update(parents)
            leads.difference_update(parents)
        elif wanted in parents:
            return Ancestry.PROVED
        else:
            leads.remove(oid)
            leads.update(parent for parent in parents if parent not in seen)
        for parent in parents:
            if parent not in seen:
                enqueue(parent)
    return Ancestry.UNKNOWN if leads else Ancestry.DISPROVED
