"""The asyncio API: the methods of the trio API, with events delivered in the caller's loop."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import trio

from slurmgate.bridge import Bridge
from slurmgate.controller import arguments
from slurmgate.controller import controller as native
from slurmgate.model.clusters import Cluster
from slurmgate.model.events import Event, Notify
from slurmgate.model.gpus import GpuReport
from slurmgate.model.request import PathLike, Request
from slurmgate.model.result import Check, Removal, Result, Status
from slurmgate.model.units import Duration

__all__ = ["Controller", "Run", "connect"]

_T = TypeVar("_T")
_Work = Callable[[native.Controller, Notify], Awaitable[_T]]


class Run:
    """A run that goes on in the background of its controller. Made by `start` and `attach`."""

    def __init__(self, run_key: str, pending: "_AsyncCall[Result]") -> None:
        self._run_key, self._pending = run_key, pending

    @property
    def run_key(self) -> str:
        return self._run_key

    async def wait(self) -> Result:
        """Wait for the result. Cancelling the wait does not cancel the run."""
        await _any_done(self._pending.call.ended)
        return self._pending.result()

    async def cancel(self) -> Result:
        """Cancel the job, collect what there is, and return the result."""
        self._pending.call.cancel()
        return await self.wait()


class Controller:
    """Made by `connect`. Its runs share one connection, and one's failure does not end another."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    async def run(self, request: Request, *, on_event: Notify | None = None) -> Result:
        """Run to the end. Cancelling the calling task cancels the job, and waits for that."""
        return await self._do(lambda c, notify: c.run(request, on_event=notify), on_event)

    async def start(self, request: Request, *, on_event: Notify | None = None) -> Run:
        """Start a run, and return once it passes the gate. Leaving `connect` cancels it."""
        return await self._spawn(lambda c, notify: c.start(request, on_event=notify), on_event)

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
        return await self._do(
            lambda c, notify: c.resume(
                run_key,
                output=output,
                controller_timeout=controller_timeout,
                wait=wait,
                signing_key=signing_key,
                on_event=notify,
            ),
            on_event,
        )

    async def attach(
        self,
        run_key: str,
        *,
        output: PathLike | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Run:
        """Like `resume`, but in the background."""
        return await self._spawn(
            lambda c, notify: c.attach(
                run_key, output=output, signing_key=signing_key, on_event=notify
            ),
            on_event,
        )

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
        """Collect a run's evidence. Raise InfrastructureError if its state cannot be confirmed."""
        return await self._do(
            lambda c, notify: c.finalize(
                run_key,
                cancel_if_active=cancel_if_active,
                deadline_seconds=deadline_seconds,
                output=output,
                signing_key=signing_key,
                on_event=notify,
            ),
            on_event,
        )

    async def status(self, run_key: str) -> Status:
        return await self._do(lambda c, _: c.status(run_key))

    async def logs(self, run_key: str, *, on_event: Notify, follow: bool = False) -> None:
        """Deliver the log from its start, as `Output` events."""
        await self._do(lambda c, notify: c.logs(run_key, on_event=notify, follow=follow), on_event)

    async def list(self) -> Sequence[Status]:
        """This account's runs, oldest first."""
        return await self._do(lambda c, _: c.list())

    async def gc(self, *, older_than: Duration = "7d", dry_run: bool = False) -> Sequence[Removal]:
        return await self._do(lambda c, _: c.gc(older_than=older_than, dry_run=dry_run))

    async def preflight(
        self, request: Request | None = None, *, submit: bool = False
    ) -> Sequence[Check]:
        """Check what a run will need. A request adds its resources, suite and image.

        With `submit`, also run one tiny job. Cancelling the calling task cancels it.
        """
        return await self._do(lambda c, _: c.preflight(request, submit=submit))

    async def gpus(self) -> GpuReport:
        """Report which GPUs are idle now. Raise InfrastructureError if they cannot be read."""
        return await self._do(lambda c, _: c.gpus())

    async def _do(self, work: _Work[_T], on_event: Notify | None = None) -> _T:
        pending = _AsyncCall(self._bridge, work, on_event)
        await pending.wait_or_cancel()
        return pending.result()

    async def _spawn(self, begin: _Work[native.Run], on_event: Notify | None) -> Run:
        key = Future[str]()

        async def run_to_end(controller: native.Controller, notify: Notify) -> Result:
            run = await begin(controller, notify)
            key.set_result(run.run_key)
            try:
                return await run.wait()
            except trio.Cancelled:
                with trio.CancelScope(shield=True):
                    return await run.cancel()
                raise

        pending = _AsyncCall(self._bridge, run_to_end, on_event)
        await pending.wait_or_cancel(key)
        if not key.done():
            pending.result()  # raises what stopped it
        return Run(key.result(), pending)


def connect(cluster: Cluster) -> contextlib.AbstractAsyncContextManager[Controller]:
    """Return a controller for the cluster. The connection opens when it is first needed."""
    return _connect(cluster)


@contextlib.asynccontextmanager
async def _connect(cluster: Cluster) -> AsyncIterator[Controller]:
    bridge = Bridge(cluster)
    try:
        await _any_done(opened := bridge.open())
        opened.result()
        yield Controller(bridge)
    finally:
        await _wait_shielded(closed := bridge.close())
        closed.result()


class _AsyncCall(Generic[_T]):
    """One call on the bridge, seen from asyncio.

    Its events and its end go through the same loop queue, so they arrive in order.
    """

    def __init__(self, bridge: Bridge, work: _Work[_T], on_event: Notify | None) -> None:
        self._on_event = arguments.listener(on_event)
        self._failure: Exception | None = None
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()

        def notify(event: Event) -> None:
            if on_event is not None:
                loop.call_soon_threadsafe(self._deliver, event, context=context)

        self.call = bridge.call(lambda controller: work(controller, notify))

    async def wait_or_cancel(self, *sooner: Future[Any]) -> None:
        try:
            await _any_done(self.call.ended, *sooner)
        except asyncio.CancelledError:
            self.call.cancel()
            await _wait_shielded(self.call.ended)
            raise

    def result(self) -> _T:
        if self._failure is not None:
            raise self._failure
        return self.call.ended.result()

    def _deliver(self, event: Event) -> None:
        if self._failure is None:
            try:
                self._on_event(event)
            except Exception as error:  # noqa: BLE001 (raised by `result`)
                self._failure = error
                self.call.cancel()


async def _any_done(*futures: Future[Any]) -> None:
    """Wait until any future is done. Unlike `asyncio.wrap_future`, this never cancels them."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    for future in futures:
        future.add_done_callback(wake)
    await done.wait()


async def _wait_shielded(future: Future[Any]) -> None:
    """Wait for `future`, and only then raise any cancellation, so that no job is left running."""
    cancellation = None
    while True:
        try:
            await _any_done(future)
            break
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
