"""Where slurmgate keeps its own files on this machine."""

import os
from pathlib import Path


def state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.local/state"), "slurmgate")
