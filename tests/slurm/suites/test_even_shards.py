"""Durations from a suite's earlier reports reach its shards, the same for each."""

import json

import pytest

import slurmgate
from slurmgate.shipped import sbatch_script
from tests.support.projects import lend_pytest

SUITE = """
[suites.unit]
command = '''
cat "${SLURMGATE_JOB_TIMINGS:-/dev/null}" > seen
[[ $SPOIL != "$SLURMGATE_JOB_SHARD" ]] || echo '{}' > "$SLURMGATE_JOB_TIMINGS"
case='<testcase classname="c" name="t%s" time="%s"/>'
printf "<testsuite>$case</testsuite>" "$SLURMGATE_JOB_SHARD" "${TOOK:-1}" > junit.xml
'''
artifacts = ["seen"]
junit = ["junit.xml"]
shards = 2
"""
UNEVEN = """
import time
import pytest

@pytest.mark.parametrize("n", range(6))
def test_number(n):
    time.sleep(1.5 if n == 0 else 0.05)
"""


def run(site, name, **fields):
    request = site.request(run_key=name, suite="unit", output=site.folder / name, **fields)
    return slurmgate.run(site.cluster(), request)


def seen(result):
    """The timings that the shards of a passed run were given."""
    assert result.passed, result.reason
    first, second = (path.read_text() for path in result.output.glob("artifacts/*/seen"))
    assert first == second
    return json.loads(first) if first else None


def test_each_shard_gets_the_latest_durations_of_its_own_scope(site):
    site.configure(SUITE)
    run(site, "first", detach=True, env={"TOOK": "2.5"})
    assert seen(slurmgate.resume(site.cluster(), "first")) is None
    assert seen(run(site, "unreviewed", allow_unreviewed=True, env={"TOOK": "9"})) is None

    assert seen(run(site, "second")) == {"c.t0": 2.5, "c.t1": 2.5}
    assert not list(site.root.glob("runs/*/*/timings.json"))


def test_a_damaged_store_counts_as_empty_and_a_file_that_changes_is_no_pass(site):
    site.configure(SUITE)
    run(site, "first")
    (stored,) = site.root.glob("timings/*")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert seen(run(site, "second")) is None

    spoiled = run(site, "third", env={"SPOIL": "0"}, max_parallel=1)

    assert [shard.outcome for shard in spoiled.shards] == ["infrastructure"] * 2
    assert "timings changed" in spoiled.reason


@pytest.mark.extended
def test_a_file_that_is_purged_in_the_queue_is_given_to_no_shard(site):
    site.configure(SUITE)
    run(site, "first")
    fillers = site.fill("compute-1", "compute-0")
    run(site, "second", detach=True)
    (site.root / "runs/second/attempt-1/timings.json").unlink()
    site.lab.run("scancel", *fillers)

    assert seen(slurmgate.resume(site.cluster(), "second")) is None


def test_pytest_gives_the_long_test_a_shard_of_its_own_the_second_time(site):
    suite = '[suites.unit]\nscript = "pytest.sbatch"\njunit = ["junit.xml"]\nshards = 2\n'
    site.configure(suite, {"pytest.sbatch": sbatch_script("pytest.sbatch"), "t/test_a.py": UNEVEN})
    env = {"PYTHONPATH": str(lend_pytest(site.lab))}

    for name, expected in (("first", [3, 3]), ("second", [1, 5])):
        result = run(site, name, env=env)
        assert result.passed, result.reason
        reports = sorted(result.output.glob("artifacts/*/junit.xml"))
        assert [report.read_text().count("<testcase") for report in reports] == expected


@pytest.mark.extended
def test_an_approved_commit_starts_with_reviewed_durations_and_writes_only_its_own(site):
    site.configure(SUITE)
    approved = {"approved_by": "maria", "source_sha": site.repo.commit_aside({"a": "a"})}
    run(site, "reviewed", env={"TOOK": "2"})

    assert seen(run(site, "approved", env={"TOOK": "9"}, **approved)) == {"c.t0": 2, "c.t1": 2}
    assert seen(run(site, "again", **approved)) == {"c.t0": 9, "c.t1": 9}
    assert seen(run(site, "merged")) == {"c.t0": 2, "c.t1": 2}
