"""Falling back, and giving up."""

import slurmgate
from tests.support.outcomes import evidence

PARTITIONS = ("--preferred-partition", "compute-1", "--fallback-partition", "compute-0")


def test_a_full_partition_is_left_for_the_fallback(site):
    site.fill("compute-1")
    request = site.request(
        "echo $SLURM_JOB_PARTITION",
        gpus=1,
        preferred_partition="compute-1",
        fallback_partition="compute-0",
    )
    result = slurmgate.run(site.cluster(), request)

    assert result.passed, result.reason
    assert site.log() == "compute-0\n"
    assert [job.partition for job in result.jobs] == ["compute-0"]
    assert len(site.jobs(site.key)) == 1


def test_with_both_full_it_gives_up_and_leaves_no_job(site):
    fillers = site.fill("compute-1", "compute-0")
    run = site.run("echo ran", *PARTITIONS, "--gpus", "1", "--queue-timeout", "4s", expect=4)

    assert evidence(site.output, "queue_timeout")["exit_code"] is None
    assert site.log() == ""
    assert "waiting in compute-1" in run.stderr
    assert sorted(job["id"] for job in site.live_jobs()) == sorted(fillers)
