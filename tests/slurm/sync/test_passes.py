"""`sync` with a real Gitea, sshd and Slurm."""

import json
import os
import shutil
import time

import pytest

import slurmgate
from tests.support.forked import Pause
from tests.support.labs import eventually

pytestmark = pytest.mark.extended
REPORT = (
    '<testsuite><testcase classname="a" name="test_@owner_#1">'
    '<failure message="[x](http://example.org) &lt;img src=x&gt;"/></testcase></testsuite>'
)


def test_a_push_and_an_approved_fork_each_get_their_status(synced):
    command = "echo only-in-the-log; cp result.txt report.xml"
    passing = '<testsuite><testcase name="fine"/></testsuite>'
    config = synced.suite("unit", command=command, more='junit = ["report.xml"]')
    tip = synced.push("tip", config + synced.suite("manual", on=()), {"result.txt": passing})
    approved = synced.approved("approved", {"result.txt": REPORT})
    other = synced.project.propose({"name": "other"})
    synced.project.approve(other, by="reader")

    dry = synced.sync("--dry-run").stdout
    assert dry.count("would run unit as") == 2
    assert (synced.states(tip), synced.site.jobs()) == ({}, [])
    assert not synced.site.root.exists()

    synced.sync()
    assert synced.states(tip) == synced.states(approved.head) == {"unit": "pending"}
    assert "pending" in synced.comment(approved)
    synced.settle()

    assert synced.states(tip) == {"unit": "success"}
    assert synced.states(approved.head) == {"unit": "failure"}
    assert (synced.states(other.head), len(synced.site.jobs())) == ({}, 2)
    comment = synced.comment(approved)
    assert "only-in-the-log" not in comment
    page = synced.project.gitea.http.post(
        "/markdown", json={"Text": comment, "Mode": "comment"}, auth=("owner", synced.project.token)
    ).text
    assert "test_" in page
    assert "<img" not in page
    assert 'href="http://example.org' not in page
    assert "/owner" not in page
    (evidence,) = synced.state.glob(f"sync/*/evidence/{synced.key(tip)}")
    assert slurmgate.verify(evidence, allow_unsigned=True).source.sha == tip


def test_a_lane_goes_on_with_no_folder_and_no_usable_config(synced):
    config = synced.suite("build", on=()) + synced.suite("gpu", more='needs = ["build"]')
    config += synced.suite("bad", more='gpus = "many"')
    tip = synced.push("tip", config)
    failing = synced.approved("failing", {"fail": ""})
    synced.sync()
    assert synced.states(tip) == {"build": "pending", "gpu": "pending", "bad": "error"}

    broken = synced.push("broken", "[suites")
    late = synced.approved("late")
    shutil.rmtree(synced.state)
    synced.settle(expect=2)
    assert synced.states(tip) == {"build": "success", "gpu": "success", "bad": "error"}
    assert synced.states(failing.head) == {"build": "failure", "gpu": "error", "bad": "error"}
    for sha in (broken, late.head):
        assert [s["status"] for s in synced.project.statuses(sha)] == ["error"] * 3
        assert "not valid TOML" in synced.statuses(sha)["gpu"]["description"]

    synced.push("mended", config)
    synced.settle()
    assert synced.states(late.head)["gpu"] == "success"
    ran = [f"{name} {suite}" for name in ("late", "mended", "tip") for suite in ("build", "gpu")]
    assert synced.starts() == ["failing build", *ran]


