"""Decides every outcome of a run. `lane_verdict.py` sums them up for a lane. Pure.

A pass needs three witnesses to agree: the job's exit record, the scheduler's final state and the
JUnit reports. `_judge_shard` has the one way to PASSED, and all that comes after it can only take a
pass away. Whatever is not understood is UNKNOWN. `reused` only repeats a pass that was made so.
"""

import time
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from slurmgate.agent import layout
from slurmgate.model.errors import RefusedError, SlurmgateError
from slurmgate.model.observations import Cause, ExitRecord, Job, ShardTests, Snapshot, Stage, Stop
from slurmgate.model.plan import Plan
from slurmgate.model.result import Outcome, Part, Result
from slurmgate.model.reuse import Pass
from slurmgate.model.text import printable, wait_text
from slurmgate.model.units import duration_text


@frozen
class Verdict:
    outcome: Outcome
    reason: str
    exit_code: int | None = None
    shards: tuple[Part, ...] = ()
    final: bool = True  # False if a later look may still find the outcome
    still_going: bool = False  # the run was left to itself on purpose


NOT_ENDED = Verdict(
    Outcome.UNKNOWN,
    "The run has not ended, or its controller was killed. Run `slurmgate finalize`.",
)
DETACHED = Verdict(
    Outcome.UNKNOWN,
    "The run is detached. Follow it with `slurmgate resume`, or end it with "
    "`slurmgate finalize --cancel-if-active`.",
    still_going=True,
)
STILL_GOING = Verdict(
    Outcome.UNKNOWN,
    "The run is still going. Follow it with `slurmgate resume`, or end it with "
    "`slurmgate finalize --cancel-if-active`.",
    still_going=True,
)
STOPPED_UNSEEN = Verdict(
    Outcome.UNKNOWN,
    "The run was stopped before this controller saw its state. Run `slurmgate finalize`.",
)

AT_A_LIMIT = "the account is at a limit on submitted jobs"

# The gravest shard decides the run. A failed test comes before infrastructure, so none is retried.
GRAVITY = (
    *(Outcome.REFUSED, Outcome.FAILED, Outcome.TIMED_OUT, Outcome.INFRASTRUCTURE),
    *(Outcome.QUEUE_TIMEOUT, Outcome.CANCELLED, Outcome.UNKNOWN, Outcome.PASSED),
)
_STOPS = {
    Cause.CANCEL: (Outcome.CANCELLED, "The controller was interrupted, and cancelled the run."),
    Cause.FINALIZE: (Outcome.CANCELLED, "finalize cancelled the run."),
    Cause.OUTSIDE: (Outcome.CANCELLED, "The job was cancelled at the scheduler, not by slurmgate."),
    Cause.LEASE: (Outcome.CANCELLED, "The lease lapsed: no controller was attached to renew it."),
    Cause.FAIL_FAST: (Outcome.CANCELLED, "It was stopped because another shard failed."),
    Cause.CONTROLLER_TIMEOUT: (Outcome.TIMED_OUT, "The controller timeout passed."),
    Cause.QUEUE_TIMEOUT: (Outcome.QUEUE_TIMEOUT, "The job did not start within the queue timeout."),
    Cause.HOST_FAILED: (Outcome.FAILED, ""),
    Cause.CANNOT_START: (Outcome.INFRASTRUCTURE, ""),
    Cause.ERROR: (Outcome.INFRASTRUCTURE, ""),
}
# Ends that nobody imposed on the job, so it had the time to write an exit record.
_OWN_ENDS = (Stage.COMPLETED, Stage.FAILED, Stage.FORGOTTEN, Stage.UNACCOUNTED)
_FORGOTTEN = (
    " The scheduler had forgotten the job, so its final state is unconfirmed and the exit record "
    "stands."
)


