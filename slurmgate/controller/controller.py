"""The trio API. The sync and asyncio APIs and the command line are all users of it."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import cast

import trio

from slurmgate.backends.base import CountsGpus
from slurmgate.backends.connections import Connections
from slurmgate.config import prepare
from slurmgate.config.project import Project
from slurmgate.config.workload import image_digest
from slurmgate.controller import arguments, housekeeping, inspection, lane
from slurmgate.controller.context import Context
from slurmgate.controller.finalize import finalize
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.resume import resume
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.events import Notify
from slurmgate.model.gpus import GpuReport
from slurmgate.model.request import Invocation, PathLike, Request
from slurmgate.model.result import Check, Removal, Result, Status
from slurmgate.model.settings import checked
from slurmgate.model.tasks import open_tasks
from slurmgate.model.units import Duration, parse_duration, parse_wait

Ready = trio.TaskStatus[Recorder]  # told once the input has been accepted


class _BackgroundCommand:
    """A `run` or `resume` in the background. Its failure reaches only whoever waits for it."""

    def __init__(self, function: Callable[[Ready], Awaitable[Result]]) -> None:
        self.scope = trio.CancelScope()
        self._function, self._done = function, trio.Event()
        self._recorder: Recorder | None = None
        self._failure: Exception | None = None

    async def work(self, task_status: trio.TaskStatus[None]) -> None:
        self._starter = task_status
        try:
            with self.scope:
                await self._function(cast(Ready, self))
        except Exception as error:
            if self._recorder is None:
                raise  # to the starter, who is still waiting
            self._failure = error
        finally:
            self._done.set()

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._starter.started()

    async def result(self) -> Result:
        await self._done.wait()
        assert self._recorder
        if failure := self._failure or self._recorder.notifier.failure:
            raise failure
        return self._recorder.result


class Run:
    """A run that goes on in the background of its controller. Made by `start` and `attach`."""

    def __init__(self, run_key: str, command: _BackgroundCommand) -> None:
        self._run_key, self._command = run_key, command

    @property
    def run_key(self) -> str:
        return self._run_key

    async def wait(self) -> Result:
        """Cancelling this wait leaves the run going."""
        return await self._command.result()

    async def cancel(self) -> Result:
        """Cancel the job, collect what there is, and return the result."""
        self._command.scope.cancel()
        return await self.wait()


class Controller:
    """Made by `connect`. All of its runs share one connection, and fail apart from each other."""

    def __init__(self, context: Context, background: trio.Nursery) -> None:
        self._open_context, self._background = context, background

    @property
    def _context(self) -> Context:
        if self._background.cancel_scope.cancel_called:
            raise arguments.closed()
        return self._open_context

    async def run(self, request: Request, *, on_event: Notify | None = None) -> Result:
        """Run to the end. Cancelling the calling task cancels the job."""
        return await lane.run(
            self._context, request, _accept(request), arguments.listener(on_event)
        )

    async def start(self, request: Request, *, on_event: Notify | None = None) -> Run:
        """Return once the gate is passed. Leaving `connect` cancels what still runs."""
        key = _accept(request)
        return await self._spawn(
            key,
            functools.partial(lane.run, self._context, request, key, arguments.listener(on_event)),
        )

    async def resume(
        self,
        run_key: str,
        *,
        output: PathLike | None = None,
        controller_timeout: Duration | None = None,
        wait: Duration | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Result:
        """Follow a run that is detached, or whose controller died, to its end.

        With `wait`, return by then with `still_going` set, and never cancel the run.
        """
        arguments.evidence(output, signing_key)
        timeout = (
            None
            if controller_timeout is None
            else checked("controller_timeout", controller_timeout, parse_wait)
        )
        return await resume(
            self._context,
            run_key,
            output,
            timeout,
            signing_key,
            arguments.listener(on_event),
            wait=None if wait is None else checked("wait", wait, parse_duration),
            if_lane=lane.follow,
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
        work = functools.partial(
            resume, self._context, run_key, output, None, signing_key, arguments.listener(on_event)
        )
        return await self._spawn(run_key, functools.partial(work, if_lane=lane.follow))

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
        return await finalize(
            self._context,
            run_key,
            output,
            cancel_if_active,
            budget,
            signing_key,
            arguments.listener(on_event),
            if_lane=lane.finalize,
        )

    async def status(self, run_key: str) -> Status:
        backend = self._context.backend(self._context.recall(run_key)[0])
        async with inspection.answered_soon():
            return await inspection.status(backend, run_key, trio.current_time())

    async def logs(self, run_key: str, *, on_event: Notify, follow: bool = False) -> None:
        """Give the log from its start, as `Output` events."""
        arguments.switches(follow=follow)
        backend = self._context.backend(self._context.recall(run_key)[0])
        await inspection.logs(backend, run_key, arguments.listener(on_event), follow)

    async def list(self) -> Sequence[Status]:
        """This account's runs, oldest first."""
        return await inspection.list_all(self._context.backend(self._context.cluster))

    async def gc(self, *, older_than: Duration = "7d", dry_run: bool = False) -> Sequence[Removal]:
        arguments.switches(dry_run=dry_run)
        seconds = checked("older_than", older_than, parse_duration)
        backend = self._context.backend(self._context.cluster)
        removals = await housekeeping.collect_garbage(backend, seconds, dry_run)
        records, cluster = self._context.records, self._context.cluster
        removed = {removal.name for removal in removals if removal.kind == "run"}
        unused = records.unused_evidence(cluster, removed, seconds)
        removals += housekeeping.remove_evidence(unused, dry_run)
        if not dry_run:
            records.end(removed, cluster)
            records.forget_ended(max(seconds, 86400))
        return removals

    async def preflight(
        self, request: Request | None = None, *, submit: bool = False
    ) -> Sequence[Check]:
        """Check what a run will need. A request adds its resources, suite and image.

        With `submit`, also run one tiny job. Cancelling the calling task cancels it.
        """
        from slurmgate.controller import preflight, probe  # a run need not load these

        arguments.switches(submit=submit)
        if request is not None:
            arguments.request(request)
        context, project = self._context, None
        if request and (request.suite or _in_repository(request.controller_dir)):
            project = await trio.to_thread.run_sync(Project.open, request, context.invocation)
        request = request or Request()
        cluster = project.complete(context.cluster) if project else context.cluster
        reuse = request.reuse_image_sha
        image = None if reuse is None else checked("reuse_image_sha", reuse, image_digest)
        asked = prepare.needs(project, cluster, request)
        if not submit:
            return await preflight.check(context.backend(cluster), asked, image)
        if project and context.invocation.unreviewed_pipeline:
            raise RefusedError(
                "This is a pull-request or merge-request pipeline, so its config is unreviewed and "
                "must not choose a job's options. Use --submit from a protected branch."
            )
        wait = probe.QUEUE_TIMEOUT if request.queue_timeout is None else asked.queue_timeout
        return await preflight.check_with_job(context, cluster, asked, image, wait)

    async def gpus(self) -> GpuReport:
        """Which GPUs are idle now. Raises InfrastructureError if it could not look."""
        cluster = self._context.cluster
        if not isinstance(backend := self._context.backend(cluster), CountsGpus):
            raise InputError(
                f"The {cluster.backend} back end has no standing GPUs for `gpus` to count. "
                "Choose another with --backend."
            )
        return await backend.gpus()

    async def _spawn(self, key: str, work: Callable[[Ready], Awaitable[Result]]) -> Run:
        command = _BackgroundCommand(work)
        await self._background.start(command.work)
        return Run(key, command)


