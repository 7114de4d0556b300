"""One suite of a lane, as one command sees it: an ordinary run with a folder in the lane's output.

Only evidence that this machine has sealed for the suite's exact plan counts. Its digests are what
the next suite's inputs are checked against, and what the lane's seal covers.
"""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING

import trio
from attrs import evolve, frozen

from slurmgate.agent import globs, layout
from slurmgate.backends.base import Backend
from slurmgate.controller import finalize, records, verdict
from slurmgate.controller.active_run import ActiveRun
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.records import LocalRecord, Records
from slurmgate.controller.resume import follow_existing, warn_of_lease
from slurmgate.controller.run import run_attempts
from slurmgate.evidence import attestation
from slurmgate.evidence.folder import ARTIFACTS, ATTESTATION, OutputFolder, suite_folder
from slurmgate.model.errors import InfrastructureError, RefusedError, SlurmgateError
from slurmgate.model.events import Began, Event, InSuite, Notify
from slurmgate.model.plan import LaneSuite
from slurmgate.model.result import Result
from slurmgate.workspace import lanes
from slurmgate.workspace.artifacts import NO_MATCH
from slurmgate.workspace.folders import RunFolder
from slurmgate.workspace.inputs import InputFile, InputFiles
from slurmgate.workspace.staging import Stager, Tree

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey


@frozen
class Supplies:
    """What staging a suite takes. `run` has it at hand, and `resume` reads the lane's folder."""

    tree: Tree
    secrets: Mapping[str, str]


@frozen(kw_only=True)
class Shared:
    """What the suites of a lane have in common during one command."""

    lane: RunFolder
    backend: Backend
    output: OutputFolder  # the lane's
    record: LocalRecord  # the lane's
    records: Records  # the suites'
    signing_key: "SigningKey | None"
    notify: Notify


@frozen(kw_only=True)
class Manner:
    """How a command attends to the suites."""

    detach: bool = False
    leave_at: float | None = None  # with `wait`: when to leave, and never to cancel
    timeout: float | None = None  # in place of each plan's controller timeout


