"""One job array, one staged source, one verdict."""

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import Hold, evidence
from tests.support.projects import click_project

SHARD = "$SLURMGATE_JOB_SHARD"
PASSING = "echo '<testsuite><testcase name=\"good\"/></testsuite>' > junit.xml"
FAILING = (
    'echo \'<testsuite><testcase name="bad"><failure message="1 != 2"/></testcase></testsuite>\''
    " > junit.xml"
)
TAKE_A_SHARE = """
import os

def pytest_collection_modifyitems(items):
    shard, shards = (int(os.environ["SLURMGATE_JOB_" + name]) for name in ("SHARD", "SHARDS"))
    items[:] = items[shard::shards]
"""


def outcomes(result):
    return [part.outcome for part in result.shards]


def test_shards_are_one_array_with_files_and_logs_kept_apart(site):
    script = f"""
        echo {SHARD} >> README; {PASSING}
        echo "array $SLURM_ARRAY_JOB_ID"; printf "{SHARD} of $SLURMGATE_JOB_SHARDS"
    """
    request = site.request(script, shards=3, artifact=["README"], junit=["junit.xml"], min_tests=3)
    result = slurmgate.run(site.cluster(), request)

    evidence(site.output, "passed")
    assert (outcomes(result), result.tests.total) == (["passed"] * 3, 3)
    (array,) = {job["id"].partition("_")[0] for job in site.jobs(site.key)}
    for n in range(3):
        assert (site.output / f"artifacts/shard-{n}/README").read_text() == f"sample\n{n}\n"
        assert (site.output / f"logs/shard-{n}.log").read_text() == f"array {array}\n{n} of 3"
    assert sorted(site.log().splitlines()) == sorted(
        f"[shard {n}] {line}" for n in range(3) for line in (f"array {array}", f"{n} of 3")
    )
    assert len(list(site.root.rglob("README"))) == 3  # the artifacts, and not the staged source


def test_one_failing_shard_is_named_and_the_next_still_runs_in_its_turn(site):
    script = f"""
        mkdir $SLURMGATE_JOB_CACHE/alone || exit 9
        if [ {SHARD} = 0 ]; then {FAILING}; else {PASSING}; fi
        sleep 0.5; rmdir $SLURMGATE_JOB_CACHE/alone; [ {SHARD} != 0 ]
    """
    run = site.run(script, "--shards=2", "--max-parallel=1", "--junit=junit.xml", expect=1)

    result = evidence(site.output, "failed")
    assert result["reason"] == "Shard 0: 1 of 1 tests failed. The workload exited 1."
    assert [part["outcome"] for part in result["shards"]] == ["failed", "passed"]
    assert "FAILED bad (shard 0): 1 != 2" in run.text
    assert "| bad (shard 0) | 1 != 2 |" in (site.output / "summary.md").read_text()


@pytest.mark.parametrize("failure", ["exit 3", FAILING], ids=["exit-code", "report"])
def test_fail_fast_stops_running_and_pending_shards(site, failure):
    script = f"""
        if [ {SHARD} != 0 ]; then touch $SLURMGATE_JOB_CACHE/{SHARD}; sleep 60; exit; fi
        until [ -e $SLURMGATE_JOB_CACHE/1 ]; do sleep 0.1; done; {failure}
    """
    request = site.request(script, shards=4, max_parallel=2, fail_fast=True, junit=["junit.xml"])
    result = slurmgate.run(site.cluster(), request)

    assert outcomes(result) == ["failed", "cancelled", "cancelled", "cancelled"], result.shards
    assert evidence(site.output, "failed")["reason"].startswith("Shard 0: ")
    assert [path.name for path in (site.root / "cache").iterdir()] == ["1"]
    assert not site.live_jobs()
    again = slurmgate.finalize(site.cluster(), site.key, output=site.folder / "again")
    assert again.shards == result.shards


def test_fail_fast_needs_no_controller(site):
    request = site.request("exit 3", shards=2, max_parallel=1, fail_fast=True, detach=True)
    slurmgate.run(site.cluster(), request)
    eventually(lambda: not site.live_jobs())
    result = slurmgate.resume(site.cluster(), site.key, output=site.output)

    assert (outcomes(result), result.exit_code) == (["failed", "cancelled"], 3), result.shards


def test_a_detached_run_is_left_to_resume_though_fail_fast_has_stopped_it(site):
    request = site.request("exit 3", shards=2, max_parallel=1, fail_fast=True, detach=True)
    first = slurmgate.run(site.cluster(), request)
    eventually(lambda: not site.live_jobs())

    again = slurmgate.run(site.cluster(), request)

    assert (again.outcome, again.complete, again.reason) == ("unknown", False, first.reason)
    assert slurmgate.resume(site.cluster(), site.key, output=site.output).outcome == "failed"


def test_a_partly_pending_array_is_cancelled_whole(site):
    hold = Hold(site)
    request = site.request(hold.script, shards=4, max_parallel=1, detach=True)
    slurmgate.run(site.cluster(), request)
    hold.wait()
    assert {job["state"] for job in site.live_jobs()} == {"RUNNING", "PENDING"}

    result = slurmgate.finalize(site.cluster(), site.key, cancel_if_active=True, output=site.output)

    evidence(site.output, "cancelled")
    assert outcomes(result) == ["cancelled"] * 4
    assert site.log().count("] held") == 1
    assert not site.live_jobs()


def test_an_array_falls_back_as_a_whole(site):
    site.fill("compute-1")
    places = {"preferred_partition": "compute-1", "fallback_partition": "compute-0"}
    request = site.request("echo $SLURM_JOB_PARTITION", shards=3, **places)
    result = slurmgate.run(site.cluster(), request)

    assert result.passed, result.reason
    assert sorted(site.log().splitlines()) == [f"[shard {n}] compute-0" for n in range(3)]
    assert not site.live_jobs(site.key)


@pytest.mark.extended
def test_clicks_suite_has_the_same_totals_in_four_shards(site, lab, tmp_path):
    click = click_project(lab, tmp_path)
    click.repo.commit({"conftest.py": TAKE_A_SHARE})

    def run(name, shards):
        request = site.request(
            f"{click.pytest} -q --junitxml=junit.xml",
            controller_dir=click.repo.path,
            junit=["junit.xml"],
            shards=shards,
            run_key=f"{site.key}-{name}",
            output=tmp_path / name,
        )
        return slurmgate.run(site.cluster(), request)

    whole, sharded = run("whole", 1), run("sharded", 4)
    assert (whole.outcome, sharded.outcome) == ("passed", "passed"), whole.failures
    assert sharded.tests == whole.tests
    assert whole.tests.total > 500

    click.repo.commit({"tests/test_zz.py": "def test_broken():\n    assert 1 == 2\n"})
    broken = run("broken", 4)
    (failure,) = broken.failures
    assert failure.name == "tests.test_zz.test_broken"
    assert broken.reason.startswith(f"Shard {failure.shard}: 1 of ")
    assert sorted(outcomes(broken)) == ["failed", "passed", "passed", "passed"]
