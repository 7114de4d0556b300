"""Decides which jobs are ours: those with our uid, the run's name and an attempt's folder.

The comment only says which sbatch call made a job, since a site or a suite may set it to anything.
"""

import hashlib
import re
from collections.abc import Sequence

from attrs import frozen

from slurmgate.agent import layout
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.slurm import ledger, states
from slurmgate.backends.slurm.squeue import Row

_DEFAULT_PREFIX = "slurmgate-"
_RUN_FOLDER = re.compile(r"/runs/([^/]+)/attempt-[0-9]+$")


@frozen
class Tag:
    """Which of a run's sbatch calls made a job."""

    nonce: str
    attempt: int
    submission: int


def job_name(key: str, prefix: str | None = None) -> str:
    return (_DEFAULT_PREFIX if prefix is None else prefix) + key


def keys_of(folders: Sequence[str]) -> frozenset[str]:
    """The run keys of the jobs that have these working folders, under any remote root."""
    return frozenset(match[1] for folder in folders if (match := _RUN_FOLDER.search(folder)))


@frozen
class Owner:
    uid: int
    root: str

    def comment(self, key: str, tag: Tag) -> str:
        return f"{self._comment_start(key)}{tag.nonce}:{tag.attempt}:{tag.submission}"

    def attempt_of(self, row: Row, key: str) -> int | None:
        """The number of the run's attempt that the job belongs to, or None if it is not ours.

        The name need only hold the key, because a site's filter may add to it.
        """
        folder, _, name = row.folder.rpartition("/")
        if row.uid != self.uid or key not in row.name or folder != layout.run(self.root, key):
            return None
        return next(iter(layout.attempt_numbers([name])), None)

    def submission_of(self, row: Row, attempt: Attempt) -> int | None:
        """The number of the attempt's sbatch call that made the job, or None if none did."""
        run, number = attempt.folder.run, attempt.folder.number
        tag, calls = self.tag(row, run.key), ledger.read(attempt.snapshot)
        if tag and (tag.nonce, tag.attempt) != (run.record.nonce, number):
            return None  # another attempt's, or left from an earlier run with this key
        printed = next((c.number for c in calls if c.job_id == row.job), None)
        # If a site replaces the name or the folder, the id that sbatch printed stands in for it.
        vouched = row.uid == self.uid and (tag is not None or row.folder == attempt.folder.path)
        if self.attempt_of(row, run.key) != number and not (vouched and printed is not None):
            return None
        if tag:
            return tag.submission
        if printed is not None:
            return printed
        if seen := next((job for job in attempt.jobs if job.token == row.job), None):
            return seen.submission
        # It must be from a call that gave no id. If there is none, an ended job is an old run's.
        unnamed = [c for c in calls if c.job_id is None and c.answer != ledger.REJECTED]
        matters = states.is_live(row.state) or row.job == attempt.snapshot.winner
        candidates = unnamed or (calls if matters else [])
        return candidates[-1].number if candidates else None

    def tag(self, row: Row, key: str) -> Tag | None:
        """Read our comment, wherever a site's own text has left it."""
        start = re.escape(self._comment_start(key))
        match = re.search(start + r"([0-9a-f]{1,16}):([0-9]{1,3}):([0-9]{1,5})", row.comment)
        return Tag(match[1], int(match[2]), int(match[3])) if match else None

    def _comment_start(self, key: str) -> str:
        root = hashlib.sha256(self.root.encode(errors="surrogateescape")).hexdigest()[:16]
        return f"slurmgate:{key}:{root}:"
