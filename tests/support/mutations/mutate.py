"""Breaks each promise in a copy of the tree, and expects its named test to fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.mutations.catalogue import MUTATIONS, TOP

_A_TEST_FAILED = 1  # pytest's exit code, as against one for a test that is missing


def run_tests(copy, *tests):
    # No bytecode, since a file that is changed and changed back may look unchanged to its cache.
    variables = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    pytest = [sys.executable, "-m", "pytest", "--all", "--quiet", "--exitfirst", "--tb=short"]
    return subprocess.run(
        [*pytest, *tests], cwd=copy, env=variables, capture_output=True, text=True
    )


def is_caught(copy, mutation):
    path = copy / mutation.file
    text = path.read_text()
    if text.count(mutation.sound) != 1:
        print(f"{mutation.promise}: {mutation.file} has changed. Update catalogue.py.")
        return False
    path.write_text(text.replace(mutation.sound, mutation.broken))
    done = run_tests(copy, mutation.test)
    path.write_text(text)
    errors = re.findall(r"(?m)^(?:E| +\|) +(.*)", done.stdout)  # the latter in an exception group
    sign = next((line for line in errors if mutation.sign in line), None)
    print(f"{mutation.promise}: {mutation.what}")
    if done.returncode != _A_TEST_FAILED or not sign:
        print(f"    NOT caught by {mutation.test} with {mutation.sign!r}:\n{done.stdout}")
        return False
    print(f"    caught by {mutation.test}\n    {sign[:200]}")
    return True


def main():
    with tempfile.TemporaryDirectory(prefix="slurmgate-mutate-") as name:
        copy = Path(name)
        for part in ("slurmgate", "sbatch", "tests"):
            shutil.copytree(TOP / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(TOP / "pyproject.toml", copy)
        if (unbroken := run_tests(copy, *(mutation.test for mutation in MUTATIONS))).returncode:
            sys.exit(f"The tests fail with nothing broken:\n{unbroken.stdout}{unbroken.stderr}")
        caught = [is_caught(copy, mutation) for mutation in MUTATIONS]
    print(f"{sum(caught)} of {len(caught)} mutations were caught.")
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
