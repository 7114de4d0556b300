"""Whatever happens to a tree on the cluster, a job sees all of the commit or does not start."""

import os
import signal

import pytest

import slurmgate
from tests.support.forked import Pause
from tests.support.labs import eventually
from tests.support.outcomes import Hold, evidence, snapshot
from tests.support.site import Site
from tests.support.site_faults import admin, attempt_folder, run, running

TESTS = {"tests/green": "true\n", "tests/red": "exit 3\n"}
RUN_TESTS = 'for test in tests/*; do sh "$test"; done'


@pytest.fixture
def site(lab, tmp_path):
    with Site(lab, tmp_path) as made:
        made.repo.commit(TESTS)
        yield made


def purge_the_first_attempt(site):
    red = attempt_folder(site) / "work/tests/red"
    packed = attempt_folder(site) / "sources"
    site.shim("sbatch", f'rm -rf {red} {packed} {site.root}/sources; exec $REAL "$@"')


@pytest.mark.parametrize("shards", [1, 2])
def test_a_failing_test_that_is_purged_in_the_queue_still_fails(site, shards):
    purge_the_first_attempt(site)
    result = run(site, RUN_TESTS, retries=1, shards=shards)

    assert (result.outcome, result.exit_code) == ("failed", 3), result.reason
    (first,) = evidence(site.output, "failed")["earlier_attempts"]
    assert first["outcome"] == "infrastructure"
    assert ("tests/red is missing" if shards == 1 else "packed files") in first["reason"]


def test_a_plain_finalize_leaves_the_next_attempts_tree_alone(site, tmp_path):
    hold, options = Hold(site), ["--retries=1"]
    script = f"if mkdir $SLURMGATE_JOB_CACHE/first; then {hold.script}; fi; {RUN_TESTS}"
    first = site.start(script, *options)
    hold.wait()
    first.process.kill()
    first.process.wait()
    admin(site, "scontrol", "update", f"JobId={site.live_jobs()[0]['id']}", "Requeue=1")
    admin(site, "scontrol", "requeue", site.live_jobs()[0]["id"])
    second = site.start(script, *options, pause=Pause("before", "publish_attempt"))
    second.wait_for_pause()
    (draft,) = attempt_folder(site).parent.glob(".staging-*")
    whole = snapshot(draft / "work")

    slurmgate.finalize(site.cluster(), site.key, output=tmp_path / "finalized")

    assert snapshot(draft / "work") == whole
    second.go_on().process.wait()
    assert evidence(site.output, "failed")["exit_code"] == 3


def test_shards_that_take_turns_never_hold_more_than_one_copy(site):
    script = "ls -d ../work-*/tests; touch kept; chmod a-w ."
    result = run(site, script, shards=3, max_parallel=1, artifact=["kept"])

    assert result.passed, result.reason
    assert site.log().splitlines() == [f"[shard {n}] ../work-{n}/tests" for n in range(3)]
    assert [os.listdir(tree) for tree in attempt_folder(site).glob("work*")] == [["kept"]] * 3


@pytest.mark.extended
def test_an_image_whose_builder_dies_is_built_in_the_next_attempt(site):
    build = """
        if mkdir $SLURMGATE_JOB_CACHE/first; then
            until grep -qs 'waiting for shard' ../log-*; do sleep 0.2; done
            echo $PPID $$ > pids; mv pids $SLURMGATE_JOB_CACHE; exec sleep 600
        fi
        exit 7
    """
    toml = '[suites.aggregate]\ncommand = "true"\n[suites.aggregate.image]\nbuild = "build.sh"'
    site.configure(toml, {"build.sh": build})
    pids = site.root / "cache/pids"
    with running(site, None, shards=2, retries=1, time_limit="4m") as future:
        eventually(pids.exists)
        for pid in pids.read_text().split():
            os.kill(int(pid), signal.SIGKILL)
        result = future.result()

    assert "image build exited 7" in result.reason
    (first,) = site.result()["earlier_attempts"]
    assert first["outcome"] == "infrastructure"
    assert "gave no sign of life" in first["reason"]
