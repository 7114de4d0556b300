"""The exact command lines. Those of Pyxis follow its README, and have never met a real Pyxis."""

import pytest

from slurmgate.agent.job import containers
from slurmgate.agent.jobspec import ImageSpec

PLACES = containers.Places("/r/a/work", "/r/cache", "/r/a/scratch-0")
VARIABLES = {"PWD": "/r/a/work", "SLURMGATE_JOB_CACHE": "/r/cache", "TOKEN": "hunter2"}


def command(runtime, gpus=False, files=()):
    spec = ImageSpec(runtime, None, None, None, ["/sets:/data:ro"], gpus)
    argv = ["bash", "/r/a/script"]
    return containers.enter(
        spec, "/r/image", PLACES, "/r/a/script", argv, VARIABLES, files.__contains__
    )[0]


def test_pyxis_gets_its_documented_arguments():
    assert command("pyxis", gpus=True) == [
        "env",
        "PWD=/workspace",
        "SLURMGATE_JOB_CACHE=/slurmgate/cache",
        "TMPDIR=/tmp",
        "srun",
        "--nodes=1",
        "--ntasks=1",
        "--container-image=/r/image",
        "--container-mounts=/r/a/work:/workspace,/r/cache:/slurmgate/cache,/r/a/scratch-0:/tmp,"
        "/r/a/script:/slurmgate/script:ro,/sets:/data:ro",
        "--container-workdir=/workspace",
        "--no-container-mount-home",
        "--container-env=SLURMGATE_JOB_CACHE,TOKEN",
        "bash",
        "/slurmgate/script",
    ]


@pytest.mark.parametrize(
    ("gpus", "devices", "flags"),
    [
        (False, ["/dev/kfd"], set()),
        (True, ["/dev/nvidiactl"], {"--nv"}),
        (True, ["/dev/kfd"], {"--rocm"}),
        (True, ["/dev/kfd", "/dev/nvidiactl"], {"--nv", "--rocm"}),
    ],
)
def test_apptainer_gets_the_flags_for_the_nodes_gpus_and_no_secret(gpus, devices, flags):
    words = command("apptainer", gpus, devices)
    assert {"--nv", "--rocm"} & set(words) == flags
    assert "hunter2" not in " ".join(words)


def test_apptainer_gets_the_nodes_name_service_where_there_is_one():
    bind = "/etc/resolv.conf:/etc/resolv.conf:ro"
    assert bind in command("apptainer", files=["/etc/resolv.conf"])
    assert bind not in command("apptainer")
