"""Runs a job's commands into its log while watching for every reason to stop."""

import contextlib
import os
import select
import signal
import subprocess
import time
from typing import Any, Callable, Dict, List, Optional, Set, Union

from .. import files
from . import processes
from .attempt import JobAttempt
from .confinement import Folders, Sandbox
from .log import Log
from .overtime import Overtime
from .stopwatch import Stopwatch
from .warning import LimitWarning

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
_LONGEST_PAUSE = 2.5  # between looks for a stop mark
_LISTINGS_A_SECOND = 40  # of the attempt's folder, by all shards together
_TIME_TO_REPORT = 10.0  # between INT and TERM, at the time limit
_KILL_AFTER = 2.0
_GIVE_UP_AFTER = 10.0  # a process stuck in the kernel is the scheduler's to deal with


class InterruptedJobError(Exception):
    """Ends the shard early. `cause` is one of the names that the controller knows."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause, self.detail = cause, detail


class Runner:
    def __init__(self, attempt: JobAttempt, log: Log) -> None:
        self._attempt, self._log = attempt, log
        self._marker = processes.marker(attempt.spec.nonce, attempt.spec.attempt, attempt.shard)
        self._own = dict(os.environ, **{processes.MARKER: self._marker})
        self.inherited = dict(self._own)  # the environment of all but quiet commands
        self.sandbox: Optional[Sandbox] = None  # once it is set, they run only in there
        self._child_is_confined = False
        self._stopwatch, self._last_answer = Stopwatch(), 0.0
        self._began = self._next_look = time.monotonic()
        self._next_listing = self._next_lease_look = self._began
        self._signalled = False
        self._child: Optional[subprocess.Popen[bytes]] = None
        self._output, self._output_end = os.pipe()
        os.set_blocking(self._output, False)  # a workload can open it too, and read first
        self._wakeup, wakeup_end = os.pipe()
        os.set_blocking(wakeup_end, False)
        signal.set_wakeup_fd(wakeup_end)
        for number in (*_ENDING_SIGNALS, *_FORWARDED_SIGNALS, signal.SIGCHLD):
            signal.signal(number, self._on_signal)
        spec = attempt.spec
        self.warning = LimitWarning(spec.warning, spec.warning_relay, files.native(attempt.folder))
        self._overtime = Overtime(spec.time_limit or 0, spec.overtime, files.native(attempt.folder))
        # This and the handler give the workload a SIGINT that works, whatever was inherited.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        processes.adopt_orphans()

    def run(
        self,
        argv: List[str],
        variables: Dict[str, str],
        quiet: bool = False,
        timeout: float = float("inf"),
        folders: Optional[Folders] = None,
    ) -> int:
        """Run a command into the log, and return its exit status as a shell would.

        `folders` are those that it gets if the job is confined.
        """
        self.check()
        deadline = self._stopwatch.read() + timeout
        environment = dict(self._own if quiet else self.inherited)
        environment.update({name: files.native(value) for name, value in variables.items()})
        sandbox = None if quiet else self.sandbox

        def start() -> "Union[subprocess.Popen[bytes], int]":
            if sandbox:
                return sandbox.start(argv, variables, folders or Folders(), self._output_end)
            return self._start(argv, environment, quiet)

        try:
            child = processes.start_patiently(start, self.sleep)
        except OSError as error:
            if not processes.is_shortage(error):
                raise
            detail = "no process could be started: {}".format(error.strerror)
            raise InterruptedJobError("node_error", detail) from None
        if isinstance(child, int):
            return child
        self._child, self._child_is_confined = child, bool(sandbox)
        while child.poll() is None:
            if not quiet:  # a quiet command is slurmgate's own
                self.warning.pass_on(self._first_process)
                if self._overtime.is_used_up(self._stopwatch.read()) and child.poll() is None:
                    raise InterruptedJobError("time_limit")
            self._pump(max(self._next_look - time.monotonic(), 0))
            self.check()
            if self._stopwatch.read() > deadline:
                child.kill()
        return child.returncode if child.returncode >= 0 else 128 - child.returncode

    def require_unwarned(self, build: str) -> None:
        """A build that was told that time is short may have stopped half way, and exited 0."""
        if self.warning.given:
            detail = "{} was warned of the time limit, so what it made is not used.".format(build)
            raise InterruptedJobError("time_limit", detail)

    def _start(
        self, argv: List[str], environment: Dict[str, str], quiet: bool
    ) -> "Union[subprocess.Popen[bytes], int]":
        """Start the process, or return 126 or 127 for a bad command. A shortage is raised."""
        output = subprocess.DEVNULL if quiet else self._output_end
        try:
            return subprocess.Popen(
                [files.native(word) for word in argv],
                cwd=files.native(self._attempt.folder if quiet else self._attempt.workdir),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that `kill 0` in a script spares the supervisor
            )
        except OSError as error:
            if processes.is_shortage(error):
                raise
            advice = _advice(argv[0], files.native(self._attempt.workdir), error)
            self._log.note("cannot start {}: {}. {}".format(argv[0], error.strerror, advice))
            return 127 if isinstance(error, FileNotFoundError) else 126

    def _first_process(self) -> Optional[int]:
        """Return the running command's own process. A confined one has two of bwrap's above it."""
        pid = self._child.pid if self._child and self._child.returncode is None else None
        for _ in range(2 if self._child_is_confined else 0):
            pid = pid and processes.eldest_child(pid)
        return pid

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._pump(max(min(deadline, self._next_look) - time.monotonic(), 0))
            self.check()

    def await_signal(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._signalled and time.monotonic() < deadline:
            self._pump(max(deadline - time.monotonic(), 0))

    def check(self) -> None:
        """Raise if the shard must end. The disk is asked less often as the job grows older."""
        if self._signalled:
            raise InterruptedJobError("signal")
        if self._log.failure:
            raise self._log.failure
        now = time.monotonic()
        limit = self._attempt.spec.time_limit
        if limit is not None and not self._attempt.spec.overtime and self._stopwatch.read() > limit:
            raise InterruptedJobError("time_limit")
        if now >= self._next_look:
            self._next_look = now + min(max((now - self._began) / 10, 0.25), _LONGEST_PAUSE)
            self._look_at_disk(now)

    def _look_at_disk(self, now: float) -> None:
        try:
            cause = self._stop_cause(now) or self._lease_cause(now)
        except OSError:
            # Put up with a short outage, but stop once it has lasted as long as a lease.
            if self._stopwatch.read() - self._last_answer > (self._attempt.spec.lease or 600):
                raise
            return
        if cause:
            raise InterruptedJobError(cause)

    def _stop_cause(self, now: float) -> Optional[str]:
        if now < self._next_listing:
            return self._attempt.stop_cause(at_a_glance=True)
        self._next_listing = now + self._attempt.spec.shards / _LISTINGS_A_SECOND
        return self._attempt.stop_cause()

    def _lease_cause(self, now: float) -> Optional[str]:
        if now < self._next_lease_look:
            return None
        lapsed = self._attempt.lease_lapsed()
        self._last_answer = self._stopwatch.read()
        self._next_lease_look = now + min((now - self._began) / 2, 1.5 * _LONGEST_PAUSE)
        return "lease" if lapsed else None

    def interrupt_processes(self) -> None:
        """Send INT as Ctrl-C would, and give a test runner the time to say where it hung."""
        found = processes.find([self._marker], os.getpid())
        if self._child and self._child_is_confined:  # if bubblewrap ended, all would be killed
            found = {each for each in found if each[0] != self._child.pid}
        heeding = [each for each in found if not processes.ignores(each, signal.SIGINT)]
        # Parents first, so that none goes on to its next step because a child has ended.
        for process in sorted(heeding, key=processes.age_order):
            if not processes.is_filter(process):
                processes.send(process, signal.SIGINT)
                processes.send(process, signal.SIGCONT)
        self._wait_while(lambda: any(processes.identify(each[0]) == each for each in heeding))

    def await_command(self) -> None:
        """Give the last command the same time, if it was interrupted in another way."""
        self._wait_while(lambda: self._child is not None and self._child.poll() is None)

    def _wait_while(self, busy: Callable[[], bool]) -> None:
        """Keep logging meanwhile. A signal ends the wait, since the scheduler's KILL follows it."""
        deadline = time.monotonic() + _TIME_TO_REPORT
        while busy() and not self._signalled and time.monotonic() < deadline:
            self._pump(0.05)

    def end_processes(self) -> None:
        """Send TERM and then KILL to all that is left, since children can outlive the workload."""
        began = time.monotonic()
        told: Set[processes.Process] = set()
        while time.monotonic() - began < _GIVE_UP_AFTER:
            if time.monotonic() - began > _KILL_AFTER:
                processes.kill_children()
                left = processes.kill([self._marker], os.getpid())
            else:
                left = processes.find([self._marker], os.getpid())
                for process in left - told:
                    processes.send(process, signal.SIGTERM)
                    processes.send(process, signal.SIGCONT)
                told |= left
            self._reap_orphans()
            if not left and not processes.has_children():
                break
            self._pump(0.05)
        self.drain()

    def drain(self) -> None:
        """Log what is in the pipe now. A process that never stops printing cannot hold this up."""
        for _ in range(32):
            if not self._pump(0):
                break

    def _pump(self, timeout: float) -> bool:
        ready = select.select([self._output, self._wakeup], [], [], timeout)[0]
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
            self._reap_orphans()
        if self._output in ready:
            with contextlib.suppress(BlockingIOError):
                self._log.write(os.read(self._output, 1 << 20))
        return bool(ready)

    def _reap_orphans(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            while True:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if ended is None:
                    return
                if (
                    self._child
                    and self._child.returncode is None
                    and self._child.pid == ended.si_pid
                ):
                    self._child.wait()
                else:
                    os.waitpid(ended.si_pid, 0)

    def _on_signal(self, number: int, frame: Any) -> None:
        if number in _ENDING_SIGNALS:
            self._signalled = True
        elif number in _FORWARDED_SIGNALS:
            pid = self._first_process()
            if pid:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)


def _advice(program: str, folder: str, error: OSError) -> str:
    if not isinstance(error, FileNotFoundError):
        return "Check that it is a program, and was committed as executable."
    if "/" in program and os.path.isfile(os.path.join(folder, files.native(program))):
        return "Its first line names an interpreter that is missing. Save it with Unix line ends."
    if " " in program:
        return "No shell splits it: give each word on its own, or use bash -c."
    return "Check the name, and that it is committed or on the job's PATH (`setup` can add it)."
