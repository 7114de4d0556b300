"""Starts, probes and signals a detached job on a machine that has no scheduler.

The job's keeper and supervisor hold a lock on the attempt's `alive` file. So whether it lives is
known without a process id, and the kernel gives the answer even after a crash.
"""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from typing import Dict, Iterator, List, Optional, Sequence

from . import files, jobspec, layout, locks
from .job import processes

_EXIT_WAIT = 5.0


def spawn_job(
    folder: str, nonce: str, job: str, variables: Dict[str, str], ticket: Optional[str] = None
) -> bool:
    """Start the job once, handing it the ticket's GPU locks. False if those had been lost."""
    with locks.redeemed(ticket or "") as held:
        if not _was_spawned(folder) and (held or not ticket):
            _start_keeper(folder, nonce, job, variables, held)
    return _was_spawned(folder)


def probe_job(folder: str, nonce: str) -> Dict[str, object]:
    """Report the job's state, and kill a workload whose keeper and supervisor are both gone."""
    if not _was_spawned(folder):
        return {"spawned": False, "alive": False, "status": None}
    # The keeper exits right after it writes the status. Wait for that, since it frees the GPUs.
    deadline = time.monotonic() + (_EXIT_WAIT if _status(folder) else 0)
    while _is_kept(folder) and time.monotonic() < deadline:
        time.sleep(0.005)
    alive = _is_kept(folder)
    status = _status(folder)
    if not alive and status is None:
        alive = _kill_orphans(_markers(folder, nonce))
    return {"spawned": True, "alive": alive, "status": status}


def signal_job(folder: str, nonce: str, kill: bool) -> None:
    """Signal the job, oldest process first, so the supervisor knows before the workload exits."""
    for process in sorted(processes.find(_markers(folder, nonce)), key=processes.age_order):
        processes.send(process, signal.SIGKILL if kill else signal.SIGTERM)


def list_jobs(root: str) -> List[Dict[str, object]]:
    """List the jobs that have a process. An orphaned one has no keeper and no supervisor."""
    jobs: List[Dict[str, object]] = []
    for folder in _attempt_folders(root):
        with contextlib.suppress(OSError, ValueError):
            kept = _is_kept(folder)
            if kept or (
                _status(folder) is None
                and processes.find(_markers(folder, jobspec.read(folder).nonce))
            ):
                jobs.append({"key": folder.split("/")[-2], "orphaned": not kept})
    return jobs


def _attempt_folders(root: str) -> Iterator[str]:
    for key in _names(root + "/" + layout.RUNS):
        run = layout.run(root, key)
        if not key.startswith("."):
            yield from (run + "/" + name for name in _names(run) if name.startswith(layout.ATTEMPT))


def _names(folder: str) -> List[str]:
    try:
        return files.names(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _kill_orphans(markers: List[str]) -> bool:
    """Kill the marked processes, and return whether there were any.

    A search can miss a process that is forking, so it takes two empty ones in a row to stop.
    """
    deadline = time.monotonic() + _EXIT_WAIT
    found, empty_looks = False, 0
    while empty_looks < 2 and time.monotonic() < deadline:
        killed = processes.kill(markers)
        found, empty_looks = found or bool(killed), 0 if killed else empty_looks + 1
        time.sleep(0.005)
    return found or empty_looks < 2


def _start_keeper(
    folder: str, nonce: str, job: str, variables: Dict[str, str], held: Sequence[int]
) -> None:
    environment = dict(os.environ, **variables)
    environment[processes.MARKER] = processes.marker(nonce, layout.attempt_number(folder), "keeper")
    argv = [folder + "/" + layout.AGENT, "--keep", folder, nonce, job]
    output_path = folder + "/" + layout.KEEPER_OUTPUT
    with open(files.native(output_path), "ab") as output:
        subprocess.call(
            [sys.executable, "-I", "-S", *map(files.native, argv)],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=held,
            start_new_session=True,
        )
    if not _was_spawned(folder):
        raise OSError(errno.ECHILD, "The job could not start; this file may say why", output_path)


def _was_spawned(folder: str) -> bool:
    return files.exists(folder + "/" + layout.ALIVE)


def _is_kept(folder: str) -> bool:
    with files.regular_file(folder + "/" + layout.ALIVE) as alive:
        try:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _status(folder: str) -> Optional[str]:
    return files.read_mark(layout.note(folder, layout.STATUS_NOTE))


def _markers(folder: str, nonce: str) -> List[str]:
    return [processes.marker(nonce, layout.attempt_number(folder), part) for part in ("keeper", 0)]
