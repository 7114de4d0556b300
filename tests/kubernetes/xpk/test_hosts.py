"""A workload of several hosts runs once on each, and passes only if all do."""

import pytest

from tests.support.xpk.rig import MARKS

pytestmark = MARKS

# A pod's host name ends with its slice and its place in that.
ON_FIRST = 'case "$(hostname)" in *-0-0) {};; *) {};; esac'


@pytest.fixture
def two(rig):
    rig.configure_xpk(cluster=rig.add_cluster(), slices=2)
    return rig


def test_each_host_runs_once_in_the_tree_with_its_secrets_and_its_lease(rig):
    rig.configure_xpk(cluster=rig.add_cluster(), device_type="v4-16")
    tell = 'echo x >> ../../../../ran; echo "$(cat README ../../../../ran | xargs) $T ${#T} on"'
    script = f"{ON_FIRST.format(':', 'sleep 25')}; {tell} $(hostname | tail -c4)"

    rig.run(script, "--secret", "T", "--lease", "20s", env={"T": "hidden-token"})

    first, other = rig.log().split("[slurmgate: Host 1 (")
    assert rig.result()["outcome"] == "passed"
    assert first == "sample x *** 12 on 0-0\n"
    assert other.endswith(") exited 0. Its log ends:]\nsample x *** 12 on 0-1\n")
    assert not rig.objects()


@pytest.mark.parametrize("first", ["true", "sleep 600"])
def test_a_failure_on_the_second_host_alone_fails_the_run(two, first):
    two.run(ON_FIRST.format(first, "sleep 2; echo broken; exit 3"), "--retries", "1", expect=1)

    assert two.result()["outcome"] == "failed"
    assert two.result()["reason"].startswith("Host 1 (")
    assert two.result()["reason"].endswith(") exited 3.")
    assert "exited 3. Its log ends:]\nbroken\n" in two.log()
    assert len(two.calls("xpk", "workload", "create")) == 1
    assert not two.objects()


def test_a_failure_on_the_first_host_stops_the_second(two):
    two.run(ON_FIRST.format("exit 4", "sleep 600"), expect=1)

    assert (two.result()["outcome"], two.result()["exit_code"]) == ("failed", 4)
    assert not two.objects()


def test_a_host_that_vanishes_is_no_pass(two):
    run = two.start(ON_FIRST.format("echo begun", "sleep 600")).wait_for("begun")
    second = "--selector=jobset.sigs.k8s.io/job-index=1"

    two.kube.kubectl("delete", "pods", second, f"--namespace={two.namespace()}")

    run.wait()
    assert two.result()["outcome"] == "infrastructure"
    assert "Host 1 (" in two.result()["reason"]
    assert not two.objects()


def test_finalize_after_a_kill_stops_every_host_and_leaves_nothing(two):
    two.start("echo begun; sleep 600").wait_for("begun").kill()
    assert len(two.objects(kinds="pods")) == 2

    two.finalize("--cancel-if-active", home="elsewhere")

    assert two.result()["outcome"] == "cancelled"
    assert "[slurmgate: Host 1 (" in two.log()
    assert not two.objects()


def test_resume_learns_of_a_failure_on_the_second_host(two):
    two.run(ON_FIRST.format("true", "exit 3"), "--detach")

    two.resume(home="elsewhere", output=two.folder / "resumed", expect=1)

    assert two.result(two.folder / "resumed")["reason"].endswith(") exited 3.")
    assert not two.objects()
