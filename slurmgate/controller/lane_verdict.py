"""Decides a lane's outcome from those of its suites. Pure.

A lane passes only if every suite has ended and passed. A suite counts only after all of its needs
have passed, whatever its own run says.
"""

from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from slurmgate.controller import verdict
from slurmgate.controller.verdict import Verdict
from slurmgate.model.errors import SlurmgateError
from slurmgate.model.observations import Stop
from slurmgate.model.result import Outcome, Result, Status, SuiteResult

WAITING, QUEUED, RUNNING = "waiting", "queued", "running"
ENDED, SKIPPED, UNKNOWN = "ended", "skipped", "unknown"

_NOT_STARTED = "It starts at the next `slurmgate resume`, unless a controller is attached."


def is_over(suite: SuiteResult) -> bool:
    return suite.state in (ENDED, SKIPPED)


def held_back(suite: SuiteResult, needs: Sequence[SuiteResult]) -> SuiteResult | None:
    """The suite as skipped or waiting, or None if all of its needs have passed."""
    open_needs = [need for need in needs if need.outcome is not Outcome.PASSED or not is_over(need)]
    if failed := [need.name for need in open_needs if is_over(need) and need.outcome]:
        reason = f"It needs {', '.join(failed)}, which did not pass."
        return evolve(suite, state=SKIPPED, outcome=Outcome.CANCELLED, reason=reason)
    if open_needs:
        reason = f"It waits for {', '.join(need.name for need in open_needs)}."
        return evolve(suite, state=WAITING, reason=reason)
    return None


def without_input(suite: SuiteResult, missing: str) -> SuiteResult:
    reason = f"It lacks an input: {missing}."
    return evolve(suite, state=SKIPPED, outcome=Outcome.INFRASTRUCTURE, reason=reason)


def not_started(suite: SuiteResult, stop: Stop | None) -> SuiteResult:
    """A suite whose needs have passed, and that has no run. With `stop`, its key is closed."""
    if stop is None:
        return evolve(suite, state=WAITING, reason=_NOT_STARTED)
    judged = verdict.never_began(stop)
    return evolve(suite, state=ENDED, outcome=judged.outcome, reason=judged.reason)


def unseen(suite: SuiteResult, error: SlurmgateError | None = None) -> SuiteResult:
    """A suite whose state this command could not learn. A later one may."""
    judged = verdict.of_error(error) if error else verdict.NOT_ENDED
    return evolve(suite, state=UNKNOWN, outcome=judged.outcome, reason=judged.reason)


def of_run(suite: SuiteResult, result: Result, is_sealed: bool, has_started: bool) -> SuiteResult:
    """A suite as its own run ended, or was left."""
    suite = evolve(
        suite,
        jobs=result.jobs,
        exit_code=result.exit_code,
        reused_from=result.reused_from,
        tests=result.tests,
        gpu_hours=result.gpu_hours,
    )
    if is_sealed:
        return evolve(suite, state=ENDED, outcome=result.outcome, reason=result.reason)
    if result.still_going:
        return evolve(suite, state=RUNNING if has_started else QUEUED)
    judged = verdict.with_evidence(Verdict(result.outcome, result.reason), complete=False)
    return evolve(suite, state=UNKNOWN, outcome=judged.outcome, reason=judged.reason)


def of_status(
    suite: SuiteResult, status: Status, needs: Sequence[SuiteResult], stop: Stop | None
) -> SuiteResult:
    """A suite as `status` sees it. `stop` is the lane's."""
    if status.state == "absent" or (status.outcome is Outcome.CANCELLED and not status.jobs):
        if held := held_back(suite, needs):
            return held
        if status.state == "absent":
            return not_started(suite, stop)
    states = {"staging": QUEUED, "queued": QUEUED, "running": RUNNING, "ended": ENDED}
    state = states.get(status.state, UNKNOWN)
    return evolve(
        suite, state=state, outcome=status.outcome, reason=status.reason, jobs=status.jobs
    )


def of_lane(suites: Sequence[SuiteResult], is_left_going: bool = False) -> Verdict:
    """The gravest outcome. A skipped suite has only its need's to blame, so that one decides."""
    if is_left_going:
        return evolve(verdict.STILL_GOING, reason=f"{tally(suites)} {verdict.STILL_GOING.reason}")
    final = all(map(is_over, suites))
    outcomes = [(each.outcome or Outcome.UNKNOWN, each) for each in suites]
    outcome, gravest = min(
        outcomes,
        key=lambda pair: (
            pair[0] is Outcome.PASSED,
            pair[1].state == SKIPPED and pair[0] is Outcome.CANCELLED,
            verdict.GRAVITY.index(pair[0]),
        ),
    )
    if outcome is Outcome.PASSED:
        return Verdict(outcome, f"All {len(suites)} suites passed.", 0, final=final)
    reason = f"{tally(suites)} {gravest.name}: {gravest.reason}".strip()
    return Verdict(outcome, reason, gravest.exit_code, final=final)


def tally(suites: Sequence[SuiteResult]) -> str:
    words = Counter(each.word for each in suites)
    return f"Of {len(suites)} suites: {', '.join(f'{n} {word}' for word, n in words.items())}."


def status_of_lane(lane: Status, suites: Sequence[SuiteResult]) -> Status:
    """Complete a lane's status. An outcome that rests on unread reports is not given."""
    states = {each.state for each in suites}
    jobs = tuple(job for each in suites for job in each.jobs)
    lane = evolve(lane, suites=tuple(suites), jobs=jobs, reason=tally(suites))
    if not all(map(is_over, suites)):
        return evolve(lane, state=RUNNING if RUNNING in states else QUEUED)
    if not all(each.outcome for each in suites):
        return evolve(lane, state=ENDED)
    judged = of_lane(suites)
    return evolve(lane, state=ENDED, outcome=judged.outcome, reason=judged.reason)
