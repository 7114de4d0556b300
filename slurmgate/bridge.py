"""Run a trio controller in its own thread, for the sync and asyncio APIs.

On the main thread, trio would install a handler for SIGINT.
"""

import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import trio

from slurmgate.controller import arguments
from slurmgate.controller.controller import Controller, connect
from slurmgate.model.clusters import Cluster

T = TypeVar("T")
Action = Callable[[Controller], Awaitable[T]]


class Call(Generic[T]):
    """One action. `ended` is set only when it has finished, including clean-up after a cancel."""

    def __init__(self, action: Action[T], token: trio.lowlevel.TrioToken) -> None:
        self.ended = Future[T]()
        self._action, self._token, self._scope = action, token, trio.CancelScope()

    def cancel(self) -> None:
        _cancel_soon(self._token, self._scope)

    async def perform(self, controller: Controller) -> None:
        with self._scope:
            try:
                self.ended.set_result(await self._action(controller))
            except trio.Cancelled:
                # A caller that asked for the cancel ignores this. Any other learns that the
                # controller closed.
                self.ended.set_exception(arguments.closed())
                raise
            except BaseException as error:  # noqa: BLE001 (passed to this call's caller only)
                self.ended.set_exception(error)


class Bridge:
    """Owns the trio thread. Its methods never block, so threads and event loops can use it."""

    _token: trio.lowlevel.TrioToken
    _controller: Controller
    _calls: trio.Nursery

    def __init__(self, cluster: Cluster) -> None:
        arguments.cluster(cluster)
        self._cluster = cluster
        self._opened, self._closing, self._closed = Future[None](), Future[None](), Future[None]()
        self._thread = threading.Thread(target=self._serve, name="slurmgate")

    def open(self) -> Future[None]:
        self._thread.start()
        return self._opened

    def call(self, action: Action[T]) -> Call[T]:
        """Begin an action. The bridge must have opened."""
        call = Call(action, self._token)

        def begin() -> None:
            if self._calls.cancel_scope.cancel_called:
                call.ended.set_exception(arguments.closed())
            else:
                self._calls.start_soon(call.perform, self._controller)

        try:
            self._token.run_sync_soon(begin)
        except trio.RunFinishedError:
            raise arguments.closed() from None
        return call

    def close(self) -> Future[None]:
        """Cancel every call. The future is set once they and the connection have ended."""
        self._closing.set_result(None)
        never_started = self._thread.ident is None
        return self._closing if never_started else self._closed

    def _serve(self) -> None:
        try:
            trio.run(self._stay_connected)
        except BaseException as error:  # noqa: BLE001 (raised by whoever waits)
            if not self._opened.done():
                self._opened.set_exception(error)
            self._closed.set_exception(error)
        else:
            self._closed.set_result(None)

    async def _stay_connected(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        async with connect(self._cluster) as self._controller, trio.open_nursery() as self._calls:
            scope = self._calls.cancel_scope
            self._closing.add_done_callback(lambda _: _cancel_soon(self._token, scope))
            self._opened.set_result(None)
            await trio.sleep_forever()


def _cancel_soon(token: trio.lowlevel.TrioToken, scope: trio.CancelScope) -> None:
    with contextlib.suppress(trio.RunFinishedError):
        token.run_sync_soon(scope.cancel)
