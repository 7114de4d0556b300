"""A container gets the GPUs that Slurm allocated, however they were asked for."""

import json

import pytest

from tests.support.site import Site
from tests.support.site_faults import run

# Pyxis is not packaged. Without its options, the real srun shows whether the step starts.
WITHOUT_PYXIS = """
for word; do shift; [[ $word == --*container-* ]] || set -- "$@" "$word"; done
exec $REAL "$@"
"""


def configure(site, runtime, options):
    site.configure(f"""
        [suites.a]
        command = 'echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"'
        partition = "compute-0"
        sbatch_args = {json.dumps(options.split())}
        image = {{runtime = "{runtime}", name = "some-image"}}
    """)


def apptainer_arguments(site, options):
    shim = site.lab.bin_dir / "apptainer"
    shim.write_text('#!/bin/sh\necho "$@"\n')
    shim.chmod(0o755)
    configure(site, "apptainer", options)
    result = run(site, None)
    assert result.passed, result.reason
    return site.log().split()


@pytest.mark.parametrize(
    ("options", "has_gpus"),
    [
        ("--gres=gres/gpu:1", True),
        ("--gres=gpu:a100:1", True),
        ("--cpus-per-task=1", False),
    ],
)
def test_apptainer_is_asked_for_the_drivers_if_there_are_gpus(site, options, has_gpus):
    if "gres/" in options and " 22." in site.lab.run("sinfo", "--version").stdout:
        pytest.skip("Slurm 22.05 rejects this spelling")
    assert ("--nv" in apptainer_arguments(site, options)) == has_gpus


def test_apptainer_gets_gpus_that_come_second_in_a_list(make_lab, tmp_path):
    nodes = [f"NodeName={node} Gres=gpu:a100:2,lscratch:100" for node in ("n2", "n3")]
    with (
        make_lab(slurm_conf=["GresTypes=gpu,lscratch", *nodes]) as lab,
        Site(lab, tmp_path) as site,
    ):
        assert "--nv" in apptainer_arguments(site, "--gres=lscratch:10,gpu:1")


def test_apptainer_gets_gpus_that_the_site_added(site):
    site.shim("sbatch", 'exec $REAL --gres=gpu:1 "$@"')
    assert "--nv" in apptainer_arguments(site, "--cpus-per-task=1")


@pytest.mark.parametrize(
    "options",
    [
        "--nodes=2 --gpus=4",
        "--nodes=2 --gpus=a100:4 --ntasks-per-gpu=1",
        "--nodes=2 --gpus-per-node=2 --ntasks-per-node=2",
        "--nodes=2 --gres=gpu:2",
        "--gpus=2",
    ],
)
def test_the_step_of_pyxis_starts_with_the_first_nodes_gpus(site, options):
    site.shim("srun", WITHOUT_PYXIS)
    configure(site, "pyxis", options)
    assert run(site, None, time_limit="30s").passed, site.log()
    assert site.log().splitlines()[-1] == "n2 0,1"
