"""A heartbeat file, by which a waiting shard can tell whether another shard is still alive."""

import contextlib
import threading
import time
from typing import Callable, Iterator

from .. import files

SILENCE = 40.0

_BEAT = 2.0
_LOOK = 5.0


def prepare(path: str) -> None:
    """Create the file. Every shard does so before one is chosen, so it is never missing."""
    with contextlib.suppress(FileExistsError):
        files.create(path, b"")


@contextlib.contextmanager
def beating(path: str) -> Iterator[None]:
    """Touch the file regularly, from a thread so that a long read or removal cannot delay it."""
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

    def has_stopped(self, is_suspended: Callable[[], bool]) -> bool:
        """Whether the beats have stopped, by the file server's clock alone.

        It takes two silent checks in a row, because a file server's outage also delays the beats.
        Silence is no sign while the scheduler has suspended the other shard.
        """
        if time.monotonic() >= self._next_look:
            files.touch(self._clock)
            silence = files.status(self._clock).st_mtime - files.status(self._path).st_mtime
            excused = silence > SILENCE and is_suspended()
            self._silent_looks = self._silent_looks + 1 if silence > SILENCE and not excused else 0
            self._next_look = time.monotonic() + (SILENCE if excused else _LOOK)
        return self._silent_looks > 1
