"""The unhappy outcomes: each has its exit code, leaves its evidence and leaves no job."""

import pytest

import slurmgate
from tests.support.outcomes import Hold, evidence


def test_1_a_failed_workload(site):
    site.run("echo out; echo err >&2; echo x > core; exit 42", "--artifact", "core", expect=1)
    assert evidence(site.output, "failed")["exit_code"] == 42
    assert site.log() == "out\nerr\n"
    assert (site.output / "artifacts" / "core").read_text() == "x\n"


def test_2_bad_input(site):
    run = site.run("true", "--time-limit", "soon", expect=2)
    assert "--time-limit" in run.stderr
    assert not site.output.exists()
    assert not site.jobs()


def test_5_the_time_limit(site):
    site.run("echo begun; sleep 600", "--time-limit", "2s", expect=5)
    assert "time limit" in evidence(site.output, "timed_out")["reason"]
    assert site.log().startswith("begun\n")
    assert not site.live_jobs()


def test_the_controller_timeout(site):
    result = slurmgate.run(site.cluster(), site.request("sleep 600", controller_timeout="4s"))
    assert result.outcome.exit_code == 5
    assert "controller timeout" in evidence(site.output, "timed_out")["reason"]
    assert not site.live_jobs()


def test_6_cancelled_by_a_person(site, lab):
    run = site.start(Hold(site).script).wait_for("held")
    lab.run("scancel", site.jobs()[0]["id"])
    run.wait(6)
    assert evidence(site.output, "cancelled")["jobs"][0]["state"] == "CANCELLED"
    assert site.log().startswith("held\n")


def test_7_rejected_by_slurm(site):
    run = site.run("true", "--partition", "nowhere", expect=7)
    assert "nowhere" in run.stderr
    assert evidence(site.output, "infrastructure")["jobs"] == []
    assert not site.jobs()


def test_8_a_report_that_never_came(site):
    site.run("true", "--junit", "junit.xml", "--disk-wait", "3s", expect=8)
    events = (site.output / "events.jsonl").read_text()
    assert events.count("Waiting up to 3s (--disk-wait) for junit.xml to show.") == 1
    result = evidence(site.output, "unknown")
    assert "junit.xml" in result["reason"]
    assert result["exit_code"] == 0


@pytest.mark.parametrize(("command", "code"), [(["no-such-program"], 127), ("false | true", 1)])
def test_a_command_that_cannot_pass(site, command, code):
    result = slurmgate.run(site.cluster(), site.request(command))
    assert (result.outcome, result.exit_code) == ("failed", code)