def connect(cluster: Cluster) -> contextlib.AbstractAsyncContextManager[Controller]:
    """A controller for the cluster. The connection is opened when it is first needed."""
    return connect_from(cluster, Invocation())


@contextlib.asynccontextmanager
async def connect_from(cluster: Cluster, invocation: Invocation) -> AsyncIterator[Controller]:
    arguments.cluster(cluster)
    if not trio.lowlevel.in_trio_task():
        raise InputError("slurmgate.connect is for trio. Under asyncio, use slurmgate.aio.connect.")
    kind = Controller
    if getattr(cluster, "served", None):
        from slurmgate.controller.served import ServedController as kind
    async with open_tasks() as carriers:
        connections = Connections(carriers)
        try:
            async with open_tasks() as background:
                yield kind(Context(cluster, connections, invocation), background)
                background.cancel_scope.cancel()
        finally:
            connections.close_all()


def _accept(request: Request) -> str:
    """Check the types in a request, and return its run key."""
    arguments.request(request)
    return prepare.new_key() if request.run_key is None else prepare.checked_key(request.run_key)


def _in_repository(folder: PathLike) -> bool:
    path = os.path.abspath(folder)
    return os.path.lexists(f"{path}/.git") or (
        path != "/" and _in_repository(os.path.dirname(path))
    )
