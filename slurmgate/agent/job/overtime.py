"""Tells when a job has had all the time that its scheduler guarantees.

Slurm ends a job with TERM to every process, which leaves a test runner no time for its report. But
it looks at its limits only twice a minute, so the supervisor can nearly always come first. A site
or an administrator may allow more than was asked for, so the scheduler is asked, and without an
answer the end is left to it.
"""

import subprocess
from typing import List

_TIMEOUT = 5
_ASK_AGAIN_AFTER = 30


class Overtime:
    def __init__(self, limit: float, command: List[str], folder: str) -> None:
        """`command` prints the seconds that are left. It is first run when `limit` has passed."""
        self._next_question, self._command, self._folder = limit, command, folder

    def is_used_up(self, elapsed: float) -> bool:
        if not self._command or elapsed <= self._next_question:
            return False
        try:
            left = int(
                subprocess.check_output(
                    self._command, cwd=self._folder, stderr=subprocess.DEVNULL, timeout=_TIMEOUT
                )
            )
        except (OSError, ValueError, subprocess.SubprocessError):
            left = _ASK_AGAIN_AFTER
        self._next_question = elapsed + left
        return left <= 0
