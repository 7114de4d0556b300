"""Decides the next step for an attempt that has not started: submit, widen, wait or give up. Pure.

Placements are tried in order. A queued job is widened to the next partition, and so keeps its
age; a placement with another account or QOS needs a job of its own. The first job to start claims
the run.
"""

from collections.abc import Sequence

from attrs import frozen

from slurmgate.backends.slurm import sbatch, states
from slurmgate.backends.slurm.ledger import ACCEPTED, REJECTED, Submission
from slurmgate.model.observations import Cause, Job, Stage, Stop
from slurmgate.model.plan import Placement

# How long to wait for the job of an unanswered sbatch. The wait only saves a duplicate: the claim
# makes a second sbatch safe.
LATE_JOB = 5.0
_MAX_UNSEEN = 6
_BOOT_PATIENCE = 10.0  # a job is also CONFIGURING for a moment while a prolog runs
_BETWEEN_FALLBACKS = 2.0  # lets the scheduler try each one before the next is added
_STALE_REASON = 5.0  # a moved job keeps its old reason until the scheduler next looks


@frozen
class Submit:
    placement: int
    avoid_nodes: bool
    time_min: bool = False  # see sbatch.with_time_min


@frozen
class Widen:
    job: Job
    placement: int
    partitions: str


@frozen
class Wait:
    seconds: float | None = None  # None is until something changes
    settled: bool = False  # nothing is left to try, so no controller is needed
    limit: str = ""  # the refusal that is being waited out


@frozen
class GiveUp:
    stop: Stop


Step = Submit | Widen | Wait | GiveUp


@frozen(kw_only=True)
class Situation:
    placements: Sequence[Placement]
    submissions: Sequence[Submission]
    jobs: Sequence[Job]
    fallback_after: float
    since_last_move: float
    widened: frozenset[int] = frozenset()
    unwidenable: frozenset[int] = frozenset()  # the site refused to move a job there
    avoid_nodes: bool = False


def decide(now: Situation) -> Step:
    rejected = {s.number for s in now.submissions if s.answer == REJECTED}
    # A rejection can leave a FAILED job behind, which says nothing new.
    jobs = [j for j in now.jobs if j.submission not in rejected and j.stage is not Stage.FORGOTTEN]
    if any(job.stage is Stage.CANCELLED for job in jobs):
        return GiveUp(Stop(Cause.OUTSIDE))
    if now.submissions:
        last = now.submissions[-1]
        shown = any(job.submission == last.number for job in jobs)
        if last.answer != REJECTED and not shown and last.age < LATE_JOB:
            return Wait(LATE_JOB - last.age)
    live = [job for job in jobs if not job.stage.ended]
    return _while_queued(now, jobs, live) if live else _with_no_job(now, jobs)


def is_refused_at_random(refusal: str) -> bool:
    """Without accounting, Slurm 24.11 says this to half of all moves, and 26.05 to five in six."""
    return "Resource temporarily unavailable" in refusal


def widening_tries(refusal: str) -> int:
    """How often to ask for a move that Slurm refuses in these words, before a second job."""
    if is_refused_at_random(refusal):
        return 100  # this answer is quick, and a timeout is not
    return 5 if sbatch.is_passing(refusal) else 1


def _with_no_job(now: Situation, ended: Sequence[Job]) -> Step:
    # FAILED with no node is how Slurm drops a job that it cannot place. Any other end is final.
    launched = [job for job in ended if job.nodes or job.stage is not Stage.FAILED]
    # But a node that fails to boot says nothing about the next partition.
    nodes_failed = all(job.state in ("NODE_FAIL", "BOOT_FAIL") for job in launched)
    if nodes_failed and (step := _next_submission(now, _untried(now, ended))):
        return step
    if len({job.token for job in launched}) == 1 and launched[0].stage is Stage.EXPIRED:
        call = next((s for s in now.submissions[-1:] if s.number == launched[0].submission), None)
        if call and call.age < sbatch.DEADLINE_SLACK and _placement(now, call.placement):
            # It expired far too soon, so the site has raised its time limit.
            return Submit(call.placement, _avoiding(now), time_min=True)
    if launched:
        return GiveUp(_why_ended(launched[-1]))
    if sum(s.answer != REJECTED for s in now.submissions) >= _MAX_UNSEEN:
        last = now.submissions[-1]
        words = "it was accepted and then lost" if last.answer == ACCEPTED else last.detail
        return _cannot_start(f"No job showed up after {_MAX_UNSEEN} calls of sbatch: {words}.")
    if _avoiding(now):
        return Submit(0, avoid_nodes=False)  # a doubtful node is better than none
    return _wait_out_limit(now) or _rejected_everywhere(now, ended)


def _wait_out_limit(now: Situation) -> Submit | Wait | None:
    """Try again, in turn, the placements whose last refusal was for a limit that will pass."""
    refusals = {s.placement: s for s in now.submissions if s.answer == REJECTED}.values()
    limited = [s for s in refusals if sbatch.is_limit(s.detail) and _placement(now, s.placement)]
    if not limited:
        return None
    pause = min(max(now.submissions[0].age / 2, 2.0), max(now.submissions[0].age / 20, 30.0))
    due = max(limited, key=lambda s: s.age)
    if due.age < pause:
        return Wait(pause - due.age, limit=due.detail)
    return Submit(due.placement, avoid_nodes=False)


