"""run, resume and finalize: each sets up a session and takes a lifecycle through it."""

import functools
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from slurmgate import backends
from slurmgate.backends.base import Backend
from slurmgate.backends.links import Links
from slurmgate.config.prepare import Prepared, checked_key, prepare
from slurmgate.config.project import fill
from slurmgate.controller import records, rejoining
from slurmgate.controller.journal import Journal
from slurmgate.controller.launching import Launcher
from slurmgate.controller.lifecycle import Lifecycle
from slurmgate.controller.records import LocalRecord, Origin, Records
from slurmgate.controller.session import Session
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.events import Notice, Notify
from slurmgate.model.request import Invocation, PathLike, Request
from slurmgate.model.result import Outcome, Result
from slurmgate.workspace.staging import Trees

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey

Ready = trio.TaskStatus[Journal]  # reported once the input has been accepted


class Commands:
    def __init__(self, cluster: Cluster, links: Links, invocation: Invocation) -> None:
        self.cluster, self.invocation, self.records = cluster, invocation, Records()
        self._links, self._trees = links, Trees()
        self._backends: dict[str, Backend] = {}
        self._gate_slots = trio.CapacityLimiter(4)

    def backend(self, cluster: Cluster) -> Backend:
        """Runs on one standing cluster share its back end, and so its queries."""
        backend = self._backends.get(repr(cluster)) or backends.create(cluster, self._links)
        if backend.keeps_workspace:
            self._backends[repr(cluster)] = backend
        return backend

    def recall(
        self, key: str, output: PathLike | None = None
    ) -> tuple[Cluster, LocalRecord | None]:
        """The cluster with the settings, such as the remote root, that the run was started with."""
        path = None if output is None else Path(os.path.abspath(output))
        record = self.records.find(checked_key(key), self._origin("."), self.cluster, path)
        return fill(self.cluster, record.cluster if record else None), record

    async def run(self, request: Request, key: str, on_event: Notify, task_status: Ready) -> Result:
        signing_key = _signing_key(request.signing_key)
        cluster, prepared = self.cluster, None
        try:
            gate = functools.partial(prepare, cluster, request, self.invocation, key)
            prepared = await trio.to_thread.run_sync(
                gate, abandon_on_cancel=True, limiter=self._gate_slots
            )
            cluster = prepared.cluster
            backend = self.backend(cluster)
        except RefusedError:
            session = self._launch_session(request, key, cluster, prepared, on_event, signing_key)
            async with session.open():
                session.remember_launch()
                session.take_output(may_write=not _holds_a_run(session))
                raise
        backend.launch(prepared.plan)
        session = self._launch_session(request, key, cluster, prepared, on_event, signing_key)
        async with session.open():
            session.remember_launch()
            task_status.started(session.journal)
            await self._launch(session, backend, prepared, signing_key, request.detach)
        return _unless_refused(session.journal.result)

    async def resume(
        self,
        key: str,
        output: PathLike | None,
        timeout: float | None,
        signing_key: str | bytes | None,
        on_event: Notify,
        task_status: Ready,
    ) -> Result:
        session, lifecycle = self._rejoin(key, output, signing_key, on_event)
        async with session.open():
            task_status.started(session.journal)
            session.announce()
            await rejoining.resume(lifecycle, session, timeout)
        return _unless_refused(session.journal.result)

    async def finalize(
        self,
        key: str,
        output: PathLike | None,
        cancel: bool,
        budget: float,
        signing_key: str | bytes | None,
        on_event: Notify,
    ) -> Result:
        unusable = None
        try:
            session, lifecycle = self._rejoin(key, output, signing_key, on_event)
        except InputError as error:
            if not cancel:
                raise
            # A bad output folder or signing key must not keep the job alive.
            unusable = error
            session, lifecycle = self._rejoin(key, output, None, on_event, OutputFolder.scratch())
        async with session.open():
            session.announce()
            if session.record.state == records.KEY_IN_USE:
                raise session.disowned()
            await rejoining.finalize(lifecycle, session, cancel, budget)
        if unusable:
            raise InputError(f"The run has ended, but no evidence was stored. {unusable}")
        return session.journal.result

    async def _launch(
        self,
        session: Session,
        backend: Backend,
        prepared: Prepared,
        signing_key: "SigningKey | None",
        detach: bool,
    ) -> None:
        plan, journal, earlier = prepared.plan, session.journal, session.earlier
        lifecycle = Lifecycle(plan.run_key, backend, journal)
        signature = signing_key.vouch_for(plan.full_digest) if signing_key else None
        launcher = Launcher(lifecycle, prepared, self._trees, signature, detach)
        if earlier and _holds_a_run(session):
            if earlier.request_sha256 != plan.digest or (
                session.folder.sealed and not await launcher.has_retry_left(earlier)
            ):
                # That evidence must stand, so this can only be a second look at its run.
                session.announce()
                await rejoining.resume(lifecycle, session, plan.controller_timeout, plan.digest)
                return
            lifecycle.seeks = launcher.owns
        if not session.take_output():
            journal.notify(Notice("Another controller is writing this run's evidence."))
        session.announce()
        for warning in prepared.warnings:
            journal.notify(Notice(warning, warning=True))
        await lifecycle.guarded(launcher.launch, plan.controller_timeout)
        await lifecycle.tidy()

    def _launch_session(
        self,
        request: Request,
        key: str,
        cluster: Cluster,
        prepared: Prepared | None,
        on_event: Notify,
        signing_key: "SigningKey | None",
    ) -> Session:
        digest = prepared.plan.digest if prepared else None
        origin = self._origin(request.controller_dir)
        record = self._new_record(key, cluster, origin, request.output, digest)
        before = self.records.find(key, origin, cluster, Path(record.output))
        if before and (before.output, before.digest) == (record.output, digest):
            record = evolve(record, seal=before.seal)
        journal = Journal(key, cluster.backend, Path(record.output), on_event)
        if prepared:
            record = evolve(record, provenance=prepared.plan.provenance)
            journal.describe(prepared.plan, record.provenance)
            journal.secrets = list(prepared.secrets.values())
        return Session(journal, self.records, record, signing_key)

    def _rejoin(
        self,
        key: str,
        output: PathLike | None,
        signing_key: str | bytes | None,
        on_event: Notify,
        folder: OutputFolder | None = None,
    ) -> tuple[Session, Lifecycle]:
        cluster, record = self.recall(key, output)
        backend = self.backend(cluster)
        elsewhere = record and output is not None and record.output != os.path.abspath(output)
        if record is None or (elsewhere and record.state == records.KEY_IN_USE):
            record = self._new_record(key, cluster, self._origin("."), output, None)
        path = Path(record.output if output is None else os.path.abspath(output))
        journal = Journal(key, cluster.backend, path, on_event)
        session = Session(journal, self.records, record, _signing_key(signing_key), folder)
        return session, Lifecycle(key, backend, journal)

    def _new_record(
        self,
        key: str,
        cluster: Cluster,
        origin: Origin,
        output: PathLike | None,
        digest: str | None,
    ) -> LocalRecord:
        path = self.records.default_output(key, cluster, digest) if output is None else output
        return LocalRecord(
            run_key=key,
            origin=origin,
            backend=cluster.backend,
            settings=records.settings_of(cluster),
            output=os.path.abspath(path),
            digest=digest,
            started_at=time.time(),
        )

    def _origin(self, folder: PathLike) -> Origin:
        return Origin(os.path.realpath(folder), self.invocation.ci_job)


def _holds_a_run(session: Session) -> bool:
    """Whether the output has evidence worth keeping, as against a refusal to start."""
    earlier = session.earlier
    return bool(
        earlier and (earlier.jobs or (earlier.outcome is Outcome.UNKNOWN and earlier.source))
    )


def _unless_refused(result: Result) -> Result:
    if result.outcome is Outcome.REFUSED:
        raise RefusedError(result.reason)
    return result


def _signing_key(text: str | bytes | None) -> "SigningKey | None":
    if text is None:
        return None
    from slurmgate.evidence.keys import SigningKey

    return SigningKey(text)