def test_a_new_head_or_a_close_cancels_that_run_and_no_other(synced):
    first_tip = synced.push("tip", synced.suite("unit"), {"hold": ""})
    moved, closed, kept = (synced.approved(name) for name in ("moved", "closed", "kept"))
    synced.sync()
    eventually(synced.starts)
    old_head = moved.head
    synced.project.update(moved, {"name": "unapproved"})
    synced.project.close(closed)
    second_tip = synced.push("second")
    assert synced.sync("--dry-run").stdout.count("would cancel") == 2

    synced.sync()
    assert "new head" in synced.statuses(old_head)["unit"]["description"]
    assert "closed" in synced.comment(closed)
    assert synced.states(old_head) == synced.states(closed.head) == {"unit": "error"}
    going = {f"slurmgate-{synced.key(sha)}" for sha in (first_tip, second_tip, kept.head)}
    assert {job["name"] for job in synced.site.live_jobs()} == going

    synced.release()
    synced.settle()
    for sha in (first_tip, second_tip, kept.head):
        assert synced.states(sha) == {"unit": "success"}
    assert synced.states(moved.head) == {}


def test_only_a_new_approval_runs_a_commit_again(synced):
    synced.push("tip", synced.suite("unit"))
    pull = synced.approved("pull")
    synced.sync()
    eventually(lambda: len(synced.starts()) == 2 and not synced.site.live_jobs())
    gc = ["gc", *synced.site.connection, "--older-than", "0s"]
    assert " run " not in synced.site.cli(*gc).stdout  # sync has yet to see their ends
    synced.settle()
    assert synced.site.cli(*gc).stdout.count(" run ") == 2

    for lost in (synced.state, synced.site.root):
        shutil.rmtree(lost)
        synced.settle()
        assert synced.starts() == ["pull unit", "tip unit"]
        assert synced.states(pull.head) == {"unit": "success"}

    synced.project.approve(pull)
    synced.sync()
    assert synced.states(pull.head) == {"unit": "pending"}
    synced.settle()
    assert synced.starts() == ["pull unit", "pull unit", "tip unit"]
    assert synced.states(pull.head) == {"unit": "success"}
    assert synced.key(pull.head) in synced.comment(pull)


def test_it_keeps_to_max_active_also_when_passes_overlap(synced):
    synced.push("tip", synced.suite("unit", on=["pull_request"]), {"hold": ""})
    pulls = [synced.approved(name) for name in "abc"]
    states = (synced.state, synced.state, synced.site.folder / "another")
    for command in [synced.spawn("--max-active", 2, state=state) for state in states]:
        command.wait(0)
    assert "waits for a place" in synced.sync("--max-active", 2).stdout
    assert [bool(synced.states(pull.head)) for pull in pulls] == [True, True, False]
    assert len(synced.site.jobs()) == 2

    synced.release()
    synced.settle("--max-active", 2)
    assert synced.starts() == ["a unit", "b unit", "c unit"]


def test_a_run_that_the_cluster_has_lost_ends_in_an_error(synced):
    tip = synced.push("tip", synced.suite("unit"), {"hold": ""})
    synced.sync()
    eventually(synced.starts)
    shutil.rmtree(synced.site.root)
    synced.settle()
    assert "lost" in synced.statuses(tip)["unit"]["description"]
    assert (synced.states(tip), synced.starts()) == ({"unit": "error"}, ["tip unit"])
    assert not synced.site.live_jobs()


@pytest.mark.parametrize("secrets", ["", 'secrets = ["API_KEY"]'])
def test_a_retry_is_made_by_a_later_pass(synced, secrets):
    synced.env["API_KEY"] = "a-long-secret-value"
    tip = synced.push("tip", synced.suite("unit", more=f"retries = 1\n{secrets}"), {"hold": ""})
    synced.sync()
    eventually(synced.starts)
    (job,) = synced.site.live_jobs()
    synced.site.lab.run("scontrol", "update", f"JobId={job['id']}", "Requeue=1", admin=True)
    synced.site.lab.run("scontrol", "requeue", job["id"], admin=True)
    synced.release()
    synced.settle()
    assert synced.starts() == ["tip unit"] * 2
    assert {s["status"] for s in synced.project.statuses(tip)[:-1]} == {"pending"}
    assert synced.states(tip) == {"unit": "success"}


