"""How the bundled program ends."""

import subprocess
import sys
from pathlib import Path

import pytest

from slurmgate.agent import loader

# Python's shutdown ends a thread that wakes by pthread_exit, which aborts where libgcc is missing.
JOB = """
import atexit, os
def main(arguments):
    atexit.register(os.abort)
    print("last words", end="")
    return 5
"""


@pytest.mark.parametrize("argument", ["folder", "--keep"])
def test_a_jobs_status_does_not_depend_on_pythons_shutdown(argument):
    sources = {"": "", ".job": "", ".job.supervisor": JOB, ".job.keeper": JOB}
    program = f"{Path(loader.__file__).read_text()}\nlaunch({sources!r}, b'')"

    done = subprocess.run([sys.executable, "-ISc", program, argument], capture_output=True)

    assert (done.returncode, done.stdout) == (5, b"last words")