class SuiteRun:
    def __init__(self, suite: LaneSuite, shared: Shared, supplies: Supplies | None) -> None:
        self.suite, self.name, self.plan = suite, suite.name, suite.plan
        self._shared, self._supplies = shared, supplies
        self._inputs: Sequence[InputFiles] = ()
        self.result: Result | None = None
        self.error: SlurmgateError | None = None
        self.has_started = False  # whether a job has claimed its attempt
        self.sealed: dict[str, str] = {}  # the digests of its evidence, once that is complete

    def take_inputs(self, inputs: Sequence[InputFiles]) -> None:
        self._inputs = inputs
        self.plan = evolve(self.plan, inputs=tuple(each.in_plan for each in inputs))

    async def attend(self, manner: Manner) -> None:
        """Start the suite or follow it, with its retries, until it ends or is left to itself."""
        for _ in range(2 * (self.plan.retries + 2)):  # an attempt is started, and then followed
            run = await self._find()
            if run and await self._take_sealed_result(run) and not self._may_retry(run):
                break
            followed = _has_begun(run) and not self.sealed and not self._supplies
            await (self._follow(manner) if followed else self._start(manner))
            assert self.result
            has_time = manner.leave_at is not None and trio.current_time() < manner.leave_at
            if not self._may_retry(run) and not (
                self.result.still_going and has_time and not followed
            ):
                break
        # Only a command that leaves the suite to a later one keeps its secrets for a retry.
        is_left = manner.detach or manner.leave_at is not None
        if self.sealed or (
            self.result and self.result.jobs and not (self.plan.retries and is_left)
        ):
            await lanes.drop_secrets(self._shared.lane, self.suite)

    async def collect(self, deadline: float) -> None:
        """Take `finalize`'s steps, which start nothing and wait for nothing."""
        run = await self._find()
        if run and _has_begun(run) and not await self._take_sealed_result(run):
            async with self._command() as active:
                await finalize.take_steps(active, False, deadline - trio.current_time())

    async def artifacts(self) -> InputFiles:
        """List what a suite that has passed hands on. Reports are left out: they hold times."""
        assert self.result
        plan, files, wanted = self.plan, [], self.plan.reports.artifacts
        with contextlib.closing(self._open_folder()) as folder, folder.writing():
            for path, digest in sorted(self.sealed.items()):
                name = path.removeprefix(f"{ARTIFACTS}/")
                in_tree = name.partition("/")[2] if plan.shards > 1 else name
                if name != path and any(globs.matches(each, in_tree) for each in wanted):
                    files.append(InputFile(name, folder.files.size(path), digest))
        key, number = plan.run_key, len(self.result.earlier_attempts) + 1
        if self.result.reused_from:  # a wrong place can do no harm, since each copy is checked
            run = await self._find()
            if earlier := run and run.record.ticket and run.record.ticket.earlier:
                key, number = earlier.run_key, earlier.attempt
        made_in = layout.attempt(layout.run(self._shared.lane.workspace.root, key), number)
        return InputFiles(
            need=self.name, files=tuple(files), attempt_folder=made_in, shards=plan.shards
        )

    @property
    def has_retry_left(self) -> bool:
        if not (result := self.result) or not self.sealed or self._shared.lane.stopped:
            return False
        return verdict.allows_retry(self.plan, len(result.earlier_attempts) + 1, result.outcome)

    @property
    def missing_artifact(self) -> str | None:
        """Say which artifact was made but not collected, and so cannot be handed on."""
        for each in self.result.omitted if self.result else ():
            if each.path.startswith(f"{ARTIFACTS}/") and each.reason != NO_MATCH:
                return f"{each.path} of {self.name} was left out, since {each.reason}"
        return None

    # The steps of `run` and of `resume`.

    async def _start(self, manner: Manner) -> None:
        plan, shared = self.plan, self._shared
        try:
            supplies = self._supplies or Supplies(
                await lanes.held_tree(shared.lane, self.suite),
                await lanes.held_secrets(shared.lane, self.suite),
            )
        except InfrastructureError:
            if self.sealed or not _has_begun(await self._find()):
                raise
            await self._follow(manner)  # another controller was first, and has cleared them
            return

        async def read_tree() -> Tree:
            return supplies.tree

        launch, signer = shared.backend.launch(plan), shared.signing_key
        async with self._command(supplies.secrets) as active:
            if manner.leave_at is not None:
                active.never_cancel()
            active.expect_existing(plan.digest)
            active.recorder.take_output()
            stager = Stager(plan, launch, supplies.secrets, read_tree, active.notify, self._inputs)
            async with active.cancelling_on_exit(manner.timeout or plan.controller_timeout):
                signature = signer.vouch_for(plan.full_digest) if signer else None
                detach = manner.detach or manner.leave_at is not None
                await run_attempts(active, plan, stager, signature, detach)
            if active.recorder.result.still_going:
                warn_of_lease(active, plan.lease)
            await active.tidy()

    async def _follow(self, manner: Manner) -> None:
        wait = manner.leave_at and max(manner.leave_at - trio.current_time(), 0)
        async with self._command() as active:
            await follow_existing(active, manner.timeout, wait=wait, retries=False)

    @contextlib.asynccontextmanager
    async def _command(self, secrets: Mapping[str, str] | None = None) -> AsyncIterator[ActiveRun]:
        """Write the suite's evidence anew. What it finds is kept however the block ends."""
        self.sealed = {}
        with contextlib.closing(self._open_folder()) as folder:
            folder.files.remove(ATTESTATION)
        recorder = self._new_recorder()
        recorder.set_plan(self.plan, self.plan.provenance, (secrets or {}).values())
        active = ActiveRun(self.plan.run_key, self._shared.backend, recorder)
        try:
            async with recorder.sealing():
                recorder.save_launch()
                yield active
        finally:
            self.result, self.has_started = recorder.result, active.has_started
            self._read_seal(recorder.record)

    # What is known already.

    async def _find(self) -> RunFolder | None:
        run = await self._shared.lane.workspace.find(self.plan.run_key)
        if run and run.record.digest not in (None, self.plan.digest):
            raise RefusedError(
                f"The run {run.key} on the cluster is not this suite with these inputs. One of "
                "them was altered, or is left from an earlier lane. Choose another --run-key."
            )
        return run

    async def _take_sealed_result(self, run: RunFolder) -> bool:
        """Use what an earlier command sealed, unless the run has had another attempt since."""
        if not self.sealed:
            recorder = self._new_recorder()
            with contextlib.closing(recorder):
                if await trio.to_thread.run_sync(recorder.use_own_sealed_result, self.plan.digest):
                    self.result = recorder.result
                    self._read_seal(recorder.record)
        if self.result and len(run.attempts) > len(self.result.earlier_attempts) + 1:
            self.sealed = {}
        return bool(self.sealed)

    def _may_retry(self, run: RunFolder | None) -> bool:
        return self.has_retry_left and not (run and run.stopped)

    def _read_seal(self, record: LocalRecord) -> None:
        result = self.result
        if result and result.complete and result.request_sha256 == self.plan.digest:
            with contextlib.closing(self._open_folder()) as folder:
                self.sealed = attestation.digests(folder, record.seal)

    # Its place on this machine.

    def _open_folder(self) -> OutputFolder:
        return self._shared.output.subfolder(suite_folder(self.name))

    def _new_recorder(self) -> Recorder:
        shared, plan = self._shared, self.plan
        with contextlib.closing(self._open_folder()) as folder:
            path = folder.files.path
        before = shared.records.find(plan.run_key, shared.record.origin, None, path)
        same = before and (before.output, before.digest) == (str(path), plan.digest)
        record = evolve(
            shared.record,
            run_key=plan.run_key,
            output=str(path),
            digest=plan.digest,
            state=records.ACTIVE,
            provenance=plan.provenance,
            lane_digest=None,
            seal=before.seal if before and same else None,
        )
        return Recorder(shared.records, record, plan.backend, path, self.notify, shared.signing_key)

    def notify(self, event: Event) -> None:
        if not isinstance(event, Began):
            self._shared.notify(InSuite(self.name, event))


def _has_begun(run: RunFolder | None) -> bool:
    return run is not None and bool(run.attempts or run.stopped or run.is_reused)