@frozen
class _Shard:
    """What the scheduler and the run folder say of one shard of the job that claimed the run."""

    job: Job | None
    began: bool
    record: ExitRecord | None
    requeued: bool

    @classmethod
    def seen(cls, snapshot: Snapshot, jobs: Sequence[Job], number: int) -> "_Shard":
        job, began = job_of(snapshot, jobs, number), number in snapshot.starts
        record = snapshot.exits.get(number) if began else None
        return cls(job, began, record, requeued=job is not None and was_requeued(snapshot, job))

    @property
    def stage(self) -> Stage:
        return self.job.stage if self.job else Stage.UNSURE

    @property
    def cause(self) -> str | None:
        return self.record.cause if self.record else None

    @property
    def code(self) -> int | None:
        """The workload's exit code, if it got as far as exiting."""
        return self.record.code if self.record and self.cause == "exited" else None

    @property
    def confirmed(self) -> bool:
        return self.record is not None and self.record.confirmed

    @property
    def failed_by_itself(self) -> bool:
        """Whether the workload failed while nothing was ending it: a signal also makes it fail."""
        undisturbed = self.confirmed or (self.stage is Stage.FAILED and not self.requeued)
        return bool(self.code) and undisturbed and self.stage is not Stage.COMPLETED

    @property
    def passed(self) -> bool:
        forgotten_after_exit = self.stage is Stage.FORGOTTEN and self.confirmed
        return self.code == 0 and (self.stage is Stage.COMPLETED or forgotten_after_exit)


def judge(
    plan: Plan, snapshot: Snapshot, jobs: Sequence[Job], tests: Mapping[int, ShardTests]
) -> Verdict:
    """The verdict on one attempt, from its folder, its jobs and its shards' reports."""
    if snapshot.winner is None:
        not_started = Verdict(Outcome.UNKNOWN, "The job has not started yet.")
        return stopped(snapshot.closed or snapshot.stop) or not_started
    verdicts = []
    for number in range(plan.shards):
        shard = _Shard.seen(snapshot, jobs, number)
        verdict = _judge_shard(plan, shard, snapshot.stop)
        verdicts.append(_with_reports(plan, shard, verdict, tests.get(number)))
    verdict = verdicts[0] if plan.shards == 1 else _gravest(verdicts)
    ran = sum(shard.tests.total - shard.tests.skipped for shard in tests.values() if shard.tests)
    if verdict.outcome is Outcome.PASSED and ran < plan.reports.min_tests:
        reason = f"Only {ran} tests ran, and the suite requires {plan.reports.min_tests}."
        return evolve(verdict, outcome=Outcome.FAILED, reason=reason)
    return verdict


def reused(earlier: Pass | None, has_files: bool = True) -> Verdict:
    """The verdict on a run with no job. `earlier` is None unless its signature was checked."""
    if earlier is None:
        reason = (
            "The run's folder says that it reused a pass, which only the signing key that it was "
            "started with can confirm. Set SLURMGATE_SIGNING_KEY, or choose another --run-key."
        )
        return Verdict(Outcome.UNKNOWN, reason, final=False)
    if not has_files:
        reason = (
            f"The run reused the pass of {earlier.run_key}, whose files are gone or changed. "
            "To run anew, choose another --run-key."
        )
        return Verdict(Outcome.UNKNOWN, reason, final=False)
    began = time.strftime("%Y-%m-%d %H:%M", time.gmtime(min(max(earlier.began_at, 0), 1 << 36)))
    reason = (
        f"No job was needed: the same files and suite passed in the run {earlier.run_key} "
        f"(commit {earlier.source_sha[:12]}, {began} UTC)."
    )
    return Verdict(Outcome.PASSED, printable(reason), 0)


def with_evidence(verdict: Verdict, complete: bool) -> Verdict:
    """A pass stands only if the end was confirmed and all evidence was collected."""
    if verdict.outcome is not Outcome.PASSED or complete:
        return verdict
    reason = "The job passed, but its evidence was not all collected. Run `slurmgate finalize`."
    return evolve(verdict, outcome=Outcome.UNKNOWN, reason=reason)


def with_leak(result: Result, trouble: str) -> Verdict:
    """A run whose rented machine may still be billed has not passed."""
    outcome = Outcome.INFRASTRUCTURE if result.passed else result.outcome
    return Verdict(outcome, f"{result.reason} {trouble}", result.exit_code, result.shards)


def of_error(error: SlurmgateError) -> Verdict:
    refused = isinstance(error, RefusedError)
    return Verdict(Outcome.REFUSED if refused else Outcome.INFRASTRUCTURE, str(error))


