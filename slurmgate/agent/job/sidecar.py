"""Runs the workload in another container of the same pod, which needs no Python.

The two share a folder, and backends/kubernetes/main.sh is the other end:

    command     shell text that sets the variables and arguments; emptied once it is read
    lifeline    a pipe: a line sends INT to the container's processes, and closing it ends them
    output      a pipe for all that the workload prints; it closes when the container has ended
    status      the workload's exit status
"""

import os
import shlex
from typing import Dict, List, Optional

from .. import files
from .runner import InterruptedJobError, Runner

# Copies the output to the log. It ignores TERM, so that the workload's last lines arrive.
_RELAY = ["sh", "-c", 'trap "" TERM; exec cat "$0"']


class Sidecar:
    def __init__(self, folder: str, runner: Runner) -> None:
        self._folder, self._runner = folder, runner
        self._lifeline: Optional[int] = None

    def run(self, argv: List[str], variables: Dict[str, str], work: str) -> int:
        self._runner.check()
        os.makedirs(self._folder, exist_ok=True)
        for name in ("lifeline", "output"):
            os.mkfifo(self._folder + "/" + name, 0o600)
        self._lifeline = os.open(self._folder + "/lifeline", os.O_RDWR)
        files.store(self._folder + "/command", command(argv, variables, work))
        relayed = self._runner.run([*_RELAY, self._folder + "/output"], {}) == 0
        self._runner.check()
        status = self._status()
        if not relayed or status is None:
            raise InterruptedJobError("node_error", "the workload's container was killed")
        return status

    def interrupt_processes(self) -> None:
        if self._lifeline is not None:
            os.write(self._lifeline, b"\n")
            self._runner.await_command()

    def end(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None

    def _status(self) -> Optional[int]:
        try:
            return int(files.read(self._folder + "/status", 16))
        except (FileNotFoundError, ValueError):
            return None


def command(argv: List[str], variables: Dict[str, str], work: str) -> bytes:
    lines = ["cd {} || exit".format(shlex.quote(work))]
    lines += ["export " + shlex.quote(name + "=" + value) for name, value in variables.items()]
    lines += ["set -- " + " ".join(map(shlex.quote, argv)), ""]
    return "\n".join(lines).encode("utf-8", "surrogateescape")
