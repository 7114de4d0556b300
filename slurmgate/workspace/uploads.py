"""Sends a file of any size into the source cache, in chunks that survive a reconnect."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator

import trio

from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.agent_client import AgentClient

_CHUNK = 512 << 10


class Uploads:
    """The uploads of all runs on one connection, which share a limit on chunks in flight."""

    def __init__(self) -> None:
        # Enough to keep a distant link busy, and few enough that a cancel does not wait long.
        self._window = trio.Semaphore(6)
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._offers = Counter[str]()

    async def offer(self, manifest: str, fill: Callable[[], Awaitable[None]], again: bool) -> None:
        """Call `fill` for one run at a time, so that a tree which they share is sent once.

        A run that waited for another's `fill` skips its own, unless `again` is set.
        """
        seen = self._offers[manifest]
        async with self._locks[manifest]:
            if again or self._offers[manifest] == seen:
                await fill()
                self._offers[manifest] += 1

    async def send(
        self,
        agent: AgentClient,
        root: str,
        name: str,
        pieces: Iterable[bytes],
        sent: Callable[[int], object],
    ) -> None:
        """Upload a file into the cache. `pieces` is read in a thread, since it may block."""
        upload, chunks, offset = secrets.token_hex(16), _rechunk(pieces), 0

        async def write(at: int, chunk: bytes) -> None:
            await agent.do("write_chunk", root, upload, at, payload=chunk)
            sent(len(chunk))

        async def write_in_window(
            at: int, chunk: bytes, task_status: trio.TaskStatus[None]
        ) -> None:
            async with self._window:
                task_status.started()
                await write(at, chunk)

        chunk = await trio.to_thread.run_sync(lambda: next(chunks, b""))
        if len(chunk) < _CHUNK:  # only the last one is short
            async with self._window:
                await agent.do("keep_upload", root, upload, name, payload=chunk)
            sent(len(chunk))
            return
        async with open_tasks() as tasks:
            while chunk:
                await tasks.start(write_in_window, offset, chunk)
                offset += len(chunk)
                chunk = await trio.to_thread.run_sync(lambda: next(chunks, b""))
        await agent.do("keep_upload", root, upload, name)


def _rechunk(pieces: Iterable[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for piece in pieces:
        buffer += piece
        while len(buffer) >= _CHUNK:
            yield bytes(buffer[:_CHUNK])
            del buffer[:_CHUNK]
    if buffer:
        yield bytes(buffer)
