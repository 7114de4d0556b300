"""Gives sbatch's --export=NONE or NIL its effect: the workload loses what sbatch was run with.

Slurm itself is told to export everything. Otherwise an inner srun would start with no PATH, and a
node that cannot run `su` would hold the job. What Slurm and the site's prolog add stays.
"""

from typing import Dict, Sequence

from ..commands import INHERITED
from . import processes, startup

# PATH leads to srun. Slurm sets the others for every job.
_ALWAYS = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "TMPDIR", "ENVIRONMENT")


def narrowed(job: Dict[str, str], named: Sequence[str]) -> Dict[str, str]:
    """Return the job's environment without sbatch's own variables, apart from the named ones."""
    dropped = set(job.get(INHERITED, "").split("=")) - {*_ALWAYS, *named, processes.MARKER}
    return {
        name: value
        for name, value in job.items()
        if name not in dropped or startup.is_the_schedulers(name) or name.startswith("_SLURM_SPANK")
    }
