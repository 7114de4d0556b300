"""Keeps the account's start-up files from overriding what the scheduler and the suite have set."""

import os
import re
import shlex
from typing import Dict, Iterable

from .. import files

_GPU_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
    *("GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"),
)
# Each bash puts back the values that it was started with, so a workload can still change them for
# its children. Standard error is closed off so that `bash -x` prints no secret.
_GUARD = """\
{{
    _slurmgate_kept=()
    for _slurmgate_n in {names} "${{!SLURM_@}}"; do
        [[ ${{!_slurmgate_n+set}} ]] && _slurmgate_kept+=("$_slurmgate_n=${{!_slurmgate_n}}")
    done
}} 2>/dev/null
[[ -r {file} ]] && . {file}
{{
    unset -v {names}
    export "${{_slurmgate_kept[@]}}"
    unset -v _slurmgate_kept _slurmgate_n
}} 2>/dev/null
"""


def is_the_schedulers(name: str) -> bool:
    return name in _GPU_VARIABLES or name.startswith(("SLURM", "SBATCH_", "SRUN_"))


def tame(environment: Dict[str, str], protected: Iterable[str], guard_path: str) -> None:
    """Change `environment` so that a bash started in it keeps the GPUs and the protected names."""
    # A `bash -c` that is not nested reads ~/.bashrc if it sees SSH_CLIENT or SSH2_CLIENT, or has a
    # socket as its input. Under plain sbatch, every command is nested in the batch shell.
    if not re.fullmatch(r"[1-9][0-9]?", environment.get("SHLVL", "")):
        environment["SHLVL"] = "1"
    # Every bash reads $BASH_ENV. It has to stay, since Lmod defines `module` through it.
    if environment.get("BASH_ENV"):
        file = os.path.abspath(os.path.expanduser(os.path.expandvars(environment["BASH_ENV"])))
        names = sorted({"BASH_ENV", *_GPU_VARIABLES, *protected} - {"PWD"})
        guard = _GUARD.format(names=" ".join(map(shlex.quote, names)), file=shlex.quote(file))
        files.store(guard_path, os.fsencode(guard))
        environment["BASH_ENV"] = re.sub(r"([$`\\])", r"\\\1", files.native(guard_path))
