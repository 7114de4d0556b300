"""Lets a shard that waits for another tell whether that one's node is still there."""

import contextlib
import threading
import time
from typing import Iterator

from .. import files

SILENCE = 40.0

_BEAT = 2.0
_LOOK = 5.0


def prepare(path: str) -> None:
    """To be called by all, before it is decided who beats: the file is then never missing."""
    with contextlib.suppress(FileExistsError):
        files.create(path, b"")


@contextlib.contextmanager
def beating(path: str) -> Iterator[None]:
    """In a thread, so that it goes on through a long read or removal."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT):
            with contextlib.suppress(OSError):
                files.touch(path)

    try:
        threading.Thread(target=beat, daemon=True).start()
    except RuntimeError as error:  # the limit on processes
        raise OSError(0, str(error), path) from None
    try:
        yield
    finally:
        done.set()


class Pulse:
    def __init__(self, path: str, clock: str) -> None:
        self._path, self._clock = path, clock
        self._next_look = time.monotonic()
        self._silent_looks = 0

    def has_stopped(self) -> bool:
        """Two times from the same disk are compared, never two machines' clocks.

        It takes two looks, because a file server that was away has held up the beats as well.
        """
        if time.monotonic() >= self._next_look:
            files.touch(self._clock)
            silence = files.status(self._clock).st_mtime - files.status(self._path).st_mtime
            self._silent_looks = self._silent_looks + 1 if silence > SILENCE else 0
            self._next_look = time.monotonic() + _LOOK
        return self._silent_looks > 1
