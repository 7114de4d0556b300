"""Which jobs are ours. A job is, only if its uid, its name and its comment all say so."""

import hashlib
import re

from attrs import frozen

from slurmgate.backends.slurm.squeue import Row

_NAME_PREFIX = "slurmgate-"
_TAG = re.compile(r"([0-9a-f]{1,16}):([0-9]{1,3}):([0-9]{1,3})")


@frozen
class Tag:
    """Which of a run's sbatch calls made a job."""

    nonce: str
    attempt: int
    submission: int


def job_name(key: str) -> str:
    return _NAME_PREFIX + key


def key_of(name: str) -> str:
    return name.removeprefix(_NAME_PREFIX)


@frozen
class Owner:
    uid: int
    root: str

    def comment(self, key: str, tag: Tag) -> str:
        return f"{self.comment_start(key, tag.nonce, tag.attempt)}{tag.submission}"

    def comment_start(self, key: str, nonce: str, attempt: int) -> str:
        """What the comments of one attempt's jobs have in common."""
        return f"{self._binding(key)}{nonce}:{attempt}:"

    def is_namesake(self, row: Row, key: str) -> bool:
        return row.uid == self.uid and row.name == job_name(key)

    def tag(self, row: Row, key: str) -> Tag | None:
        """None unless the job is this run's."""
        if not self.is_namesake(row, key) or not row.comment.startswith(self._binding(key)):
            return None
        match = _TAG.fullmatch(row.comment.removeprefix(self._binding(key)))
        return Tag(match[1], int(match[2]), int(match[3])) if match else None

    def _binding(self, key: str) -> str:
        root = hashlib.sha256(self.root.encode(errors="surrogateescape")).hexdigest()[:16]
        return f"slurmgate:{key}:{root}:"