def never_began(stop: Stop | None) -> Verdict:
    return stopped(stop) or Verdict(Outcome.UNKNOWN, "The run never began.")


def no_such_run(key: str) -> Verdict:
    reason = f"The cluster has no run {key}. `slurmgate list` shows those that it has."
    return Verdict(Outcome.UNKNOWN, reason, final=False)


def without_attempt(
    key: str, earlier: Result | None, exists: bool, is_stopped: bool, cancelling: bool
) -> Verdict:
    """What `finalize` concludes when the cluster has no attempt of the run.

    `earlier` is the result in the output folder, and `exists` is whether the run has a folder.
    """
    if earlier and (earlier.jobs or earlier.reused_from):
        return Verdict(Outcome.UNKNOWN, "The cluster no longer has the run.", final=False)
    if earlier and earlier.outcome in (Outcome.REFUSED, Outcome.INFRASTRUCTURE):
        return Verdict(earlier.outcome, earlier.reason, final=cancelling)
    if cancelling or is_stopped:
        closed = "Nothing was submitted, and now nothing can be."
        return Verdict(Outcome.CANCELLED, closed if exists else "The run has no job.")
    if exists:
        return Verdict(Outcome.UNKNOWN, "Nothing has been submitted.", final=False)
    return no_such_run(key)


def without_reports(plan: Plan, snapshot: Snapshot, judged: Verdict) -> Verdict | None:
    """What `list` can say of an ended attempt. None if that rests on reports that are unread."""
    outcome, _, reason = snapshot.notes.get(layout.VERDICT_NOTE, "").partition(" ")
    if outcome in tuple(Outcome):  # a controller has read them, and noted its verdict
        return Verdict(Outcome(outcome), printable(reason))
    exited_well = any(record.code == 0 for record in snapshot.exits.values())
    return None if plan.reports.junit and exited_well else judged


def is_detached(result: Result) -> bool:
    return result.still_going


def stopped(stop: Stop | None) -> Verdict | None:
    """The verdict that a stop mark gives, if its cause is one that decides an outcome."""
    if stop is None or stop.cause not in _STOPS:
        return None
    return _stopped_by(Cause(stop.cause), stop.detail)


def allows_retry(plan: Plan, attempt: int, outcome: Outcome) -> bool:
    return outcome is Outcome.INFRASTRUCTURE and attempt <= plan.retries


def not_started(jobs: Sequence[Job], scheduler_error: str | None, refusal: str) -> Stop:
    """Why to close an attempt that no job has claimed when the queue timeout passes."""
    if scheduler_error:
        detail = f"The scheduler was not answering at the queue timeout: {scheduler_error}."
        return Stop(Cause.CANNOT_START, detail)
    for job in jobs:
        if job.stage is Stage.WAITING:
            return queue_timeout(job.partition, job.reason, job.explanation)
    return queue_timeout(None, refusal, AT_A_LIMIT) if refusal else Stop(Cause.QUEUE_TIMEOUT)


def queue_timeout(partition: str | None, reason: str, explanation: str) -> Stop:
    """The stop for a queue timeout, with the last reason that was given for the wait."""
    return Stop(Cause.QUEUE_TIMEOUT, f"It was {wait_text(partition, reason, explanation)}.")


def ended_unclaimed(jobs: Sequence[Job]) -> Stop | None:
    """Why an unclaimed attempt is over. None if a controller might still submit another job."""
    if not all(job.stage in (Stage.CANCELLED, Stage.LOST) for job in jobs):
        return None
    lost = next((job for job in jobs if job.stage is Stage.LOST), None)
    return lost.never_began() if lost else Stop(Cause.OUTSIDE)


def job_of(snapshot: Snapshot, jobs: Sequence[Job], shard: int) -> Job | None:
    return next((j for j in jobs if j.token == snapshot.winner and j.shard == shard), None)


def was_requeued(snapshot: Snapshot, job: Job) -> bool:
    return job.restarts > snapshot.starts.get(job.shard, job.restarts)


def is_over(snapshot: Snapshot, jobs: Sequence[Job]) -> bool:
    """Whether every shard of the job that holds the claim has ended or was requeued."""
    winners = {job.shard: job for job in jobs if job.token == snapshot.winner}
    return bool(winners) and all(
        job.stage.ended or was_requeued(snapshot, job) for job in winners.values()
    )