def _rejected_everywhere(now: Situation, dropped: Sequence[Job]) -> GiveUp:
    said = {_name(now, s.placement): s.detail for s in now.submissions if s.answer == REJECTED}
    said = said or {job.partition or "?": job.reason for job in dropped}
    reasons = "; ".join(
        f"{', '.join(where for where in said if said[where] == words)}: {words}"
        for words in dict.fromkeys(said.values())
    )
    advice = (
        "Check --account and --qos: `sacctmgr show associations user=$USER` there lists yours."
        if any(words in reasons.lower() for words in ("invalid account", "invalid qos"))
        else "`slurmgate preflight` with the same flags, and `slurmgate gpus`, show what it offers."
    )
    if "job array" in reasons.lower():
        advice = "Shards are one job array. Use no more than the site's MaxArraySize allows."
    return _cannot_start(f"Slurm rejected the job ({reasons}). {advice}")


def _while_queued(now: Situation, jobs: Sequence[Job], live: Sequence[Job]) -> Step:
    untried = _untried(now, jobs)
    hopeless = all(map(states.is_hopeless, live))
    if not untried:
        if hopeless and now.widened and now.since_last_move < _STALE_REASON:
            return Wait(_STALE_REASON - now.since_last_move)
        return _never_starts(live[0]) if hopeless else Wait(settled=True)
    if not all(map(_was_passed_over, live)):
        return Wait()
    patience = max(_patience(now, jobs), _BOOT_PATIENCE if any(j.nodes for j in live) else 0)
    if not hopeless and (left := patience - now.since_last_move) > 0:
        return Wait(left)
    return _widening(now, live, untried[0]) or _next_submission(now, untried) or Wait(settled=True)


def _was_passed_over(job: Job) -> bool:
    """Whether the scheduler has looked at the job and left it waiting, or its node is booting."""
    return job.stage is Stage.WAITING and (job.reason not in ("", "None") or bool(job.nodes))


def _patience(now: Situation, jobs: Sequence[Job]) -> float:
    fell_back_before = bool(now.widened) or len({job.submission for job in jobs}) > 1
    return max(now.fallback_after, _BETWEEN_FALLBACKS if fell_back_before else 0)


def _widening(now: Situation, live: Sequence[Job], index: int) -> Widen | None:
    target = now.placements[index]
    job = next((j for j in live if not j.nodes and _same_terms(now, j, target)), None)
    if job is None or not target.partition or index in now.unwidenable:
        return None
    if job.partition and not states.is_hopeless(job):
        return Widen(job, index, f"{job.partition},{target.partition}")
    return Widen(job, index, target.partition)


def _next_submission(now: Situation, untried: Sequence[int]) -> Submit | None:
    seen = {job.submission for job in now.jobs if job.stage is not Stage.FORGOTTEN}
    unseen = sum(s.answer != REJECTED and s.number not in seen for s in now.submissions)
    return Submit(untried[0], _avoiding(now)) if untried and unseen < _MAX_UNSEEN else None


def _avoiding(now: Situation) -> bool:
    """Whether to exclude the nodes that failed. Once one job went without that, none has it."""
    return now.avoid_nodes and all(s.avoided for s in now.submissions)


def _untried(now: Situation, jobs: Sequence[Job]) -> list[int]:
    """Placements that have neither rejected a job nor hold one."""
    seen = {job.submission for job in jobs}
    counted = [s for s in now.submissions if s.avoided == _avoiding(now)]
    tried = {s.placement for s in counted if s.answer == REJECTED or s.number in seen}
    if jobs:
        tried |= now.widened
    return [
        index
        for index, placement in enumerate(now.placements)
        if index not in tried and not any(_is_queued_in(now, job, placement) for job in jobs)
    ]


def _is_queued_in(now: Situation, job: Job, placement: Placement) -> bool:
    partitions = (job.partition or "").split(",")
    return placement.partition in partitions and _same_terms(now, job, placement)


def _same_terms(now: Situation, job: Job, placement: Placement) -> bool:
    """Whether the job has the placement's account and QOS, which cannot be changed later."""
    own = next(
        (_placement(now, s.placement) for s in now.submissions if s.number == job.submission), None
    )
    return own is not None and (own.account, own.qos) == (placement.account, placement.qos)


def _why_ended(job: Job) -> Stop:
    if job.stage is Stage.EXPIRED:
        return Stop(Cause.QUEUE_TIMEOUT)
    return job.never_began("" if job.stage is Stage.LOST else states.NEVER_RAN)


def _placement(now: Situation, index: int) -> Placement | None:
    """The placement with that index. The run folder can hold any index, so it may be None."""
    return now.placements[index] if 0 <= index < len(now.placements) else None


def _name(now: Situation, index: int) -> str:
    return (_placement(now, index) or Placement()).partition or "the default partition"


def _never_starts(job: Job) -> GiveUp:
    return _cannot_start(
        f"The job can never start in {job.partition}: {job.explanation} ({job.reason})."
    )


def _cannot_start(detail: str) -> GiveUp:
    return GiveUp(Stop(Cause.CANNOT_START, detail))
