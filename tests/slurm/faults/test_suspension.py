"""A suspended job is neither out of time nor dead."""

import time

import pytest

from slurmgate.agent.job import heartbeat
from tests.support.labs import eventually
from tests.support.outcomes import Hold
from tests.support.site_faults import running

pytestmark = pytest.mark.extended


def suspend(site, job, seconds):
    site.lab.run("scontrol", "suspend", job, admin=True)
    time.sleep(seconds)
    site.lab.run("scontrol", "resume", job, admin=True)


def test_suspended_time_counts_against_neither_the_time_limit_nor_the_lease(site):
    hold = Hold(site)
    with running(site, hold.script, time_limit="20s", lease="20s") as future:
        hold.wait()
        suspend(site, site.jobs()[0]["id"], 25)
        time.sleep(1)
        hold.release()
        result = future.result()
    assert result.passed, result.reason


def test_the_time_limit_still_ends_a_job_that_was_suspended(site):
    hold = Hold(site)
    with running(site, hold.script, time_limit="8s") as future:
        hold.wait()
        suspend(site, site.jobs()[0]["id"], 4)
        assert future.result().outcome == "timed_out"
    assert site.jobs()[0]["state"] != "TIMEOUT"  # Slurm's own limit is a whole minute


def test_shards_wait_for_a_suspended_builder(site):
    hold = Hold(site)
    build = f"""
        until grep -qs 'waiting for shard' ../log-*; do sleep 0.2; done
        echo ${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID > $SLURMGATE_JOB_CACHE/builder
        {hold.script}; exit 7
    """
    toml = '[suites.aggregate]\ncommand = "true"\n[suites.aggregate.image]\nbuild = "build.sh"'
    site.configure(toml, {"build.sh": build})
    with running(site, None, shards=2, time_limit="4m") as future:
        hold.wait()
        builder = eventually((site.root / "cache/builder").read_text).strip()
        suspend(site, builder, heartbeat.SILENCE + 16)
        states = [job["state"] for job in site.jobs()]
        hold.release()
        result = future.result()
    assert states == ["RUNNING", "RUNNING"]
    assert "image build exited 7" in result.reason