def test_a_scheduler_that_takes_no_job_holds_up_no_pass(synced):
    refusal = "sbatch: error: QOSMaxSubmitJobPerUserLimit"
    synced.site.shim("sbatch", f"echo '{refusal}' >&2; exit 1")
    tip = synced.push("tip", synced.suite("unit"))
    synced.sync()
    assert (synced.states(tip), synced.site.jobs()) == ({"unit": "pending"}, [])
    (synced.site.lab.bin_dir / "sbatch").unlink()
    synced.settle()
    assert (synced.states(tip), synced.starts()) == ({"unit": "success"}, ["tip unit"])


def test_a_commit_that_cannot_be_staged_stops_no_other(synced):
    synced.push("tip", synced.suite("unit", on=["pull_request"]))
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"
    broken = synced.approved("broken", {".gitattributes": "*.bin filter=lfs\n", "a.bin": pointer})
    sound = synced.approved("sound")
    synced.settle()
    assert synced.states(broken.head) == {"unit": "error"}
    assert "a.bin" in synced.comment(broken)
    assert (synced.states(sound.head), synced.starts()) == ({"unit": "success"}, ["sound unit"])


def test_runs_under_way_end_before_a_new_remote_root_is_used(synced):
    site = synced.site
    first = synced.push("first", synced.suite("unit"), {"hold": ""})
    synced.sync()
    old_root, site.root = site.root, site.root.with_suffix(".moved")
    second = synced.push("second")

    assert "remote root has changed" in synced.sync().stdout
    assert synced.states(second) == {}
    synced.release()
    synced.settle()

    assert synced.states(first) == synced.states(second) == {"unit": "success"}
    assert [len(list(root.glob("runs/*"))) for root in (old_root, site.root)] == [1, 1]


def test_with_a_lost_journal_a_run_that_is_no_longer_wanted_still_gets_its_end(synced):
    old_tip = synced.push("old", synced.suite("unit"), {"hold": ""})
    closed = synced.approved("closed")
    synced.sync()
    synced.push("new")
    synced.project.close(closed)
    shutil.rmtree(synced.site.root / "sync")

    synced.sync()
    synced.sync()
    assert synced.states(closed.head) == {"unit": "error"}
    synced.release()
    synced.settle()

    assert synced.states(old_tip) == {"unit": "success"}
    assert synced.starts().count("old unit") == 1


def test_what_is_old_is_removed_and_nothing_runs_again(synced):
    old = synced.push("old", synced.suite("unit"))
    synced.settle()
    tip = synced.push("tip")
    synced.settle()
    root, long_ago = synced.site.root, time.time() - 8 * 86400
    for path in root.glob("sync/*/*.ended"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"changed_at": long_ago}))
    for path in root.glob("sync/*/memory"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"tidied_at": long_ago}))
    for path in (*root.glob("runs/**/*"), *synced.state.glob("sync/*/evidence/*")):
        os.utime(path, (long_ago, long_ago), follow_symlinks=False)

    assert "Removed" in synced.sync().stdout
    synced.settle()

    assert [path.stem for path in root.glob("sync/*/*.ended")] == [synced.key(tip)]
    assert not [*root.glob("runs/*"), *synced.state.glob("sync/*/evidence/*")]
    assert (synced.states(old), synced.starts()) == ({"unit": "success"}, ["old unit", "tip unit"])


@pytest.mark.parametrize("step", ["read_journal", "keep", "squeue"])
def test_a_folder_that_is_lost_during_a_pass_stops_no_later_one(synced, step):
    first = synced.push("first", synced.suite("unit"), {"hold": ""})
    synced.sync()
    second = synced.push("second")
    paused = synced.spawn(pause=Pause("before", step)).wait_for_pause()

    shutil.rmtree(synced.state)
    paused.go_on().wait()
    synced.release()
    synced.settle()

    assert synced.states(first) == synced.states(second) == {"unit": "success"}
