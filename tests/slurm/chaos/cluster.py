"""The lab as a campaign needs it: partitions that preempt or refuse, shims, and Slurm's word."""

import contextlib
import os
import queue
import signal
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.slurm.chaos.workload import make_commits
from tests.support.site import Site

MOST_SHARDS = 3
# A job that is to be preempted holds a kind of seat that no other run has. The urgent job asks for
# that kind, so Slurm preempts that job alone.
_SEATS = [f"seat{letter}" for letter in "abcdefgh"]
SLURM_CONF = (
    "MinJobAge=120",  # a short queue keeps each squeue cheap
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    f"GresTypes=gpu,{','.join(_SEATS)}",
    f"NodeName=n1 CPUs=64 Gres=gpu:h100:2,{','.join(f'{s}:{MOST_SHARDS}' for s in _SEATS)}",
    "NodeName=n2 CPUs=96",
    "NodeName=n3 CPUs=96",
    "PartitionName=spot Nodes=n1",
    "PartitionName=spot-grace Nodes=n1 GraceTime=10",
    "PartitionName=urgent Nodes=n1 PriorityTier=10",
    "PartitionName=stuck Nodes=n2 State=DOWN",
    "PartitionName=refusing Nodes=n2 State=INACTIVE",
)

# A trial asks for a fault by leaving a file. A shim removes it if the fault strikes only once.
_SBATCH = r"""
[[ $* =~ --job-name=slurmgate-([^ ]+) ]] && key=${BASH_REMATCH[1]}
asked() { [[ -e $STATE.$key.$1 ]] && rm "$STATE.$key.$1"; }
[[ -e $STATE.$key.option ]] && read -r option <"$STATE.$key.option" && set -- "$option" "$@"
if asked lost-sbatch-reply; then "$REAL" "$@" >/dev/null
elif asked late-job; then (sleep 2; "$REAL" "$@") </dev/null >/dev/null 2>&1 &
elif ! asked failed-sbatch; then exec "$REAL" "$@"
fi
echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2
exit 1
"""
_SQUEUE = r"""
shopt -s nullglob
for asked in "$STATE"/fail.*; do
    if rm "$asked" 2>/dev/null; then
        echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2
        exit 1
    fi
done
answer=$("$REAL" "$@") || exit
for asked in "$STATE"/forget.*; do
    read -r jobs <"$asked" && forgotten+="|$jobs"
done 2>/dev/null
[[ $forgotten ]] && answer=$(grep -vE "^ *(${forgotten#|})[^0-9].*(COMPLETED|FAILED)" <<<"$answer")
[[ -z $answer ]] || printf '%s\n' "$answer"
"""
_SACCT = r"""
shopt -s nullglob
for asked in "${STATE%.sacct}".squeue/forget.*; do
    if read -r jobs 2>/dev/null <"$asked" && [[ " $* " =~ [=,\ ]($jobs)[,_\ ] ]]; then
        : >"$STATE.${asked##*.}"
        echo 'sacct: error: Problem talking to the database: Connection refused' >&2
        exit 1
    fi
done
exec "$REAL" "$@"
"""


class Job(NamedTuple):
    id: str
    array: str  # the id that sbatch printed
    state: str
    name: str


class Cluster(Site):
    """`disks` are the folders that get remote roots. Witnesses and shims write elsewhere."""

    def __init__(self, lab, folder, disks=()):
        super().__init__(lab, folder, disk=lab.home)
        self.disks = list(disks) or [Path(os.environ.get("REMOTE_DISK") or lab.home)]
        self.commits = make_commits(self.repo)
        self.seats = queue.SimpleQueue()
        for seat in _SEATS:
            self.seats.put(seat)
        lab.run("mkdir", f"{self.root}.squeue")
        for name, body in (("sbatch", _SBATCH), ("squeue", _SQUEUE), ("sacct", _SACCT)):
            self.shim(name, body)
        self._seen, self._asked_at, self._asking = {}, 0, threading.Lock()

    def history(self):
        """Every job with its present or last state. Threads that ask at once share a query."""
        now = time.monotonic()
        with self._asking:
            if self._asked_at < now:
                time.sleep(max(self._asked_at + 0.3 - time.monotonic(), 0))
                began = time.monotonic()
                rows = self.lab.run("squeue", "-ha", "-tall", "-o%A %F %T %j", admin=True).stdout
                jobs = (Job(*row.split()) for row in rows.splitlines())
                self._seen |= {job.id: job for job in jobs}
                self._asked_at = began
            return list(self._seen.values())

    @contextlib.contextmanager
    def remembering(self):
        """Keeps `history` whole, by asking more often than Slurm forgets."""
        done = threading.Event()

        def watch():
            while not done.wait(20):
                self.history()

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def kill_agent_of(self, pid):
        """Kill the far end of this controller's connection to the lab. Says if there was one."""
        ends = [f"{port} 127.0.0.1 {self.lab.login_port}\0".encode() for port in _ports_of(pid)]
        for process, arguments in command_lines():
            with contextlib.suppress(OSError):
                if arguments.endswith(b"\0slurmgate\0agent\0ready\0"):
                    variables = Path(f"/proc/{process}/environ").read_bytes()
                    if any(b"SSH_CONNECTION=127.0.0.1 " + end in variables for end in ends):
                        os.kill(process, signal.SIGKILL)
                        return True
        return False


def command_lines():
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            yield int(process), Path(f"/proc/{process}/cmdline").read_bytes()


def _ports_of(pid):
    """The local ports of a process's TCP connections."""
    sockets = set()
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                sockets.add(str(descriptor.readlink()))
    rows = (row.split() for row in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return [int(row[1].partition(":")[2], 16) for row in rows if f"socket:[{row[9]}]" in sockets]
