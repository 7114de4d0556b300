"""Which suite init picks for a project."""

import tomllib

import pytest

from slurmgate.config.starter import GITHUB, initialise
from tests.support.repos import Repo

PACKAGE = {"pyproject.toml": '[project]\nname = "a"\n'}


def config_for(folder, files):
    repo = Repo.create(folder / "repo", files)
    initialise(repo.path, GITHUB, branch="main")
    return tomllib.loads((repo.path / "slurmgate.toml").read_text())


@pytest.mark.parametrize(
    ("files", "key_files"),
    [
        (PACKAGE, ["pyproject.toml"]),
        ({"setup.py": "", "CMakeLists.txt": ""}, ["setup.py"]),
        ({**PACKAGE, "requirements/test.txt": ""}, ["pyproject.toml", "requirements/*.txt"]),
        ({**PACKAGE, "docs/requirements.txt": ""}, ["pyproject.toml"]),
    ],
)
def test_a_python_package_gets_a_cache_of_the_files_that_it_has(tmp_path, files, key_files):
    config = config_for(tmp_path, files)

    assert config["caches"]["env"]["key_files"] == key_files
    assert ("requirements/test.txt" in config["caches"]["env"]["build"]) == (len(key_files) > 1)
    assert list(config["suites"]) == ["tests"]


@pytest.mark.parametrize(
    ("line", "nodes"), [("FIND_PACKAGE( MPI )", 2), ("# find_package(MPI)", None)]
)
def test_only_a_cmake_project_with_mpi_gets_two_nodes(tmp_path, line, nodes):
    files = {"CMakeLists.txt": "", "tests/CMakeLists.txt": line, "pyproject.toml": "[tool.ruff]\n"}
    suite = config_for(tmp_path, files)["suites"]["tests"]

    assert suite.get("nodes") == nodes
    assert ("MPIEXEC" in suite["command"]) == bool(nodes)
    assert "ctest" in suite["command"]


def test_any_other_project_gets_the_smoke_test(tmp_path):
    assert list(config_for(tmp_path, {"Makefile": ""})["suites"]) == ["smoke"]