def failed_nodes(jobs: Sequence[Job]) -> list[str]:
    troubled = (job for job in jobs if job.stage in (Stage.LOST, Stage.FAILED) or job.restarts)
    return list(dict.fromkeys(job.nodes for job in troubled if job.nodes))


def records_are_due(snapshot: Snapshot, jobs: Sequence[Job]) -> bool:
    """Whether a job ended by itself and its exit record has not shown on the shared disk yet."""
    ended = (job for job in jobs if job.token == snapshot.winner and job.stage in _OWN_ENDS)
    return any(_owes_record(snapshot, job) for job in ended)


def _owes_record(snapshot: Snapshot, job: Job) -> bool:
    stopped_before_start = snapshot.stop is not None and job.shard not in snapshot.starts
    return not (job.shard in snapshot.exits or job.explanation or stopped_before_start)


def _gravest(verdicts: Sequence[Verdict]) -> Verdict:
    """The verdict of a run with several shards."""
    parts = tuple(Part(n, v.outcome, v.reason, v.exit_code) for n, v in enumerate(verdicts))
    outcome = min((part.outcome for part in parts), key=GRAVITY.index)
    first, *alike = (part for part in parts if part.outcome is outcome)
    if outcome is Outcome.PASSED:
        reason = f"All {len(parts)} shards passed."
        if any(_FORGOTTEN in part.reason for part in parts):
            reason += _FORGOTTEN
    else:
        reason = f"Shard {first.number}: {first.reason}"
        if alike:
            reason += f" Likewise shard {', '.join(str(part.number) for part in alike[:10])}."
    return Verdict(outcome, reason, first.exit_code, parts, all(v.final for v in verdicts))


def _judge_shard(plan: Plan, shard: _Shard, stop: Stop | None) -> Verdict:
    """The verdict on one shard, before its reports are read. The first rule that fits decides."""
    job, record, stage, code = shard.job, shard.record, shard.stage, shard.code
    if record and record.cause == "refused":
        reason = f"The job refused to start its workload: {record.detail}."
        return Verdict(Outcome.REFUSED, printable(reason))
    if job and stage is Stage.OUT_OF_MEMORY:
        return Verdict(Outcome.FAILED, f"Job {job.id} ran out of memory. Raise --memory.", code)
    if record and shard.failed_by_itself:
        what = printable(record.detail).capitalize() or "The workload"
        return Verdict(Outcome.FAILED, f"{what} exited {code}.", code)
    if stop and stop.cause == Cause.HOST_FAILED:
        return _stopped_by(Cause.HOST_FAILED, stop.detail)
    if job and stage is Stage.LOST:
        return _infrastructure(f"Job {job.id} ended as {job.state}. {job.explanation}", code)
    if job and shard.requeued:
        reason = f"Job {job.id} was requeued, and was not started again. {job.explanation}"
        return _infrastructure(reason, code)
    if stage is Stage.TIMED_OUT or shard.cause == "time_limit":
        reason = f"The time limit of {duration_text(plan.time_limit)} passed."
        if record and record.cause == "time_limit" and record.detail:
            reason = f"The time limit of {duration_text(plan.time_limit)} was near. {record.detail}"
        return Verdict(Outcome.TIMED_OUT, printable(reason))
    if record and record.cause == "node_error":
        return _infrastructure(f"On the node {record.node}: {record.detail}.")
    if shard.passed:
        caveat = _FORGOTTEN if stage is Stage.FORGOTTEN else ""
        return Verdict(Outcome.PASSED, f"The workload exited 0.{caveat}", 0)
    if job and stage is Stage.UNACCOUNTED:
        return (_interruption(shard, stop) if code is None else None) or _unaccounted(job, code)
    if job and stage is Stage.FORGOTTEN and shard.began and (job.vanished or record is None):
        lost = _infrastructure(
            f"Job {job.id} left the queue before its workload's end was "
            "confirmed. The scheduler may have lost its state, or the node may have failed.",
            code,
        )
        return _interruption(shard, stop) or lost
    if job and code is not None and stage in _OWN_ENDS:
        reason = f"The workload exited {code}, but job {job.id} is {job.state}."
        return Verdict(Outcome.UNKNOWN, reason, code)
    return _missing_record(shard) or _interruption(shard, stop) or _unexplained(shard)


