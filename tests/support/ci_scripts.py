"""Calls the action's scripts as a step of a workflow would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"


def step_variables(tmp_path):
    """What a step sees once slurmgate is installed."""
    (tmp_path / "action home").mkdir()
    (tmp_path / "action home/venv").symlink_to(sys.prefix)
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "ACTION_HOME": str(tmp_path / "action home"),
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_RUN_ID": "12",
        "GITHUB_RUN_ATTEMPT": "3",
    }


def call(script, *arguments, env, cwd=None):
    argv = [shutil.which("bash"), SCRIPTS / script, *arguments]
    return subprocess.run(argv, env=env, cwd=cwd, capture_output=True, text=True)
