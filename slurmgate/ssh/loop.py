"""Import asyncssh without its warnings, and run it on one private asyncio loop."""

import asyncio
import contextlib
import functools
import getpass
import logging
import os
import threading
import warnings
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import trio
from cryptography.utils import CryptographyDeprecationWarning

with warnings.catch_warnings():
    # asyncssh touches algorithms that cryptography has deprecated, whether they are used or not.
    warnings.simplefilter("ignore")
    import asyncssh

__all__ = ["asyncssh", "call_soon", "run"]

_T = TypeVar("_T")
_THREAD_NAME = "slurmgate-ssh"
_starting = threading.Lock()


async def run(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Await a coroutine on the private loop. Cancelling the caller cancels it."""
    # Some servers offer only a key exchange that cryptography warns of, at each rekeying too.
    warnings.filterwarnings("ignore", category=CryptographyDeprecationWarning, module="asyncssh")
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future = asyncio.run_coroutine_threadsafe(coroutine, _loop())
    future.add_done_callback(wake)
    try:
        await done.wait()
    finally:
        future.cancel()
    return future.result()


def call_soon(callback: Callable[[], object]) -> None:
    _loop().call_soon_threadsafe(callback)


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop_of(os.getpid())


@functools.cache
def _loop_of(_pid: int) -> asyncio.AbstractEventLoop:
    """Start the loop. It is cached by process id, because a fork does not copy the thread."""
    loop = asyncio.SelectorEventLoop()
    _name_the_user()
    # Failures reach the caller as exceptions; asyncio would print them a second time.
    for name in ("asyncio", "asyncssh"):
        logging.getLogger(name).addFilter(lambda record: record.threadName != _THREAD_NAME)
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop


def _name_the_user() -> None:
    """Set LOGNAME if the uid has no name, as under `docker run --user`. asyncssh needs one."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = str(os.getuid())
