"""The scripts of sbatch/, each run as a suite's script. The GPU vendors' tools are fakes."""

import re

import pytest

from slurmgate.shipped import sbatch_script
from tests.support.projects import lend_pytest
from tests.support.site_faults import run

TESTS = """
import pytest

@pytest.mark.parametrize("n", range(5))
def test_number(n):
    assert n != 3
"""
TORCHRUN = """#!/bin/bash
echo "$SLURMD_NODENAME gpus=$CUDA_VISIBLE_DEVICES cpus=$SLURM_CPUS_PER_TASK $*"
[[ $SLURMD_NODENAME != "$BROKEN" ]] || exit 9
[[ -z $BROKEN ]] || sleep 600
"""
NVIDIA = """#!/bin/bash
[[ $* == --list-gpus && $VENDOR == nvidia ]] || { echo 'NVIDIA-SMI has failed'; exit 9; }
echo 'GPU 0: NVIDIA A100 (UUID: GPU-a)'
[[ $SLURMD_NODENAME == "$BROKEN" ]] || echo 'GPU 1: NVIDIA A100 (UUID: GPU-b)'
"""
AMD = r"""#!/bin/bash
[[ $* == list && $VENDOR == amd ]] || exit 1
printf 'GPU: 0\n    BDF: 0000:0c:00.0\n\n'
[[ $SLURMD_NODENAME == "$BROKEN" ]] || printf 'GPU: 1\n    BDF: 0000:22:00.0\n'
"""


def adopt(site, script, settings, files):
    suite = f'[suites.ready]\nscript = "ci/{script}"\nsetup = "PATH=$PWD/bin:$PATH"\n{settings}'
    tools = [name for name in files if name.startswith("bin/")]
    site.configure(suite, {f"ci/{script}": sbatch_script(script), **files}, executable=tools)


def adopt_pytest(site, selection):
    adopt(site, "pytest.sbatch", 'junit = ["junit.xml"]', {"test_numbers.py": TESTS})
    return {"PYTHONPATH": str(lend_pytest(site.lab)), "PYTEST_ADDOPTS": f"-k '{selection}'"}


def test_pytest_shards_run_each_test_once(site):
    result = run(site, None, env=adopt_pytest(site, "number"), shards=2)

    assert result.outcome == "failed", result.reason
    assert (result.tests.total, result.tests.failed) == (5, 1)
    (failure,) = result.failures
    assert failure.name.endswith("test_number[3]")
    assert failure.shard == 1


@pytest.mark.extended
@pytest.mark.parametrize(
    ("selection", "outcome", "total"), [("4", "passed", 1), ("9", "failed", 0)]
)
def test_a_shard_may_be_empty_but_not_all_of_them(site, selection, outcome, total):
    result = run(site, None, env=adopt_pytest(site, selection), shards=2)
    assert (result.outcome, result.tests.total) == (outcome, total), result.reason


def test_torchrun_starts_once_on_each_node_with_one_meeting_point(site):
    adopt(site, "torchrun.sbatch", 'partition = "compute-0"', {"bin/torchrun": TORCHRUN})
    result = run(site, None, gpus="a100:2", cpus=4, env={"TORCHRUN_PROGRAM": "train.py --steps 1"})

    assert result.passed, site.log()
    job = int(result.jobs[0].id)
    arguments = (
        f"--nnodes=2 --nproc_per_node=2 --rdzv_backend=c10d --rdzv_id={job} "
        f"--rdzv_endpoint=n2:{20000 + job} train.py --steps 1"
    )
    assert sorted(re.findall(r"(?m)^\d: n\d .*", site.log())) == [
        f"0: n2 gpus=0,1 cpus=4 {arguments}",
        f"1: n3 gpus=0,1 cpus=4 {arguments}",
    ]


@pytest.mark.extended
def test_torchrun_does_not_wait_for_a_node_that_failed(site):
    adopt(site, "torchrun.sbatch", 'partition = "compute-0"', {"bin/torchrun": TORCHRUN})
    result = run(site, None, env={"TORCHRUN_PROGRAM": "train.py", "BROKEN": "n3"})
    assert result.outcome == "failed", result.reason


@pytest.mark.parametrize(
    ("vendor", "broken", "seen"),
    [
        ("nvidia", "n3", {"n2": 2, "n3": 1}),
        ("amd", "", {"n2": 2}),
        pytest.param("nvidia", "", {"n2": 2, "n3": 2}, marks=pytest.mark.extended),
        pytest.param("amd", "n2", {"n2": 1}, marks=pytest.mark.extended),
        pytest.param("neither", "", {"n2": 0}, marks=pytest.mark.extended),
    ],
)
def test_the_smoke_test_counts_the_gpus_of_every_node(site, vendor, broken, seen):
    tools = {"bin/nvidia-smi": NVIDIA, "bin/amd-smi": AMD}
    adopt(site, "gpu-smoke.sbatch", 'partition = "compute-0"', tools)
    result = run(site, None, gpus=2, nodes=len(seen), env={"VENDOR": vendor, "BROKEN": broken})

    assert result.outcome == ("passed" if min(seen.values()) == 2 else "failed"), site.log()
    for node, count in seen.items():
        assert f"{node}: sees {count} of 2 allocated GPUs" in site.log()
