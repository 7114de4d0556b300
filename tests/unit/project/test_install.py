"""The wheel holds the whole package, and works away from the checkout."""

import os
import sys
import tomllib
import zipfile

import pytest

from tests.support.repos import Repo
from tests.support.wheels import ROOT, build_wheel, call


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)) for path in found if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("dist"))


def test_the_wheel_has_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}

    expected = files_in(ROOT / "slurmgate")
    for folder in ("sbatch", "examples"):
        expected |= {f"{folder}/{name}" for name in files_in(ROOT / folder)}
    assert names == {f"slurmgate/{name}" for name in expected}
    assert expected >= {
        "py.typed",
        "agent/server.py",
        "agent/job/supervisor.py",
        "sbatch/wrapper.sbatch",
        "examples/slurmgate.toml",
        "source/empty/sha1/refs/.keep",
        "source/empty/sha256/refs/.keep",
    }


def test_the_wheel_works_away_from_the_checkout(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "packages")
    repo = Repo.create(tmp_path / "repo", {"README": "sample\n"})
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "packages")}

    def python(*arguments):
        return call(sys.executable, "-P", *arguments, cwd=repo.path, env=variables)

    assert python("-c", "import slurmgate; print(slurmgate.__file__)").startswith(str(tmp_path))
    planned = python("-m", "slurmgate", "run", "--dry-run", "--", "true")
    assert repo.head in planned
    assert "sbatch" in planned
    python("-m", "slurmgate", "init")
    assert tomllib.loads((repo.path / "slurmgate.toml").read_text())["suites"]
    assert list(repo.path.glob(".github/workflows/*.yml"))
