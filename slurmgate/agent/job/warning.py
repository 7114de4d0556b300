"""Passes on the signal that a job asked to get shortly before its time limit.

Slurm is told to send CARRIER to the supervisor in its place. So a warning of TERM is never taken
for a cancel, and the supervisor knows when the workload was warned. A warned workload may save its
state and exit 0 with its work undone, so its exit status is no verdict. USR1 and USR2 are the
exception: they do not ask a program to stop, and mean whatever the workload says they do.
"""

import contextlib
import os
import signal
import subprocess
from typing import Callable, List, Optional

CARRIER = "URG"  # ignored by default, and nothing else sends it to a batch script

_USER_DEFINED = ("USR1", "USR2", "10", "12")
_NO_STEPS = 1
_RELAY_TIMEOUT = 20


class LimitWarning:
    def __init__(self, name: Optional[str], relay: List[str], folder: str) -> None:
        """`relay` is a command that signals the job's steps. With none, the workload gets it."""
        self._name, self._relay, self._folder = name, relay, folder
        self._due = self.given = False
        if name:
            signal.signal(getattr(signal, "SIG" + CARRIER), self._on_carrier)

    def _on_carrier(self, number: int, frame: object) -> None:
        self._due = True

    def pass_on(self, first_process: Callable[[], Optional[int]]) -> None:
        """Give the warning, if one has come, to the workload, once that has a process."""
        pid = first_process() if self._due else None
        if not pid or not self._name:
            return
        self._due, name = False, self._name
        if self._relay:
            self.given |= self._signal_steps()
            return
        self.given = True
        with contextlib.suppress(OSError):
            os.kill(pid, int(name) if name.isdigit() else getattr(signal, "SIG" + name))

    def _signal_steps(self) -> bool:
        """Return whether a step may have got the signal."""
        try:
            return (
                subprocess.call(self._relay, cwd=self._folder, timeout=_RELAY_TIMEOUT) != _NO_STEPS
            )
        except (OSError, subprocess.TimeoutExpired):
            return True

    def account(self, status: int) -> Optional[str]:
        """Say why the workload's exit status is no verdict, or return None if it is one."""
        if not self.given or self._name in _USER_DEFINED:
            return None
        return (
            "The workload was warned with signal {}, as --signal asks, and then exited {}. "
            "Its work may be unfinished.".format(self._name, status)
        )
