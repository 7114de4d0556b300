"""Builds the project's wheel."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def call(*argv, **options):
    done = subprocess.run(argv, input="", capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def build_wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    (built,) = folder.glob("*.whl")
    return built
