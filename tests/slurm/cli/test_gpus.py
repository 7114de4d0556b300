"""`slurmgate gpus` on the lab's Slurm."""

import pytest

import slurmgate
from tests.support.gpu_reports import look
from tests.support.labs import eventually


def test_slurm_by_partition(site):
    def idle():
        report = look(site.cluster())
        assert report.gpu_count == 6
        return report.idle_gpu_count, {p.partition: p.idle for p in report.partitions}

    def control(*words):
        site.lab.run("scontrol", *words, admin=True)

    node = site.lab.run("sinfo", "-hN", "-pcompute-0", "-o%N").stdout.split()[0]
    site.shim("sinfo", 'printf "Welcome\\nto the site"; exec $REAL "$@"')
    control("create", "PartitionName=both", "Nodes=ALL")
    try:
        site.lab.run("sbatch", "-pcompute-1", "--gpus=1", "-o/dev/null", "--wrap=sleep 600")
        eventually(lambda: [job["state"] for job in site.jobs()] == ["RUNNING"])
        control("update", f"NodeName={node}", "State=DRAIN", "Reason=test")
        count, partitions = idle()
        assert (count, partitions["compute-0"], partitions["compute-1"]) == (3, 2, 1)
        assert "both" in partitions
    finally:
        control("update", f"NodeName={node}", "State=RESUME")
        control("delete", "PartitionName=both")
    site.shim("sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(slurmgate.InfrastructureError, match="sinfo failed: Unable"):
        idle()
