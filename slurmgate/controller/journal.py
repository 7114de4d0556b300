"""The account of one run as this controller sees it: its events, its result and its seal."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio
from attrs import evolve

from slurmgate.agent.job.masking import Masker
from slurmgate.controller.attendance import Attendance
from slurmgate.controller.verdict import Verdict
from slurmgate.evidence import attestation, junit, summary
from slurmgate.evidence.folder import SUMMARY, OutputFolder
from slurmgate.model import facts
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Event, Finished, Notify, Phase
from slurmgate.model.observations import Job, Snapshot
from slurmgate.model.plan import Plan, Provenance
from slurmgate.model.result import (
    ControllerCommit,
    ImageUsed,
    JobSummary,
    Outcome,
    Part,
    Result,
    Transfer,
)
from slurmgate.workspace.callers import Caller

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey


class Journal:
    def __init__(self, key: str, backend: str, path: Path, on_event: Notify) -> None:
        reason = "The run has not ended, or its controller was killed. Run `slurmgate finalize`."
        self.result = Result(
            run_key=key, backend=backend, outcome=Outcome.UNKNOWN, reason=reason, output=path
        )
        self.caller = Caller(self.notify)
        self.secrets: Iterable[str] = ()
        # `notify` never raises, or a broken pipe could break off a cancel. It cancels this instead.
        self.scope = trio.CancelScope()
        self.failure: Exception | None = None
        self.keeps_earlier = False  # the result that is in the folder already
        self._output: OutputFolder | None = None
        self._listeners = [on_event]
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._phase, self._phase_began = "", trio.current_time()
        self._earlier_jobs: tuple[JobSummary, ...] = ()

    @property
    def output(self) -> OutputFolder:
        assert self._output
        return self._output

    def writes_to(self, output: OutputFolder) -> bool:
        return self._output is output

    def write_to(self, output: OutputFolder) -> None:
        self._output = output
        earlier = output.earlier()
        output.begin(None if earlier and earlier.jobs else self.result)
        self._listeners.insert(0, output.add_event)

    def notify(self, event: Event) -> None:
        if isinstance(event, Phase):
            if event.name == self._phase:
                return
            self._enter(event.name)
        for listener in list(self._listeners):
            try:
                listener(event)
            except Exception as error:  # noqa: BLE001 (raised by `finish`)
                self._listeners.remove(listener)
                self.failure = self.failure or error
                self.scope.cancel()

    def update(self, **fields: Any) -> None:
        self.result = evolve(self.result, **fields)

    def describe(self, plan: Plan, provenance: Provenance | None = None) -> None:
        """The provenance is given apart, since that of a stored plan may be the workload's."""
        image = plan.workload.image
        self.update(
            suite=plan.suite,
            source=plan.source,
            controller=ControllerCommit(plan.controller_sha),
            request_sha256=plan.digest,
            **facts.stated(plan, provenance),
            overrides=provenance.overrides if provenance else None,
            image=image and ImageUsed(None, image.name),
        )

    def conclude(self, verdict: Verdict, complete: bool = False) -> None:
        if verdict.outcome is Outcome.PASSED and not complete:
            reason = (
                "The job passed, but its evidence was not all collected. Run `slurmgate finalize`."
            )
            verdict = evolve(verdict, outcome=Outcome.UNKNOWN, reason=reason)
        self.update(
            outcome=verdict.outcome,
            reason=self._masked(verdict.reason),
            exit_code=verdict.exit_code,
            shards=verdict.shards,
            complete=complete and verdict.final,
        )

    def conclude_attempt(self, attendance: Attendance) -> None:
        attempt, gathering = attendance.attempt, attendance.gathering
        records = attempt.snapshot.exits.values()
        tests = junit.merge(list(gathering.tests.values()))
        self.update(
            jobs=(
                *self._earlier_jobs,
                *summarise_jobs(attempt.snapshot, attempt.jobs, attempt.folder.number),
            ),
            tests=tests.tests,
            failures=tuple(
                evolve(f, name=self._masked(f.name), message=self._masked(f.message))
                for f in tests.failures
            ),
            omitted=tuple(evolve(o, path=self._masked(o.path)) for o in gathering.omissions),
        )
        if self.result.image and (digest := next((r.image for r in records if r.image), None)):
            self.update(image=evolve(self.result.image, sha256=digest[:64]))
        self.conclude(attendance.judge(), attendance.ended and gathering.finished)

    def set_aside(self, attempt: int) -> None:
        """The attempt is over, and another follows."""
        result = self.result
        self.output.set_aside(attempt)
        self._earlier_jobs = result.jobs
        part = Part(attempt, result.outcome, result.reason, result.exit_code)
        self.update(
            earlier_attempts=(*result.earlier_attempts, part),
            tests=None,
            failures=(),
            omitted=(),
            complete=False,
        )

    def checkpoint(self) -> None:
        """Keep the verdict so far, before the only other copy of its evidence is destroyed."""
        if self._output and self.result.jobs:
            with contextlib.suppress(InfrastructureError):
                self._output.write_result(evolve(self.result, complete=False))

    def add_cost(self, dollars: float | None) -> None:
        if dollars is not None:
            self.update(cost_usd=round((self.result.cost_usd or 0) + dollars, 4))

    def note_leak(self, trouble: str) -> None:
        """Something that may still be billed is no pass, and is for finalize to try again."""
        result = self.result
        outcome = Outcome.INFRASTRUCTURE if result.passed else result.outcome
        self.update(outcome=outcome, reason=f"{result.reason} {trouble}", complete=False)

    async def finish(self, key: "SigningKey | None") -> Result:
        """Write the result, and seal the evidence if it is complete."""
        self._enter("")
        seconds = {name: round(spent, 3) for name, spent in self._seconds.items()}
        if not self.result.seconds:  # a result taken from sealed evidence keeps its own figures
            self.update(seconds=seconds, transfer=Transfer(self.caller.sent, self.caller.received))
        if self._output:
            self._listeners = [each for each in self._listeners if each != self._output.add_event]
        if self._output and not self.keeps_earlier:
            self._output.write_result(self.result)
            self._output.write(SUMMARY, summary.render(self.result))
            self._output.add_event(Finished(self.result))
            if self.result.complete:
                await trio.to_thread.run_sync(attestation.seal, self._output, self.result, key)
        return self.result

    def _enter(self, phase: str) -> None:
        if self._phase:
            self._seconds[self._phase] += trio.current_time() - self._phase_began
        self._phase, self._phase_began = phase, trio.current_time()

    def _masked(self, text: str) -> str:
        masker = Masker(self.secrets)
        return masker.feed(text.encode(errors="surrogatepass"), last=True).decode(errors="replace")


def summarise_jobs(snapshot: Snapshot, jobs: Iterable[Job], attempt: int) -> tuple[JobSummary, ...]:
    """The job that ran comes last."""
    ordered = sorted(jobs, key=lambda j: (j.token == snapshot.winner, j.submission, j.shard))
    return tuple(JobSummary(j.id, j.partition, j.state, j.nodes, attempt) for j in ordered)
