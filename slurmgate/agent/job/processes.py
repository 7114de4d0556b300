"""Starts processes, and finds and signals exactly those that belong to a workload."""

import contextlib
import errno
import os
import re
import signal
import time
from typing import Callable, Dict, List, Optional, Set, Tuple, TypeVar

T = TypeVar("T")

MARKER = "SLURMGATE_JOB_MARKER"

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GIVE_UP_AFTER = 10.0
_MAX_LISTINGS = 100
_IGNORED, _CAUGHT = 30, 31  # where `_fields` has these sets of signals
_START_PAUSES = (0.1, 0.2, 0.5, 1.0) + (2.0,) * 30

Process = Tuple[int, int]  # its id and start time, since ids are reused


def marker(nonce: str, attempt: object, part: object) -> str:
    """Build the value of MARKER for a job's processes. `part` is a shard's number or "keeper"."""
    return "{}.{}.{}".format(nonce, attempt, part)


def adopt_orphans() -> None:
    """Become the parent of orphans, to find even a daemon that clears its environment."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    """Ask for TERM when this process's parent dies."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _prctl(option: int, value: int) -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def is_shortage(error: OSError) -> bool:
    """Whether the machine is out of processes, memory or descriptors, which may be temporary."""
    return error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def start_patiently(start: Callable[[], T], sleep: Callable[[float], None]) -> T:
    """Start a process, and wait out a shortage for about a minute."""
    for pause in _START_PAUSES:
        try:
            return start()
        except OSError as error:
            if not is_shortage(error):
                raise
        sleep(pause)
    return start()


def fork() -> int:
    return start_patiently(os.fork, time.sleep)


def has_children() -> bool:
    """Whether a child exists. After `adopt_orphans`, False proves that no descendant is left."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True


def kill_children() -> None:
    """Kill each child's whole process group at once, so that forking cannot escape it.

    This is safe because a child's id and its group's are not reused until the child is reaped.
    """
    for pid in sorted(_all_ids(), reverse=True):
        fields = _fields(pid)
        if fields and int(fields[1]) == os.getpid():
            group, session = int(fields[2]), int(fields[3])
            with contextlib.suppress(OSError):
                os.kill(-group if group > 1 and session != os.getsid(0) else pid, signal.SIGKILL)


def identify(pid: int) -> Optional[Process]:
    status = _status(pid)
    return None if status is None else (pid, status[1])


def find(markers: List[str], ancestor: Optional[int] = None) -> Set[Process]:
    """Find live processes that carry a marker or descend from `ancestor`, and their descendants.

    A process may fork and exit between the listing and its turn. So the listing is repeated until
    it shows nothing new.
    """
    needles = ["\0{}={}\0".format(MARKER, value).encode() for value in markers]
    table: Dict[int, Tuple[int, int]] = {}
    seen, found = {os.getpid()}, set()
    for _ in range(_MAX_LISTINGS):
        new = _all_ids() - seen
        if not new:
            break
        seen |= new
        for pid in new:
            environment, status = b"\0" + _read(pid, "environ"), _status(pid)
            if status is not None:
                table[pid] = status
                if any(needle in environment for needle in needles):
                    found.add(pid)
    while True:
        children = {
            pid for pid, (parent, _) in table.items() if parent in found or parent == ancestor
        }
        if children <= found:
            return {(pid, table[pid][1]) for pid in found}
        found |= children


def kill(markers: List[str], ancestor: Optional[int] = None) -> Set[Process]:
    """Kill what `find` finds and return it. The youngest goes first, before it can fork."""
    found = find(markers, ancestor)
    for process in sorted(found, key=age_order, reverse=True):
        send(process, signal.SIGKILL)
    return found


def kill_leftovers(markers: List[str]) -> None:
    """Kill and reap the processes that are left if the supervisor, a child, crashed."""
    deadline = time.monotonic() + _GIVE_UP_AFTER
    while time.monotonic() < deadline:
        kill_children()
        left = kill(markers, os.getpid())
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not left and not has_children():
            return
        time.sleep(0.005)


def age_order(process: Process) -> Tuple[int, int]:
    return process[1], process[0]


def send(process: Process, signal_number: int) -> None:
    if identify(process[0]) == process:
        with contextlib.suppress(OSError):
            os.kill(process[0], signal_number)


def eldest_child(pid: int) -> Optional[int]:
    statuses = ((each, _status(each)) for each in _all_ids())
    children = [(status[1], each) for each, status in statuses if status and status[0] == pid]
    return min(children)[1] if children else None


def ignores(process: Process, signal_number: int) -> bool:
    """Whether it has asked to. The first process of a pid namespace does so unless it asks."""
    if re.search(rb"\nNSpid:\t.*\t1\n", _read(process[0], "status")):
        return not _in_set(process[0], _CAUGHT, signal_number)
    return _in_set(process[0], _IGNORED, signal_number)


def is_filter(process: Process) -> bool:
    """Whether it reads a pipe and would just die of INT, as `tee` does, with the last lines."""
    try:
        piped = os.readlink("/proc/{}/fd/0".format(process[0])).startswith("pipe:")
    except OSError:
        return False
    return piped and not _in_set(process[0], _CAUGHT, signal.SIGINT)


def _in_set(pid: int, field: int, signal_number: int) -> bool:
    fields = _fields(pid)
    return len(fields) > field and bool(int(fields[field]) >> (signal_number - 1) & 1)


def _all_ids() -> Set[int]:
    try:
        return set(map(int, filter(str.isdigit, os.listdir("/proc"))))
    except FileNotFoundError:
        return set()


def _status(pid: int) -> Optional[Tuple[int, int]]:
    """Return a live process's parent and start time."""
    fields = _fields(pid)
    if len(fields) < 20 or (fields[0] in (b"Z", b"X") and fields[17] == b"1"):
        return None  # a zombie counts as live only while it has other threads
    return int(fields[1]), int(fields[19])


def _fields(pid: int) -> List[bytes]:
    """Read the fields of /proc/PID/stat from the state on. Empty if the process is gone."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _read(pid: int, name: str) -> bytes:
    try:
        with open("/proc/{}/{}".format(pid, name), "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
