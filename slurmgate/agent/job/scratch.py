"""Keeps a shard's tree on the node's own disk, and removes it however the job ends.

Three things remove the folder: the supervisor as it ends; its parent, the guard, if the supervisor
is killed; and the account's next job on that disk, if both were.
"""

import contextlib
import fcntl
import os
import re
import signal
import stat
from typing import Callable, Optional

from .. import files, jobspec
from . import processes
from .attempt import JobAttempt
from .copyback import CopyBack
from .runner import InterruptedJobError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSED_ON = (
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG),
)


class Scratch:
    def __init__(self, attempt: JobAttempt) -> None:
        self._attempt = attempt
        # A lock may hold on one node only, so a node judges only the folders that bear its name.
        self._prefix = "slurmgate-{}-".format(re.sub(r"[^A-Za-z0-9.-]", "_", os.uname()[1]))
        self._name = files.unique(self._prefix)
        self._copy: Optional[CopyBack] = None

    def guard(self, supervise: Callable[[], int]) -> int:
        """Supervise in a child process, clean up after it, and return its exit status.

        The guard is the parent, since a scheduler kills all else once the job's first process ends.
        """
        attempt = self._attempt
        if not attempt.spec.scratch:
            return supervise()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        processes.adopt_orphans()
        child = processes.fork()
        try:
            if child == 0:
                os.setpgid(0, 0)  # so that a signal to the job's group arrives once
                processes.end_with_parent()
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                return supervise()
            status = _await(child)
            if os.WIFSIGNALED(status):
                processes.kill_leftovers([])
        finally:
            with contextlib.suppress(OSError, InterruptedJobError):
                files.remove(_expand(attempt.spec.scratch) + "/" + self._name)
        if os.WIFEXITED(status):
            return os.WEXITSTATUS(status)
        if os.WTERMSIG(status) == signal.SIGKILL:  # tell the scheduler what it would have seen
            os.kill(os.getpid(), signal.SIGKILL)
        return 128 + os.WTERMSIG(status)

    def enter(self) -> None:
        """Make the folder, and move the shard's tree and its /tmp there."""
        attempt, written = self._attempt, self._attempt.spec.scratch
        if not written:
            return
        nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
        if nodes != "1":
            detail = "scratch is for a job of one node, and Slurm gave this one " + nodes
            raise InterruptedJobError("refused", detail)
        disk = _expand(written)
        folder = disk + "/" + self._name
        try:
            problem = _problem(files.native(disk), mounted=bool(attempt.spec.image))
            if problem:
                raise _unusable(written, "{} {}".format(disk, problem))
            self._remove_abandoned(disk)
            os.mkdir(files.native(folder), 0o700)
            held = os.open(files.native(folder), _FOLDER)
            fcntl.flock(held, fcntl.LOCK_EX)  # before it is filled, and until this process ends
        except OSError as error:
            raise _unusable(written, "{}: {}".format(disk, error.strerror)) from None
        shared = attempt.work
        attempt.work, attempt.tmp = folder + "/work", folder + "/tmp"
        self._copy = CopyBack(held, attempt, shared)

    def copy_back(self, check: Callable[[], None]) -> None:
        if self._copy:
            self._copy.run(check)

    @property
    def has_reports(self) -> bool:
        """Whether every report has been copied back."""
        return bool(self._copy and self._copy.has_reports)

    def _remove_abandoned(self, disk: str) -> None:
        """Remove this account's folders whose jobs were killed whole. An empty one may be new."""
        ours = re.compile(re.escape(self._prefix) + "[0-9a-f]{16}")
        with contextlib.suppress(PermissionError):  # a site may forbid listing it
            for name in filter(ours.fullmatch, os.listdir(files.native(disk))):
                with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                    found = os.open(files.native(disk + "/" + name), _FOLDER)
                    stack.callback(os.close, found)
                    if os.fstat(found).st_uid == os.getuid():
                        fcntl.flock(found, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        if os.listdir(found):
                            files.remove(disk + "/" + name)


def _await(child: int) -> int:
    """Pass signals on until the child ends, and return its wait status. They stay blocked."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status
        number = signal.sigwait([signal.SIGCHLD, *_PASSED_ON])
        if number != signal.SIGCHLD:
            os.kill(child, number)


def _expand(written: str) -> str:
    """Put in the job's variables. An unset one is an error, or $A/$B could name the wrong disk."""

    def value(match: "re.Match[str]") -> str:
        name = match.group(1) or match.group(2)
        found = files.wire(os.environ.get(name, "")) or match.group(3)
        if not found:
            raise _unusable(written, "${} is not set in the job".format(name))
        return found

    path = jobspec.SCRATCH_VARIABLE.sub(value, written)
    if not path.startswith("/"):
        raise _unusable(written, path + " is not an absolute path")
    return files.wire(os.path.realpath(files.native(path)))


def _problem(disk: str, mounted: bool) -> Optional[str]:
    mode = os.stat(disk).st_mode
    if not stat.S_ISDIR(mode):
        return "is not a folder"
    if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
        return "lets any account replace what is in it, since it lacks the sticky bit"
    if os.statvfs(disk).f_flag & getattr(os, "ST_NOEXEC", 0):
        return "is mounted noexec"
    if mounted and re.search("[:,]", disk):
        return "has a colon or a comma, so a container cannot mount it"
    return None


def _unusable(written: str, why: str) -> InterruptedJobError:
    detail = 'scratch = "{}" cannot be used: {}. Name a folder that every node has'
    return InterruptedJobError("node_error", detail.format(written, why))
