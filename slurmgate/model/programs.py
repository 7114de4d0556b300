"""Find programs on this machine, and choose the variables that they get.

Empty and relative entries of a search path are dropped: they point into the current folder, which
may be an untrusted checkout.
"""

import os
import re
import shutil
from collections.abc import Mapping

OWN_KEYS = re.compile(
    r"SLURMGATE_.*|SLURM_(GATEWAY_)?SSH_.*|SLURM_KNOWN_HOSTS|RUNPOD_API_KEY", re.IGNORECASE
)

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def find_program(name: str, environment: Mapping[str, str] = os.environ) -> str | None:
    """The program's absolute path, from the absolute entries of PATH alone."""
    return shutil.which(name, path=_absolute_entries(environment.get("PATH", os.defpath)))


def child_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the environment without slurmgate's keys and without relative search paths.

    Children start programs too: ssh runs its ProxyCommand, and kubectl its plugins.
    """
    kept = {name: value for name, value in environment.items() if not OWN_KEYS.fullmatch(name)}
    for name in _SEARCH_PATHS:
        if folders := _absolute_entries(kept.pop(name, "")):
            kept[name] = folders
    kept.setdefault("PATH", os.defpath)  # with none, bash looks in the current folder too
    return kept


def _absolute_entries(search_path: str) -> str:
    return os.pathsep.join(filter(os.path.isabs, search_path.split(os.pathsep)))
