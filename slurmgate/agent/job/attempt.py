"""One job's view of its attempt: whether it may run the workload, and whether it may go on."""

import contextlib
import json
import os
import time
from typing import Any, Dict, Optional

from .. import files, jobspec, layout

# Exit statuses of a job that leaves no record. None is 0: a requeued job that exits 0 would show
# as COMPLETED. sbatch/wrapper.sbatch uses the same numbers.
NOT_CHOSEN = 75
NO_FOLDER = 76
NO_PYTHON = 77
NOT_WRITABLE = 78


class JobAttempt:
    def __init__(self, folder: str, shard: int) -> None:
        self.folder = folder
        self.shard = shard
        self.run_folder = os.path.dirname(folder)
        self.root = os.path.dirname(os.path.dirname(self.run_folder))
        self.spec = jobspec.read(folder)
        self.work = layout.work(folder, shard, self.spec.shards)
        self.tmp = layout.scratch(folder, shard)  # scratch moves this and `work` to the node

    @property
    def workdir(self) -> str:
        return (self.work + "/" + self.spec.workdir).rstrip("/")

    def admit(self, nonce: str, job: str, restarts: int) -> Optional[str]:
        """Claim the attempt and then the shard. Returns the reason if the job must not start."""
        if nonce != self.spec.nonce:
            return "the run folder belongs to a later run with the same key"
        cause = self.stop_cause() or ("lease" if self.lease_lapsed() else None)
        claim = files.mark(
            self.folder + "/" + layout.CLAIM, layout.CLOSED + cause if cause else job
        )
        if cause:
            if claim == job:  # other shards have started, so tell them to stop too
                self.stop(cause)
            if claim == job or claim.startswith(layout.CLOSED):
                self.discard_secrets()
            return "the run was stopped ({})".format(cause)
        if claim != job:
            return "the claim is held by " + claim
        # The random part tells this start from an earlier one of the same, requeued, job.
        mine = "{} {} at {:.3f}".format(restarts, files.unique(""), time.time())
        if files.mark(layout.numbered(self.folder, layout.STARTED, self.shard), mine) != mine:
            return "the workload has started before"
        return None

    def stop(self, cause: str) -> None:
        with contextlib.suppress(OSError):
            files.mark(self.folder + "/" + layout.STOP, cause)

    def stop_cause(self, at_a_glance: bool = False) -> Optional[str]:
        read = files.glance_at_mark if at_a_glance else files.read_mark
        return files.read_mark(self.run_folder + "/" + layout.STOP) or read(
            self.folder + "/" + layout.STOP
        )

    def lease_lapsed(self) -> bool:
        """Whether the lease has run out. It compares two times from the file server's clock."""
        lease = self.spec.lease
        clock = self.run_folder + "/" + layout.CLOCK
        files.touch(clock)
        now = files.fresh_status(clock).st_mtime  # first, as the job may be suspended in between
        renewed = files.fresh_status(self.run_folder + "/" + layout.LEASE).st_mtime
        return lease is not None and now - renewed > lease

    def take_secrets(self) -> Dict[str, str]:
        """Read the secrets, and delete their file once every shard has."""
        if not self.spec.secrets:
            return {}
        secrets: Dict[str, str] = json.loads(
            files.read(self.folder + "/" + layout.SECRETS, 1 << 20).decode()
        )
        files.mark(layout.numbered(self.folder, layout.HAS_SECRETS, self.shard), "yes")
        names = files.names(self.folder)
        if sum(name.startswith(layout.HAS_SECRETS) for name in names) == self.spec.shards:
            self.discard_secrets()
        return secrets

    def discard_secrets(self) -> None:
        with contextlib.suppress(OSError):
            files.remove(self.folder + "/" + layout.SECRETS)

    def record(self, ending: Dict[str, Any]) -> None:
        files.store(
            layout.numbered(self.folder, layout.EXIT, self.shard), json.dumps(ending).encode()
        )
