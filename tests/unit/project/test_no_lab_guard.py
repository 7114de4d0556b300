"""tests/conftest.py refuses a test that asks for a lab in a folder that needs none."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SAMPLE = """
import pytest

def test_plain(tmp_path): ...
def test_through_a_fixture(site): ...
def test_of_its_own(make_lab): ...
def test_kubernetes(kube): ...

@pytest.mark.extended
@pytest.mark.slurm
def test_marked(): ...
"""


def test_it_names_each_misplaced_test_even_if_deselected(tmp_path):
    for folder in ("unit/cli", "simulation", "slurm"):
        (tmp_path / "tests" / folder).mkdir(parents=True)
        (tmp_path / "tests" / folder / "test_sample.py").write_text(SAMPLE)
    for name in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "tests/support").symlink_to(ROOT / "tests/support")
    argv = [sys.executable, "-m", "pytest", "--collect-only", "-k", "plain"]

    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == pytest.ExitCode.USAGE_ERROR, done.stdout + done.stderr
    assert {word for word in done.stderr.split() if "::" in word} == {
        f"tests/{folder}/test_sample.py::test_{name}"
        for folder in ("unit/cli", "simulation")
        for name in ("through_a_fixture", "of_its_own", "kubernetes", "marked")
    }
