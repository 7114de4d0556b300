"""What Slurm gave this job, however it was asked for."""

import re
from typing import Mapping, Optional


def gpu_count(job: Mapping[str, str]) -> Optional[int]:
    """Count the GPUs of all the job's nodes, by its variables. None if they do not say."""
    here, nodes = _count(job, "SLURM_GPUS_ON_NODE"), _count(job, "SLURM_JOB_NUM_NODES") or 1
    if nodes > 1 and _count(job, "SLURM_GPUS"):  # a total, which need not be spread evenly
        return _count(job, "SLURM_GPUS")
    return None if here is None else here * nodes


def _count(job: Mapping[str, str], name: str) -> Optional[int]:
    found = re.fullmatch(r"(?:[^,]*:)?([0-9]{1,6})", job.get(name, ""))
    return int(found.group(1)) if found else None
