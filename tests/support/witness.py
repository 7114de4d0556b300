"""A workload that tests can hold, release and ask what it did."""

from pathlib import Path

from tests.support.forked import process_state
from tests.support.outcomes import side_file


class Witness:
    """A workload that keeps its own account of what it did, outside the remote root.

    It leaves a daemon that ignores TERM, prints "held", waits for `release`, and exits.
    """

    def __init__(self, site, name="workload", code=0):
        self._stem = stem = str(side_file(site, name))
        self.script = (
            f"export WITNESS={stem}.pids; echo $SLURM_JOB_ID >> {stem}.starts; "
            f"echo $$ >> {stem}.pids; "
            f"(trap '' TERM; setsid sleep 900 >/dev/null 2>&1 & echo $! >> {stem}.pids); "
            f"echo held; until [ -e {stem}.go ]; do sleep 0.2; done; "
            f"echo released; echo {code} >> {stem}.exits; exit {code}"
        )

    def release(self):
        Path(f"{self._stem}.go").touch()
        return self

    @property
    def starts(self):
        return self._lines("starts")

    @property
    def exits(self):
        return self._lines("exits")

    @property
    def processes(self):
        return [pid for pid in self._lines("pids") if process_state(pid) and self._owns(pid)]

    def _owns(self, pid):
        """A long campaign goes through all process ids, so a live one may be somebody else's."""
        try:
            seen = b"".join(Path(f"/proc/{pid}/{n}").read_bytes() for n in ("cmdline", "environ"))
        except OSError:
            return False
        return f"{self._stem}.pids".encode() in seen

    def _lines(self, kind):
        path = Path(f"{self._stem}.{kind}")
        return path.read_text().split() if path.exists() else []
