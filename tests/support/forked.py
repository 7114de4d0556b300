"""Controllers that start cheaply, and that can be paused at any step of the protocol.

Each is the real command line in a process of its own, forked from one that has done the imports.
A paused controller has stopped itself with SIGSTOP, so its caller can do anything to it or to the
cluster at an exactly known moment.
"""

import contextlib
import multiprocessing
import os
import secrets
import signal
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from slurmgate import cli
from slurmgate.backends.slurm import ledger
from slurmgate.workspace.agent_client import AgentConnection
from tests.support.command import Command
from tests.support.labs import eventually

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("slurmgate.cli.execute", "slurmgate.sync.one_pass", "slurmgate.backends.slurm.backend"),
        *("slurmgate.ssh.stream", "slurmgate.backends.host.backend", __name__),
    ]
)
_REAPING = threading.Lock()  # multiprocessing loses an exit code that two threads read at once

# What a run asks of the far side, in order: an operation, a mark's name or a Slurm command.
STEPS = (
    *("locate", "create_run", "publish_attempt", "intent", "sbatch", "answer"),
    *("squeue", "store", "prune", "mark_collected"),
)


class Pause(NamedTuple):
    when: str  # "before" or "after"
    step: str | int  # a number stands for the Nth exchange with the agent, whatever it is
    skip: int = 0  # how often to let that step pass first

    def __str__(self):
        return f"{self.when}-{self.step}"


def _step(operation, arguments):
    if operation == "run_command":
        return os.path.basename(arguments[0][0])
    if operation != "mark":
        return operation
    name = os.path.basename(arguments[0])
    notes = {f"note-{ledger.intent_note(0)}": "intent", f"note-{ledger.answer_note(0)}": "answer"}
    return notes.get(name, name)


def _arm(pause):
    exchange, count, reached = AgentConnection.exchange, 0, 0

    def reach(when, names):
        nonlocal reached
        if when == pause.when and pause.step in names:
            reached += 1
            if reached == pause.skip + 1:
                os.kill(os.getpid(), signal.SIGSTOP)

    async def watched(link, operation, arguments, *rest, **named):
        nonlocal count
        count += 1
        names = (count, _step(operation, arguments))
        reach("before", names)
        reply = await exchange(link, operation, arguments, *rest, **named)
        reach("after", names)
        return reply

    AgentConnection.exchange = watched


def _be_controller(arguments, cwd, variables, streams, pause):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for number, path in enumerate(streams, 1):
        with path.open("ab") as file:
            os.dup2(file.fileno(), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if pause:
        _arm(pause)
    sys.argv = ["slurmgate", *arguments]
    os.setsid()  # which shows `send_signal` that slurmgate is about to begin
    cli.main()


class _Process:
    """As much of subprocess.Popen as `Command` uses."""

    def __init__(self, *arguments):
        self._child = _FORKS.Process(target=_be_controller, args=arguments)
        with _REAPING:
            self._child.start()
        self.pid = self._child.pid

    def poll(self):
        with _REAPING:
            return self._child.exitcode

    returncode = property(poll)

    def wait(self, timeout=200):
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The controller is still there after {timeout} s.")
            time.sleep(0.05)
        return code

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                # Any sooner, SIGINT would meet the fork server's own code, which exits 1.
                while number == signal.SIGINT and os.getsid(self.pid) != self.pid:
                    time.sleep(0.01)
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Forked(Command):
    def __init__(self, arguments, cwd, variables, folder, pause):
        self._out, self._err = (folder / f"{secrets.token_hex(4)}.{n}" for n in ("out", "err"))
        self._out.touch()
        self._err.touch()
        self.process = _Process(arguments, cwd, variables, (self._out, self._err), pause)

    @property
    def ended(self):
        return self.process.poll() is not None

    @property
    def paused(self):
        return process_state(self.process.pid) == "T"

    def wait_for_pause(self):
        eventually(lambda: self.paused or self.ended)
        assert self.paused, self.text
        return self

    def go_on(self, *signals):
        for number in (*signals, signal.SIGCONT):
            self.process.send_signal(number)
        return self


def process_state(pid):
    """The kernel's letter for it, or None if it has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state in "ZX" else state
