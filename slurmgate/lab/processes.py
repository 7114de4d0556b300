"""Find and end processes, without mistaking a reused pid for one of the lab's."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from attrs import field, frozen

from slurmgate.model.errors import InfrastructureError


@frozen
class Process:
    pid: int
    born: int  # in clock ticks since boot
    parent: int = field(eq=False)
    uid: int = field(eq=False)

    @property
    def alive(self) -> bool:
        return find(self.pid) == self

    def send(self, *signals: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in signals:
                if self.alive:
                    os.kill(self.pid, number)

    def has_variable(self, name: str, value: str) -> bool:
        try:
            environment = Path(f"/proc/{self.pid}/environ").read_bytes()
        except OSError:
            return False
        return f"{name}={value}".encode() in environment.split(b"\0")

    def remember(self, path: Path) -> None:
        path.write_text(f"{self.pid} {self.born}\n")


def find(pid: int) -> Process | None:
    """The process with this pid, unless it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        uid = Path(f"/proc/{pid}/status").read_bytes().partition(b"\nUid:")[2].split()[0]
        state, parent, threads, born = fields[0], fields[1], fields[17], fields[19]
    except (OSError, IndexError):
        return None
    # A process whose first thread has ended shows as a zombie while the others hold its sockets.
    if state in (b"Z", b"X") and int(threads) <= 1:
        return None
    return Process(pid, int(born), int(parent), int(uid))


def now() -> int:
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def recall(path: Path) -> Process | None:
    try:
        pid, born = map(int, path.read_text().split())
    except (OSError, ValueError):
        return None
    process = find(pid)
    return process if process and process.born == born else None


def everything() -> list[Process]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    return [process for process in found if process]


def families(is_head: Callable[[Process], bool]) -> set[Process]:
    """Return the matching processes and all their descendants."""
    table = everything()
    members: set[Process] = set()
    generation = {process for process in table if is_head(process)}
    while generation:
        members |= generation
        parents = {process.pid for process in generation}
        generation = {process for process in table if process.parent in parents} - members
    return members


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True


def kill_all(survivors: Callable[[], Iterable[Process]]) -> None:
    """Kill processes until none is found. One pass is not enough, as one may just have forked."""

    def none_left() -> bool:
        victims = list(survivors())
        for process in victims:
            process.send(signal.SIGKILL)
        return not victims

    if not wait_until(none_left, 30):
        pids = ", ".join(str(process.pid) for process in survivors())
        raise InfrastructureError(
            f"The lab's processes {pids} outlived SIGKILL. Take the lab down again once they end."
        )
