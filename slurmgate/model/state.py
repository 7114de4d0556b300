"""Where slurmgate keeps its own files on this machine."""

import os
import time
from pathlib import Path


def state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.local/state"), "slurmgate")


def age(path: Path) -> float:
    """The seconds since a file was changed. One that is missing is older than any other."""
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return float("inf")
