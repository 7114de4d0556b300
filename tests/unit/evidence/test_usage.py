"""Usage and flaky tests, from what a job wrote to the summary."""

import io

import pytest

from slurmgate.agent.job.allocation import gpu_count
from slurmgate.evidence import junit, summary
from slurmgate.model import usage
from slurmgate.model.observations import ExitRecord, Snapshot
from slurmgate.model.plan import Gpus, Resources
from slurmgate.model.result import JobSummary, Outcome, Part, Result

PASSED, FAILED = '<testcase name="t" time="1"/>', '<testcase name="t"><failure/></testcase>'
REFRAME = '<testsuite name="ReFrame run {}" package="reframe">{}</testsuite>'


def job(shard=0, attempt=1, **record):
    exits = {shard: ExitRecord(cause="exited", **record)} if record else {}
    snapshot = Snapshot(staged_at=40, began_at={shard: 100}, exits=exits)
    bare = JobSummary(f"7_{shard}", "gpu", "COMPLETED", attempt=attempt, shard=shard)
    return usage.with_usage(bare, snapshot, shard, Resources(gpus=Gpus(2), nodes=3))


def test_gpu_hours_add_up_by_what_was_given_or_else_asked_for():
    jobs = [job(ended_at=1900, gpus=1), job(ended_at=3700), job()]
    assert [each.gpus for each in jobs] == [1, 6, 6]
    assert usage.gpu_hours(jobs) == 6.5
    assert usage.gpu_hours(jobs[2:]) is None


@pytest.mark.parametrize("ended_at", [-1, 99, 1e300])
def test_figures_that_make_no_sense_are_left_out(ended_at):
    odd = job(started_at=1e300, ended_at=ended_at, gpus=10**400)
    assert (odd.started_at, odd.ended_at, odd.gpus) == (100, None, 6)


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, None),
        ({"GPUS_ON_NODE": "8", "GPUS": "1"}, 8),
        ({"GPUS_ON_NODE": "2", "JOB_NUM_NODES": "3"}, 6),
        ({"GPUS_ON_NODE": "2", "JOB_NUM_NODES": "2", "GPUS": "a100:3"}, 3),
    ],
)
def test_a_job_counts_its_gpus(variables, count):
    assert gpu_count({f"SLURM_{name}": value for name, value in variables.items()}) == count


def test_the_summary_draws_the_last_attempts_shards_against_the_longest():
    result = Result(
        run_key="k",
        backend="slurm",
        outcome=Outcome.PASSED,
        reason="",
        jobs=(job(0, 1, ended_at=9000), job(0, 2, ended_at=700), job(1, 2, ended_at=250)),
        shards=(Part(0, Outcome.PASSED, "ok"), Part(1, Outcome.PASSED, "ok")),
        flaky=("test_<b>",),
        gpu_hours=16.083,
    )
    page = summary.render(result)
    assert f"| 0 | passed | ok | {'█' * 20} 10m |\n| 1 | passed | ok | {'█' * 5} 2m30s |" in page
    assert "| COMPLETED | 1m | 2m30s | 6 |" in page
    assert "**GPU-hours:** 16.08" in page
    assert "&lt;b&gt;" in page.partition("Passed only on a rerun")[2]


@pytest.mark.parametrize(
    ("suites", "flaky"),
    [
        ('<testsuite><testcase name="t"><flakyFailure/></testcase></testsuite>', ("t",)),
        ('<testsuite><testcase name="t"><rerunFailure/></testcase></testsuite>', ()),
        (f'<testsuite tests="1">{PASSED * 3}</testsuite>', ("t",)),
        (f'<testsuite tests="1">{PASSED * 2}{FAILED}</testsuite>', ()),
        (f'<testsuite tests="2">{PASSED * 2}</testsuite>', ()),
        (REFRAME.format(0, FAILED) + REFRAME.format(1, FAILED) + REFRAME.format(2, PASSED), ("t",)),
        (REFRAME.format(0, FAILED) + REFRAME.format(1, FAILED), ()),
        (REFRAME.format(0, PASSED) + REFRAME.format(1, PASSED), ()),
    ],
)
def test_a_test_is_flaky_if_it_failed_and_its_last_try_passed(suites, flaky):
    assert junit.parse(io.BytesIO(f"<testsuites>{suites}</testsuites>".encode())).flaky == flaky
