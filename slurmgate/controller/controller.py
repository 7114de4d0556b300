"""The trio API. The sync and asyncio APIs and the command line are all users of it."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import cast

import trio

from slurmgate.backends.base import CountsGpus
from slurmgate.backends.links import Links
from slurmgate.config import prepare
from slurmgate.config.project import Project
from slurmgate.config.workload import image_digest
from slurmgate.controller import arguments, housekeeping, inspection, preflight
from slurmgate.controller.commands import Commands, Ready
from slurmgate.controller.journal import Journal
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError
from slurmgate.model.events import Notify
from slurmgate.model.gpus import GpuReport
from slurmgate.model.request import Invocation, PathLike, Request
from slurmgate.model.result import Check, Removal, Result, Status
from slurmgate.model.settings import checked
from slurmgate.model.tasks import open_tasks
from slurmgate.model.units import Duration, parse_duration, parse_wait


class _Errand:
    """Work in the background. It keeps its failure for its own waiter, away from the others."""

    def __init__(self, work: Callable[[Ready], Awaitable[Result]]) -> None:
        self.scope = trio.CancelScope()
        self._work, self._done = work, trio.Event()
        self._journal: Journal | None = None
        self._failure: Exception | None = None

    async def attend(self, task_status: trio.TaskStatus[None]) -> None:
        self._starter = task_status
        try:
            with self.scope:
                await self._work(cast(Ready, self))
        except Exception as error:
            if self._journal is None:
                raise  # to the starter, who is still waiting
            self._failure = error
        finally:
            self._done.set()

    def started(self, journal: Journal) -> None:
        self._journal = journal
        self._starter.started()

    async def result(self) -> Result:
        await self._done.wait()
        assert self._journal
        if failure := self._failure or self._journal.failure:
            raise failure
        return self._journal.result


class Run:
    """A run that goes on in the background of its controller. Made by `start` and `attach`."""

    def __init__(self, run_key: str, errand: _Errand) -> None:
        self._run_key, self._errand = run_key, errand

    @property
    def run_key(self) -> str:
        return self._run_key

    async def wait(self) -> Result:
        """Cancelling this wait leaves the run going."""
        return await self._errand.result()

    async def cancel(self) -> Result:
        """Cancel the job, collect what there is, and return the result."""
        self._errand.scope.cancel()
        return await self.wait()


class Controller:
    """Made by `connect`. All of its runs share one connection, and fail apart from each other."""

    def __init__(self, commands: Commands, background: trio.Nursery) -> None:
        self._open_commands, self._background = commands, background

    @property
    def _commands(self) -> Commands:
        if self._background.cancel_scope.cancel_called:
            raise arguments.closed()
        return self._open_commands

    async def run(self, request: Request, *, on_event: Notify | None = None) -> Result:
        """Run to the end. Cancelling the calling task cancels the job."""
        return await self._commands.run(
            request, _accept(request), arguments.listener(on_event), trio.TASK_STATUS_IGNORED
        )

    async def start(self, request: Request, *, on_event: Notify | None = None) -> Run:
        """Return once the gate is passed. Leaving `connect` cancels what still runs."""
        key = _accept(request)
        return await self._spawn(
            key, functools.partial(self._commands.run, request, key, arguments.listener(on_event))
        )

    async def resume(
        self,
        run_key: str,
        *,
        output: PathLike | None = None,
        controller_timeout: Duration | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Result:
        """Follow a run that is detached, or whose controller died, to its end."""
        arguments.evidence(output, signing_key)
        timeout = (
            None
            if controller_timeout is None
            else checked("controller_timeout", controller_timeout, parse_wait)
        )
        return await self._commands.resume(
            run_key,
            output,
            timeout,
            signing_key,
            arguments.listener(on_event),
            trio.TASK_STATUS_IGNORED,
        )

    async def attach(
        self,
        run_key: str,
        *,
        output: PathLike | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Run:
        """`resume` in the background."""
        arguments.evidence(output, signing_key)
        resume = functools.partial(
            self._commands.resume, run_key, output, None, signing_key, arguments.listener(on_event)
        )
        return await self._spawn(run_key, resume)

    async def finalize(
        self,
        run_key: str,
        *,
        cancel_if_active: bool = False,
        deadline_seconds: float = 240,
        output: PathLike | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Result:
        """Collect what there is. Raises InfrastructureError if it could not ask or confirm."""
        arguments.evidence(output, signing_key)
        arguments.switches(cancel_if_active=cancel_if_active)
        budget = checked("deadline_seconds", deadline_seconds, parse_wait)
        return await self._commands.finalize(
            run_key, output, cancel_if_active, budget, signing_key, arguments.listener(on_event)
        )

    async def status(self, run_key: str) -> Status:
        backend = self._commands.backend(self._commands.recall(run_key)[0])
        async with inspection.answered_soon():
            return await inspection.status(backend, run_key, trio.current_time())

    async def logs(self, run_key: str, *, on_event: Notify, follow: bool = False) -> None:
        """Give the log from its start, as `Output` events."""
        arguments.switches(follow=follow)
        backend = self._commands.backend(self._commands.recall(run_key)[0])
        await inspection.logs(backend, run_key, arguments.listener(on_event), follow)

    async def list(self) -> Sequence[Status]:
        """This account's runs, oldest first."""
        return await inspection.list_all(self._commands.backend(self._commands.cluster))

    async def gc(self, *, older_than: Duration = "7d", dry_run: bool = False) -> Sequence[Removal]:
        arguments.switches(dry_run=dry_run)
        seconds = checked("older_than", older_than, parse_duration)
        backend = self._commands.backend(self._commands.cluster)
        removals = await housekeeping.collect_garbage(backend, seconds, dry_run)
        records, cluster = self._commands.records, self._commands.cluster
        removed = {removal.name for removal in removals if removal.kind == "run"}
        unused = records.unused_evidence(cluster, removed, seconds)
        removals += housekeeping.remove_evidence(unused, dry_run)
        if not dry_run:
            records.end(removed, cluster)
            records.forget_ended(max(seconds, 86400))
        return removals

    async def preflight(self, request: Request | None = None) -> Sequence[Check]:
        """Check what a run will need. A request adds its partitions, suite and image."""
        if request is not None:
            arguments.request(request)
        commands, project = self._commands, None
        if request and (request.suite or _in_repository(request.controller_dir)):
            project = await trio.to_thread.run_sync(Project.open, request, commands.invocation)
        request = request or Request()
        cluster = project.complete(commands.cluster) if project else commands.cluster
        reuse = request.reuse_image_sha
        image = None if reuse is None else checked("reuse_image_sha", reuse, image_digest)
        return await preflight.check(
            commands.backend(cluster), prepare.needs(project, cluster, request), image
        )

    async def gpus(self) -> GpuReport:
        """Which GPUs are idle now. Raises InfrastructureError if it could not look."""
        cluster = self._commands.cluster
        if not isinstance(backend := self._commands.backend(cluster), CountsGpus):
            raise InputError(
                f"The {cluster.backend} back end has no standing GPUs for `gpus` to count. "
                "Choose another with --backend."
            )
        return await backend.gpus()

    async def _spawn(self, key: str, work: Callable[[Ready], Awaitable[Result]]) -> Run:
        errand = _Errand(work)
        await self._background.start(errand.attend)
        return Run(key, errand)


def connect(cluster: Cluster) -> contextlib.AbstractAsyncContextManager[Controller]:
    """A controller for the cluster. The connection is opened when it is first needed."""
    return connect_from(cluster, Invocation())


@contextlib.asynccontextmanager
async def connect_from(cluster: Cluster, invocation: Invocation) -> AsyncIterator[Controller]:
    arguments.cluster(cluster)
    if not trio.lowlevel.in_trio_task():
        raise InputError("slurmgate.connect is for trio. Under asyncio, use slurmgate.aio.connect.")
    async with open_tasks() as carriers:
        links = Links(carriers)
        try:
            async with open_tasks() as background:
                yield Controller(Commands(cluster, links, invocation), background)
                background.cancel_scope.cancel()
        finally:
            links.close_all()


def _accept(request: Request) -> str:
    """Check the types in a request, and return its run key."""
    arguments.request(request)
    return prepare.new_key() if request.run_key is None else prepare.checked_key(request.run_key)


def _in_repository(folder: PathLike) -> bool:
    path = os.path.abspath(folder)
    return os.path.lexists(f"{path}/.git") or (
        path != "/" and _in_repository(os.path.dirname(path))
    )
