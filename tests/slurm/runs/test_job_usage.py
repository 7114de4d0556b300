"""A job's own times and GPUs reach the result, however late it is collected."""

import time

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.site_faults import run

FLAKY = '<testsuite><testcase name="wobbly"><flakyFailure/></testcase></testsuite>'


def test_a_late_resume_gives_the_jobs_own_usage(site):
    began = time.time()
    script = f"sleep $SLURMGATE_JOB_SHARD; echo '{FLAKY}' > r.xml"
    run(site, script, detach=True, shards=2, junit=["r.xml"], sbatch_arg=["--gres=gpu:2"])
    eventually(lambda: not site.live_jobs())
    ended = time.time()

    result = slurmgate.resume(site.cluster(), site.key, output=site.output)

    assert [(job.shard, job.gpus) for job in result.jobs] == [(0, 2), (1, 2)]
    assert all(began < j.queued_at < j.started_at < j.ended_at < ended for j in result.jobs)
    seconds = [job.ended_at - job.started_at for job in result.jobs]
    assert seconds[1] >= 1
    assert result.gpu_hours == pytest.approx(2 * sum(seconds) / 3600, abs=1e-6)
    assert result.flaky == ("wobbly",)
    assert "█" * 20 in (site.output / "summary.md").read_text()
    assert slurmgate.verify(site.output, allow_unsigned=True) == result
