"""The files of `sync` on this machine. All of them may be lost at any time.

STATE/sync/DIGEST/      0700, one for each repository
    lock                held by a pass
    root                the remote root that has runs under way, if one has
    evidence/KEY/       each run's output folder
    runs/, suites/      their local records
"""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from slurmgate.controller.records import Records
from slurmgate.mirror import require_private
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.state import age
from slurmgate.model.text import printable
from slurmgate.sync.decision import KEEP
from slurmgate.sync.values import digest


class Folder:
    def __init__(self, state: Path, repository: str) -> None:
        self._state, self.path = state, state / "sync" / digest(repository)
        self.records = Records(self.path)
        self._lock: os.stat_result | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[bool]:
        """Yield whether this is the only pass that uses the folder."""
        lock = self.path / "lock"
        try:
            self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.is_dir() and self.path.stat().st_mode & 0o077 and not lock.exists():
                shutil.rmtree(self.path)  # a pass that lost its folder has written here again
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            require_private(self.path)
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise InfrastructureError(
                printable(f"sync cannot keep its files in {self._state}: {error.strerror}. ")
                + "Give --state a folder that has room and allows file locks."
            ) from None
        try:
            self._lock = os.fstat(descriptor)
            yield _try_lock(descriptor)
        finally:
            os.close(descriptor)

    def require_intact(self) -> None:
        """What went wrong because the folder was lost meanwhile must not count against a run."""
        with contextlib.suppress(OSError):
            if self._lock and os.path.samestat(self._lock, (self.path / "lock").stat()):
                return
        raise InfrastructureError("--state was removed during this pass. The next one goes on.")

    def output(self, key: str) -> Path:
        return self.path / "evidence" / key

    def discard(self, key: str) -> None:
        """Remove a run's evidence and its records."""
        shutil.rmtree(self.output(key), ignore_errors=True)
        for records in (self.records, self.records.of_suites()):
            for path in (records.folder / "runs").glob(f"{key}.*.json"):
                path.unlink(missing_ok=True)

    def busy_root(self) -> str | None:
        try:
            return (self.path / "root").read_text("utf-8") or None
        except (OSError, ValueError):
            return None

    def note_busy_root(self, root: str | None) -> None:
        if root != self.busy_root():
            (draft := self.path / "root.new").write_text(root or "", "utf-8")
            draft.replace(self.path / "root")

    def tidy(self, open_keys: Collection[str]) -> None:
        for output in (self.path / "evidence").glob("*"):
            if output.name not in open_keys and age(output) > KEEP:
                self.discard(output.name)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
