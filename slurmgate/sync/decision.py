"""What a pass starts, cancels, posts and forgets. Nothing here asks anyone or reads a clock.

- A target starts only if the journal has no entry for it, and its entry stays while it is wanted.
- A run is cancelled only on the forge's word about its own pull request.
- The statuses follow from the entries alone, so any pass can finish what another began to post.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from attrs import evolve

from slurmgate.model.result import Outcome, Result, SuiteResult
from slurmgate.model.text import printable
from slurmgate.sync.values import (
    ERROR,
    FAILURE,
    PENDING,
    SUCCESS,
    Entry,
    SuiteState,
    Target,
    Wishes,
)

KEEP = 7 * 86400.0
LAST_CHANCE = 3600.0  # so that one bad look after a long pause ends nothing
MAX_FAILURES = 30
_MAX_TEXT = 400
_STATES = {Outcome.PASSED: SUCCESS, Outcome.FAILED: FAILURE}  # any other end is an error


def due(wishes: Wishes, entries: Collection[Entry]) -> list[Target]:
    """The targets that have yet to run: branches first, and then the oldest approval."""
    known = {entry.target for entry in entries}
    fresh = (
        target
        for target in dict.fromkeys(wishes.targets)
        if target not in known and not any(_supersedes(other, target) for other in known)
    )
    return sorted(fresh, key=lambda target: (target.pull_request is not None, target.comment))


def free_places(entries: Iterable[Entry], max_active: int) -> int:
    """A run holds its place until it is known to have no job."""
    return max(max_active - sum(not entry.ended for entry in entries), 0)


def why_cancel(entry: Entry, wishes: Wishes) -> str | None:
    target = entry.target
    if entry.ended or target.pull_request is None or target.pull_request not in wishes.heads:
        return None
    if (head := wishes.heads[target.pull_request]) is None:
        return "Cancelled, since the pull request was closed."
    if head != target.sha:
        return "Cancelled, since the pull request has a new head."
    if any(_supersedes(other, target) for other in wishes.targets):
        return "Cancelled, since a new approval runs it again."
    return None


def is_repeat(target: Target, entries: Iterable[Entry]) -> bool:
    return any(_supersedes(target, entry.target) for entry in entries)


def _supersedes(new: Target, old: Target) -> bool:
    return new.comment > old.comment and (new.pull_request, new.sha) == (old.pull_request, old.sha)


# What a look at a run does to its entry.


def with_result(entry: Entry, result: Result, is_last: bool) -> Entry:
    """Take in a result. `is_last` says that no retry can follow it."""
    suites, trouble = dict(entry.suites), ""
    for suite in result.suites or [_as_suite(name, result, is_last) for name in entry.to_run[:1]]:
        if suite.name in entry.to_run and suites[suite.name].state == PENDING:
            if suite.state == "unknown":
                trouble = trouble or short(suite.reason)
            else:
                suites[suite.name] = _state_of(suite, entry.withdrawn)
    failures = tuple(
        evolve(
            each,
            name=short(each.name),
            message=short(each.message.partition("\n")[0]),
            file=None,
            node_id=each.node_id and short(each.node_id),
        )
        for each in result.failures[:MAX_FAILURES]
    )
    failed = result.tests.failed if result.tests else 0
    if failed >= entry.failed_tests:  # a look that could not read a report knows of fewer
        entry = evolve(entry, failures=failures, failed_tests=failed)
    entry = evolve(entry, suites=suites, trouble=trouble)
    return ended(entry, short(result.reason)) if result.complete and is_last else entry


def ended(entry: Entry, reason: str) -> Entry:
    """End the entry. A suite with no verdict by now gets an error."""
    return evolve(entry, suites=_given_up(entry, entry.withdrawn or reason), ended=True, trouble="")


def with_time(before: Entry, after: Entry, now: float) -> Entry:
    """Withdraw a run that stays as it is for longer than its own timeouts allow."""
    if after.suites != before.suites:
        return evolve(after, changed_at=now, overdue_at=None)
    if after.ended or after.withdrawn or now - after.changed_at <= after.patience:
        return after
    if after.overdue_at is None:
        return evolve(after, overdue_at=now)
    if now - after.overdue_at <= LAST_CHANCE:
        return after
    return evolve(after, withdrawn=f"Given up, since it made no progress. {after.trouble}".strip())


def short(text: str) -> str:
    return printable(text, _MAX_TEXT)


def _as_suite(name: str, result: Result, is_last: bool) -> SuiteResult:
    """A single run, in the terms of a lane."""
    if result.still_going:
        state = "running" if any(job.state == "RUNNING" for job in result.jobs) else "queued"
    else:
        state = "ended" if result.complete and is_last else "unknown"
    return SuiteResult(
        name=name, state=state, outcome=result.outcome, reason=result.reason, jobs=result.jobs
    )


def _state_of(suite: SuiteResult, withdrawn: str) -> SuiteState:
    if suite.state in ("queued", "running"):
        job = f" as job {suite.jobs[-1].id}" if suite.jobs else ""
        return SuiteState(PENDING, short(f"{suite.state.capitalize()}{job}."))
    if suite.state == "waiting":
        return SuiteState(PENDING, short(f"Waiting for {', '.join(suite.needs) or 'its turn'}."))
    if suite.state == "ended" and suite.outcome in _STATES:
        return SuiteState(_STATES[suite.outcome], short(suite.reason))
    is_our_doing = withdrawn and suite.outcome is Outcome.CANCELLED
    reason = f"{suite.word.capitalize()}: {suite.reason}"
    return SuiteState(ERROR, short(withdrawn if is_our_doing else reason))


def _given_up(entry: Entry, reason: str) -> dict[str, SuiteState]:
    error = SuiteState(ERROR, reason)
    return {name: error if s.state == PENDING else s for name, s in entry.suites.items()}


# What the forge is to show.


def shown(entry: Entry) -> dict[str, SuiteState]:
    """A withdrawn run is pending no longer, even if its cancel cannot be confirmed."""
    if entry.withdrawn:
        return _given_up(entry, entry.withdrawn)
    delayed = SuiteState(PENDING, f"Delayed: {entry.trouble}")
    return {
        name: delayed if entry.trouble and state.state == PENDING else state
        for name, state in entry.suites.items()
    }


def by_commit(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group the entries, each group oldest first."""
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda each: (each.created_at, each.target.key)):
        groups[entry.target.sha].append(entry)
    return dict(groups)


def speakers(group: Iterable[Entry]) -> dict[str, Entry]:
    """For each suite, the one of a commit's entries, oldest first, whose state is its status.

    That is the newest. But a cancel in one pull request does not hide a run of the same commit on
    a branch or in another.
    """
    group = list(group)
    latest = [e for e in group if not any(_supersedes(o.target, e.target) for o in group)]
    order = sorted(group, key=lambda entry: (entry in latest, not entry.withdrawn))
    return {name: entry for entry in order for name in entry.suites}


def newest_by_pull_request(entries: Iterable[Entry]) -> dict[int, Entry]:
    order = sorted(entries, key=lambda each: (each.created_at, each.target.key))
    return {e.target.pull_request: e for e in order if e.target.pull_request is not None}


def forgettable(entries: Iterable[Entry], current: Collection[str], now: float) -> list[Entry]:
    """The old entries of commits that are no longer `current` as a tip or a head.

    A commit's entries go together, or an older one would speak for it again.
    """
    return [
        entry
        for sha, group in by_commit(entries).items()
        if sha not in current and all(e.ended and now - e.changed_at > KEEP for e in group)
        for entry in group
    ]
