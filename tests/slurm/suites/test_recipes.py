"""The suites that init writes run a real project's tests, with nothing added."""

import subprocess

import pytest

from tests.support import conda
from tests.support.outcomes import evidence
from tests.support.projects import source_of
from tests.support.site import Site

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(ranks C)
find_package(MPI REQUIRED)
enable_testing()
add_executable(ranks ranks.c)
target_link_libraries(ranks MPI::MPI_C)
add_test(NAME ranks COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${MPIEXEC_MAX_NUMPROCS}
    $<TARGET_FILE:ranks>)
"""
RANKS = """
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    int one = 1, sum = 0;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d ranks, one on %s\\n", sum, getenv("SLURMD_NODENAME"));
    MPI_Finalize();
    return sum != 2;
}
"""


def commit_as_reviewed(site, files):
    site.repo.git("update-ref", "refs/remotes/origin/main", site.repo.commit(files))


def initialise(site):
    site.cli("init", "--branch", "main")
    commit_as_reviewed(site, {"slurmgate.toml": (site.repo.path / "slurmgate.toml").read_text()})


def offer_wheels(lab, python, *packages):
    """Give the lab's account a folder of wheels in place of a package index."""
    wheels, config = lab.home / "wheels", lab.home / ".pip/pip.conf"
    wanted = ["download", "--quiet", "--only-binary=:all:", "--dest", wheels, *packages]
    subprocess.run([python, "-m", "pip", *wanted], check=True, umask=0o022)
    config.parent.mkdir()
    config.write_text(f"[global]\nno-index = true\nfind-links = {wheels}\n")


def test_pluggy_passes_its_own_tests_with_the_version_of_a_full_clone(make_lab, tmp_path):
    python = conda.require("pip", "python=3.12") / "python3"
    files, _ = source_of("pluggy", tmp_path)
    generated = ("PKG-INFO", "_version.py")
    files = {n: d for n, d in files.items() if not n.endswith(generated) and "egg-info" not in n}
    with make_lab() as lab, Site(lab, tmp_path) as site:
        (lab.bin_dir / "python3").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
        (lab.bin_dir / "python3").chmod(0o755)
        needed = ("tomli", "wheel", "setuptools-scm[toml]", "pytest-benchmark", "coverage")
        offer_wheels(lab, python, *needed)
        site.repo.commit(files)
        site.repo.git("tag", "--annotate", "--message=release", "7.7.0")
        show = "def test_version(record_testsuite_property):\n    import pluggy\n"
        show += "    record_testsuite_property('version', pluggy.__version__)\n"
        site.repo.commit({"testing/test_version.py": show})
        initialise(site)

        site.run(None)

        first = evidence(site.output, "passed")
        assert first["tests"]["total"] > 100
        version = f"7.7.1.dev2+g{site.repo.git('rev-parse', '--short=9', 'HEAD').strip()}"
        assert f'value="{version}"' in (site.output / "artifacts/junit.xml").read_text()

        # pytest needs pluggy, so a released one was once in the cache. It must not be what runs.
        tracing = files["src/pluggy/_tracing.py"].replace(b'"  " * self.indent', b'""')
        commit_as_reviewed(site, {"src/pluggy/_tracing.py": tracing})
        site.run(None, key="broken", output=tmp_path / "broken", expect=1)

        second = evidence(tmp_path / "broken", "failed")
        assert 0 < second["tests"]["failed"] < 10
        assert [[cache["built"] for cache in r["caches"]] for r in (first, second)] == [
            [True],
            [False],
        ]


def test_cmake_and_ctest_run_mpi_on_two_nodes(site):
    tools = conda.require("cmake", "make", "mpich")
    # The lab's nodes are one machine, so the ranks talk through shared memory and open no port.
    private = "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=shm"
    programs = {
        **{name: f'exec {tools / name} "$@"' for name in ("cmake", "ctest", "make")},
        "mpicc": f'MPICH_CC=cc exec {tools / "mpicc"} "$@"',
        "mpiexec": f'{private} exec srun --mpi=pmi2 "$@"',
    }
    for name, line in programs.items():
        (site.lab.bin_dir / name).write_text(f"#!/bin/sh\n{line}\n")
        (site.lab.bin_dir / name).chmod(0o755)
    site.repo.commit({"CMakeLists.txt": CMAKE, "ranks.c": RANKS})
    initialise(site)

    site.run(None, "--partition=compute-0")

    assert evidence(site.output, "passed")["tests"]["total"] == 1
    report = (site.output / "artifacts/build/junit.xml").read_text()
    assert "2 ranks, one on n2" in report
    assert "2 ranks, one on n3" in report
