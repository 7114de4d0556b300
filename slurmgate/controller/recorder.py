"""Writes a run down on this machine: its local record, its output folder and its seal.

The recorder is given values. It asks the cluster nothing, and decides no outcome.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio
from attrs import evolve

from slurmgate.agent.job.masking import Masker
from slurmgate.controller import records, verdict
from slurmgate.controller.notifier import Notifier
from slurmgate.controller.records import LocalRecord, Records
from slurmgate.controller.verdict import Verdict
from slurmgate.evidence import attestation, junit, summary
from slurmgate.evidence.folder import ATTESTATION, SUMMARY, OutputFolder
from slurmgate.model import facts, usage
from slurmgate.model.errors import (
    InfrastructureError,
    InputError,
    KeyInUseError,
    RefusedError,
    SlurmgateError,
)
from slurmgate.model.events import Began, Finished, Notify
from slurmgate.model.observations import ShardTests
from slurmgate.model.plan import Lane, Plan, Provenance
from slurmgate.model.result import (
    CacheUsed,
    ControllerCommit,
    Failure,
    HostKey,
    ImageUsed,
    JobSummary,
    Omission,
    Outcome,
    Part,
    Result,
    Transfer,
)
from slurmgate.model.reuse import Pass
from slurmgate.workspace.channel import Caller, calling_as

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey


class Recorder:
    def __init__(
        self,
        store: Records,
        record: LocalRecord,
        backend: str,
        output: Path,
        on_event: Notify,
        signing_key: "SigningKey | None",
        folder: OutputFolder | None = None,
    ) -> None:
        self.notifier, self.signing_key = Notifier(on_event), signing_key
        self.record, self.store = record, store
        self.result = Result(
            run_key=record.run_key,
            backend=backend,
            outcome=verdict.NOT_ENDED.outcome,
            reason=verdict.NOT_ENDED.reason,
            output=output,
        )
        self._folder = folder or OutputFolder.open(output, record.run_key)
        self.earlier = self._folder.earlier()  # the result that the output folder already holds
        self._writing_to: OutputFolder | None = None  # that folder, or a scratch one
        self._caller = Caller(self.notifier.notify)
        self._secrets: Sequence[str] = ()
        self._earlier_jobs: tuple[JobSummary, ...] = ()
        self._launched = False

    # The seal.

    @contextlib.asynccontextmanager
    async def sealing(self) -> AsyncIterator[None]:
        """Call `seal` however the block ends: normally, by an error, or by a signal."""
        try:
            with self.notifier.scope, calling_as(self._caller):
                yield
        except SlurmgateError as error:
            if isinstance(error, KeyInUseError):
                self.record = evolve(self.record, state=records.KEY_IN_USE)
            if not self.result.jobs:
                self.set_verdict(verdict.of_error(error))
            raise
        finally:
            with trio.CancelScope(shield=True), contextlib.closing(self):
                await self.seal()
        if self.notifier.failure:
            raise self.notifier.failure

    def close(self) -> None:
        for folder in filter(None, {self._folder, self._writing_to}):
            folder.close()

    async def seal(self) -> None:
        """Write the result. Seal it only if the end is confirmed and all is collected."""
        seconds, output = self.notifier.stop_clock(), self._writing_to
        if not self.result.seconds:  # a result taken from sealed evidence keeps its own figures
            transfer = Transfer(self._caller.sent, self._caller.received)
            self._update(seconds=seconds, transfer=transfer)
        result = self.result
        # What an earlier controller saw is worth more than this one's failure to see anything.
        keeps_earlier = self.earlier and self.earlier.jobs and not result.jobs
        if output:
            self.notifier.remove(output.add_event)
        if output and not keeps_earlier:
            output.write_result(result)
            output.write(SUMMARY, summary.render(result, verdict.is_detached(result)))
            output.add_event(Finished(result))
            if result.complete:
                await trio.to_thread.run_sync(attestation.seal, output, result, self.signing_key)
        self._close_local_record()
        self.notifier.notify(Finished(result))

    def checkpoint(self) -> None:
        """Store the verdict so far, before the only other copy of its evidence is destroyed."""
        if self._writing_to and self.result.jobs:
            with contextlib.suppress(InfrastructureError):
                self._writing_to.write_result(evolve(self.result, complete=False))

    def result_unless_refused(self) -> Result:
        if self.result.outcome is Outcome.REFUSED:
            raise RefusedError(self.result.reason)
        return self.result

    # The output folder.

    @property
    def output(self) -> OutputFolder:
        """Where the evidence goes, once `take_output` has decided that."""
        assert self._writing_to
        return self._writing_to

    @property
    def is_sealed(self) -> bool:
        return self._folder.sealed

    @property
    def holds_earlier_run(self) -> bool:
        """Whether the output folder has evidence of a run, and not just of a refusal to start."""
        earlier = self.earlier
        under_way = earlier and earlier.outcome is Outcome.UNKNOWN and earlier.source
        return bool(
            earlier and (earlier.jobs or earlier.reused_from or earlier.suites or under_way)
        )

    def announce(self) -> None:
        self.notifier.notify(Began(self.record.run_key, str(self.result.output)))

    async def wait_for_output(self, until: float) -> None:
        """Wait for another controller to stop writing to the output folder."""
        with trio.move_on_at(until):
            while not self._folder.try_lock():
                await trio.sleep(0.05)

    def take_output(self, may_write: bool = True) -> bool:
        """Begin the evidence. Returns False if it goes to a scratch folder, to be thrown away."""
        self.earlier = self._folder.earlier()
        taken = may_write and self._folder.try_lock()
        output = self._writing_to = self._folder if taken else OutputFolder.scratch()
        output.begin(None if taken and self.earlier and self.earlier.jobs else self.result)
        self.notifier.add(output.add_event)
        return taken

    def use_own_sealed_result(self, digest: str | None = None) -> bool:
        """Take the sealed result, but only if this machine sealed it: a checkout can plant one."""
        from slurmgate.evidence.verification import verify

        with contextlib.suppress(OSError, SlurmgateError):
            if self.record.seal and self._folder.files.digest(ATTESTATION) == self.record.seal:
                sealed = verify(self._folder.files.path, allow_unsigned=True, allow_unreviewed=True)
                if digest in (None, sealed.request_sha256):
                    self.result = sealed
                    return True
        return False

    def leave_unsigned(self) -> None:
        self.signing_key = None

    # The result.

    def set_verdict(self, judged: Verdict, complete: bool = False) -> None:
        """This is the only place where a result gets an outcome of this controller's."""
        judged = verdict.with_evidence(judged, complete)
        self._update(
            outcome=judged.outcome,
            reason=self._masked(judged.reason),
            exit_code=judged.exit_code,
            shards=judged.shards,
            complete=complete and judged.final,
            still_going=judged.still_going,
        )

    def set_served_result(self, result: Result) -> None:
        """Take over the result of the controller behind `serve`, once it has been checked."""
        self.result = evolve(result, output=self.result.output)

    def set_plan(
        self, plan: Plan, provenance: Provenance | None, secrets: Iterable[str] = ()
    ) -> None:
        """The provenance is given apart, since that of a stored plan may be the workload's."""
        self._secrets, image = (*self._secrets, *secrets), plan.workload.image
        self._update(
            suite=plan.suite,
            source=plan.source,
            controller=ControllerCommit(plan.controller_sha),
            request_sha256=plan.digest,
            **facts.stated(plan, provenance),
            overrides=provenance.overrides if provenance else None,
            image=image and ImageUsed(None, image.name),
        )

    def set_lane(self, lane: Lane) -> None:
        plan = lane.suites[0].plan
        source = evolve(plan.source, left_out=None)  # that is each suite's own
        controller = ControllerCommit(plan.controller_sha)
        self._update(source=source, controller=controller, request_sha256=lane.digest)

    def set_suites(self, totals: Mapping[str, Any]) -> None:
        """Take in what a lane's suites found, and what they sent and received."""
        self._update(**totals)
        self._caller.sent += self.result.transfer.sent_bytes
        self._caller.received += self.result.transfer.received_bytes

    def set_host_keys(self, host_keys: tuple[HostKey, ...]) -> None:
        self._update(host_keys=host_keys)

    def set_caches(self, caches: tuple[CacheUsed, ...]) -> None:
        self._update(caches=caches)

    def set_attempt(
        self,
        jobs: Sequence[JobSummary],
        tests: Mapping[int, ShardTests],
        omissions: Sequence[Omission],
        image_digest: str | None,
    ) -> None:
        merged, masked = junit.merge(list(tests.values())), self._masked
        self._update(
            jobs=(*self._earlier_jobs, *jobs),
            gpu_hours=usage.gpu_hours((*self._earlier_jobs, *jobs)),
            tests=merged.tests,
            flaky=tuple(map(masked, merged.flaky)),
            failures=tuple(map(self._masked_failure, merged.failures)),
            omitted=tuple(evolve(each, path=masked(each.path)) for each in omissions),
        )
        if self.result.image and image_digest:
            self._update(image=evolve(self.result.image, sha256=image_digest))

    def set_reused(self, earlier: Pass, omissions: tuple[Omission, ...]) -> None:
        self._update(
            gpu_hours=0.0,
            reused_from=earlier.run_key,
            tests=earlier.tests,
            image=earlier.image,
            omitted=omissions,
        )

    def archive_attempt(self, number: int) -> None:
        """Move an attempt's files and verdict aside, because another attempt follows."""
        result = self.result
        self.output.set_aside(number)
        self._earlier_jobs = result.jobs
        part = Part(number, result.outcome, result.reason, result.exit_code)
        self._update(
            earlier_attempts=(*result.earlier_attempts, part),
            tests=None,
            failures=(),
            flaky=(),
            omitted=(),
            complete=False,
        )

    def add_cost(self, dollars: float | None) -> None:
        if dollars is not None:
            self._update(cost_usd=round((self.result.cost_usd or 0) + dollars, 4))

    def _update(self, **fields: Any) -> None:
        self.result = evolve(self.result, **fields)

    def _masked_failure(self, failure: Failure) -> Failure:
        name, message = self._masked(failure.name), self._masked(failure.message)
        node_id = failure.node_id if name == failure.name else None  # it repeats the name
        return evolve(failure, name=name, message=message, node_id=node_id)

    def _masked(self, text: str) -> str:
        masker = Masker(self._secrets)
        return masker.feed(text.encode(errors="surrogatepass"), last=True).decode(errors="replace")

    # The local record.

    def save_launch(self) -> None:
        """Record that `run` was called. If that cannot be written, the run does not start."""
        self._launched = True
        self.store.save(self.record)

    def mark_ended(self) -> None:
        """Record that a run is over although its evidence can never be completed."""
        if self.record.state == records.ACTIVE:
            self._save(state=records.ENDED)

    def give_up_key(self) -> KeyInUseError:
        """Record that the key is another request's, and return the error that says so."""
        self._save(state=records.KEY_IN_USE)
        return KeyInUseError(
            f"Run key {self.record.run_key} belongs to a different request, so nothing was "
            "cancelled. To act on the run that has the key, repeat this command with a new folder "
            "as --output."
        )

    def _close_local_record(self) -> None:
        result, folder, changes = self.result, self._folder, {}
        never_submitted = not result.jobs and result.outcome is not Outcome.UNKNOWN
        ended = result.complete or (self._launched and never_submitted)
        if ended and self.record.state == records.ACTIVE:
            changes["state"] = records.ENDED
        stored = self._writing_to is folder and not folder.is_scratch
        if result.complete and stored and folder.sealed:
            changes["seal"] = folder.files.digest(ATTESTATION)
        if self._launched or result.complete:
            self._save(**changes)

    def _save(self, **changes: Any) -> None:
        """The run is past its launch, so a record that cannot be written must not fail it."""
        self.record = evolve(self.record, **changes)
        with contextlib.suppress(InputError):
            self.store.save(self.record)
