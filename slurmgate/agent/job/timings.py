"""Gives every shard of an attempt the same test durations, or gives none of them any.

Shards that dealt the tests by different figures would leave some out, and could pass all the same.
"""

import hashlib
from typing import Dict

from .. import files, layout
from .attempt import JobAttempt
from .runner import InterruptedJobError

VARIABLE = "SLURMGATE_JOB_TIMINGS"

_MAX_SIZE = 4 << 20


def variables(attempt: JobAttempt) -> Dict[str, str]:
    """Name the file for the workload, unless the first shard to start found it damaged."""
    if not attempt.spec.timings:
        return {}
    intact = _is_intact(attempt)
    if files.mark(attempt.folder + "/" + layout.USES_TIMINGS, "yes" if intact else "no") != "yes":
        return {}
    if not intact:
        raise _changed()
    return {VARIABLE: _path(attempt)}


def require_unchanged(attempt: JobAttempt) -> None:
    """Check, after a workload that exited 0, that it read what the other shards did."""
    if not attempt.spec.timings or attempt.spec.shards == 1:
        return
    if files.read_mark(attempt.folder + "/" + layout.USES_TIMINGS) != "no" and not _is_intact(
        attempt
    ):
        raise _changed()


def _path(attempt: JobAttempt) -> str:
    return attempt.folder + "/" + layout.JOB_TIMINGS


def _is_intact(attempt: JobAttempt) -> bool:
    try:
        data = files.read(_path(attempt), _MAX_SIZE)
    except OSError:
        return False
    return hashlib.sha256(data).hexdigest() == attempt.spec.timings


def _changed() -> InterruptedJobError:
    detail = "the file of test timings changed, so the shards may have dealt the tests differently"
    return InterruptedJobError("node_error", detail)
