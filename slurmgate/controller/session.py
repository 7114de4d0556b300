"""What surrounds a lifecycle on this machine: the local record, the output folder and the seal."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from slurmgate.controller import records
from slurmgate.controller.journal import Journal
from slurmgate.controller.records import LocalRecord, Records
from slurmgate.controller.verdict import Verdict
from slurmgate.evidence.folder import ATTESTATION, OutputFolder
from slurmgate.model.errors import InputError, KeyInUseError, RefusedError, SlurmgateError
from slurmgate.model.events import Began, Finished, Notice
from slurmgate.model.plan import Plan, RunRecord
from slurmgate.model.result import Outcome, Result
from slurmgate.workspace.callers import calling_as

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey


class Session:
    """One command's dealings with one run. `result` is set once it has ended, in whatever way."""

    def __init__(
        self,
        journal: Journal,
        store: Records,
        record: LocalRecord,
        signing_key: "SigningKey | None",
        folder: OutputFolder | None = None,
    ) -> None:
        self.journal, self.record = journal, record
        self._store, self._signing_key = store, signing_key
        assert journal.result.output
        self.folder = folder or OutputFolder.open(journal.result.output, record.run_key)
        self.earlier = self.folder.earlier()
        self._scratch: OutputFolder | None = None
        self._launched = False

    def remember_launch(self) -> None:
        """Before any network use, so that finalize can find the run whatever happens next."""
        self._launched = True
        self._store.save(self.record)

    def announce(self) -> None:
        self.journal.notify(Began(self.record.run_key, str(self.folder.files.path)))

    def take_output(self, may_write: bool = True) -> bool:
        """Write the evidence, or if it is not this controller's to write, only follow the run."""
        self.earlier = self.folder.earlier()
        if may_write and self.folder.try_lock():
            self.journal.write_to(self.folder)
            return True
        self._scratch = OutputFolder.scratch()
        self.journal.write_to(self._scratch)
        return False

    def own_sealed_result(self) -> Result | None:
        """Believed only if this machine recorded sealing it, since a checkout can plant one."""
        from slurmgate.evidence.verification import verify

        with contextlib.suppress(OSError, SlurmgateError):
            if self.record.seal and self.folder.files.digest(ATTESTATION) == self.record.seal:
                return verify(self.folder.files.path, allow_unsigned=True, allow_unreviewed=True)
        return None

    def launched_other_than(self, stored: RunRecord) -> bool:
        """Whether this output belongs to a request that wanted the key, and never had it."""
        same_output = Path(self.record.output) == self.journal.result.output
        mine, theirs = self.record.digest, stored.digest
        return same_output and None not in (mine, theirs) and mine != theirs

    def disowned(self) -> KeyInUseError:
        """The key is another request's, whose run is not this one's to cancel or collect."""
        self.record = evolve(self.record, state=records.KEY_IN_USE)
        self._update_record()
        return KeyInUseError(
            f"Run key {self.record.run_key} belongs to a different request, so nothing was "
            "cancelled. To act on the run that has the key, repeat this command with a new folder "
            "as --output."
        )

    def mark_ended(self) -> None:
        """For a run that can never be completed."""
        if self.record.state == records.ACTIVE:
            self.record = evolve(self.record, state=records.ENDED)
            self._update_record()

    def trust(self, stored: RunRecord) -> Plan:
        """The plan on the cluster, which the workload could have edited to say anything."""
        plan = stored.plan
        assert plan
        known = self.record.digest == plan.digest
        if plan.digest != stored.digest or plan.run_key != self.record.run_key:
            raise RefusedError(
                "The run's record on the cluster does not match its digest. It was altered."
            )
        key = self._signing_key
        if key and not known and not key.has_vouched_for(plan.full_digest, stored.signature):
            self._signing_key = None
            message = (
                "The evidence is not signed: neither this machine nor this key admitted the run."
            )
            self.journal.notify(Notice(message, warning=True))
        elif stored.signature and not key and not self.folder.sealed:
            message = "The run was started with a signing key, and this command has none."
            self.journal.notify(Notice(message, warning=True))
        self.journal.describe(plan, self.record.provenance if known else plan.provenance)
        return plan

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Whatever ends the block, the evidence says so afterwards."""
        journal = self.journal
        try:
            with journal.scope, calling_as(journal.caller):
                yield
        except SlurmgateError as error:
            self._note(error)
            raise
        finally:
            with trio.CancelScope(shield=True), contextlib.ExitStack() as stack:
                for folder in filter(None, (self.folder, self._scratch)):
                    stack.callback(folder.close)
                await self._finish()
        if journal.failure:
            raise journal.failure

    def _update_record(self) -> None:
        """The run is past its launch, so a record that cannot be written must not fail it."""
        with contextlib.suppress(InputError):
            self._store.save(self.record)

    def _note(self, error: SlurmgateError) -> None:
        if isinstance(error, KeyInUseError):
            self.record = evolve(self.record, state=records.KEY_IN_USE)
        result = self.journal.result
        if not result.jobs:
            outcome = Outcome.REFUSED if isinstance(error, RefusedError) else Outcome.INFRASTRUCTURE
            self.journal.conclude(Verdict(outcome, str(error)))

    async def _finish(self) -> None:
        if self.earlier and self.earlier.jobs and not self.journal.result.jobs:
            # What an earlier controller saw is worth more than this one's failure to see anything.
            self.journal.keeps_earlier = True
        result = await self.journal.finish(self._signing_key)
        never_submitted = (
            self._launched and not result.jobs and result.outcome is not Outcome.UNKNOWN
        )
        if self.record.state == records.ACTIVE and (result.complete or never_submitted):
            self.record = evolve(self.record, state=records.ENDED)
        stored = self.journal.writes_to(self.folder) and not self.folder.is_scratch
        if result.complete and stored and self.folder.sealed:
            self.record = evolve(self.record, seal=self.folder.files.digest(ATTESTATION))
        if self._launched or result.complete:
            self._update_record()
        self.journal.notify(Finished(result))
