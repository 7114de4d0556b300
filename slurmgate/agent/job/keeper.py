"""Stands in for a scheduler: starts the supervisor, and records its exit status independently.

agent.py --keep ATTEMPT_FOLDER NONCE JOB
"""

import contextlib
import fcntl
import os
import signal
from typing import List

from .. import files, layout
from . import processes, supervisor


def main(arguments: List[str]) -> int:
    folder, nonce, job = map(files.wire, arguments)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # the supervisor handles these
    if not _become_the_keeper(folder) or processes.fork():
        return 0  # the agent waits only for this process; the fork goes on detached
    with contextlib.suppress(OSError):
        files.mark(layout.note(folder, layout.SPAWNED_NOTE), job)
    processes.adopt_orphans()
    child = processes.fork()
    if child == 0:
        return supervisor.main([*arguments, "0", "0"])
    status = os.waitpid(child, 0)[1]
    processes.kill_leftovers([processes.marker(nonce, layout.attempt_number(folder), 0)])
    # Negative for a signal, as in the subprocess module.
    code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)
    with contextlib.suppress(OSError):
        files.mark(layout.note(folder, layout.STATUS_NOTE), str(code))
    return 0


def _become_the_keeper(folder: str) -> bool:
    """Create and lock `alive`. False if another keeper did so first.

    It is locked before it gets its name, so a job that is starting never looks dead.
    """
    prepared = files.native(folder + "/" + files.unique(layout.NEW))
    fcntl.flock(os.open(prepared, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), fcntl.LOCK_EX)
    try:
        os.link(prepared, files.native(folder + "/" + layout.ALIVE))
    except FileExistsError:
        return False
    finally:
        os.unlink(prepared)
    return True