def _unaccounted(job: Job, code: int | None) -> Verdict:
    reason = (
        f"Job {job.id} has left the queue, and its final state could not be learnt: {job.reason}. "
        "Run `slurmgate resume` when accounting is back."
    )
    return Verdict(Outcome.UNKNOWN, printable(reason), code, final=False)


def _missing_record(shard: _Shard) -> Verdict | None:
    job = shard.job
    if job is None or shard.record is not None:
        return None
    if job.stage is Stage.FAILED and job.explanation:
        return _infrastructure(job.explanation)
    if shard.began and job.stage in _OWN_ENDS:
        return Verdict(Outcome.UNKNOWN, f"Job {job.id} is {job.state}, but it left no exit record.")
    return None


def _interruption(shard: _Shard, stop: Stop | None) -> Verdict | None:
    # The job knows best why it stopped, unless it only read the mark, which has the detail too.
    if shard.cause in _STOPS and (stop is None or stop.cause != shard.cause):
        return _stopped_by(Cause(shard.cause))
    if verdict := stopped(stop):
        return verdict
    if shard.stage is Stage.CANCELLED:
        return _stopped_by(Cause.OUTSIDE)
    if stop and stop.cause not in tuple(Cause) and shard.cause not in (None, "exited"):
        return Verdict(Outcome.CANCELLED, "A stop mark that slurmgate did not write ended the job.")
    if shard.stage is Stage.EXPIRED:
        return _stopped_by(Cause.QUEUE_TIMEOUT)
    return None


def _unexplained(shard: _Shard) -> Verdict:
    job = shard.job
    if job and job.stage is Stage.FAILED:
        if shard.cause == "signal":
            return _infrastructure("The job was ended by a signal that slurmgate did not send.")
        if not shard.began:
            return _infrastructure(f"Job {job.id} failed before its workload began.")
    state = printable(job.state) if job else "not known"
    if shard.stage.ended:
        reason = f"The job's state is {state}, and its exit record does not explain that."
    else:
        why = f" ({job.explanation})" if job and job.explanation else ""
        reason = f"The job has not ended: its state is {state}{why}. Wait with `slurmgate resume`."
    return Verdict(Outcome.UNKNOWN, reason)


def _stopped_by(cause: Cause, detail: str = "") -> Verdict:
    outcome, reason = _STOPS[cause]
    return Verdict(outcome, printable(f"{reason} {detail}".strip()))


def _infrastructure(reason: str, code: int | None = None) -> Verdict:
    return Verdict(Outcome.INFRASTRUCTURE, printable(reason.strip()), code)


def _with_reports(
    plan: Plan, shard: _Shard, verdict: Verdict, reports: ShardTests | None
) -> Verdict:
    """Reports can turn a pass into something else, and nothing into a pass."""
    if not plan.reports.junit:
        return verdict
    reports = reports or ShardTests()
    tests = reports.tests
    if tests and tests.failed and shard.code == 0 and shard.confirmed:
        # Whatever became of the job afterwards: fail-fast cancels the shard that set it off, too.
        verdict = Verdict(Outcome.FAILED, "The workload exited 0.", 0)
    # An interrupted test runner reports the interruption as a failure, so it must have exited.
    exited = verdict.exit_code is not None and verdict.outcome in (Outcome.PASSED, Outcome.FAILED)
    if exited and tests and tests.failed:
        reason = f"{tests.failed} of {tests.total} tests failed. {verdict.reason}"
        return evolve(verdict, outcome=Outcome.FAILED, reason=reason)
    if verdict.outcome is not Outcome.PASSED:
        return verdict
    if reports.problem or tests is None:
        problem = reports.problem or "Its JUnit reports were not collected."
        return evolve(verdict, outcome=Outcome.UNKNOWN, reason=f"The workload exited 0. {problem}")
    if tests.skipped and not plan.reports.allow_skips:
        reason = f"{tests.skipped} tests were skipped, and the suite allows none."
        return evolve(verdict, outcome=Outcome.FAILED, reason=reason)
    return verdict
