"""Measures the time for which the job has run, leaving out the time for which it was suspended."""

import contextlib
import threading
import time

_TICK = 0.25
_LONGEST_TICK = 1.0


class Stopwatch:
    """A thread ticks, and a long gap between two ticks counts as a short one.

    No signal tells of a suspension by the cgroup freezer. And only a thread of its own can tell a
    suspension from a hanging disk, during which the workload goes on.
    """

    def __init__(self) -> None:
        self._last = (time.monotonic(), 0.0)  # a tick's time, and the reading then
        self._longest = float("inf")
        with contextlib.suppress(RuntimeError):  # at the limit on processes, all time counts
            threading.Thread(target=self._tick, daemon=True).start()
            self._longest = _LONGEST_TICK

    def read(self) -> float:
        ticked, reading = self._last
        return reading + min(time.monotonic() - ticked, self._longest)

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            (ticked, reading), now = self._last, time.monotonic()
            self._last = (now, reading + min(now - ticked, _LONGEST_TICK))
