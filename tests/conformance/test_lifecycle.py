"""What every back end must do alike. The scripts are POSIX sh, which any image has."""

import signal

from tests.support.labs import eventually

FOREVER = "echo begun; sleep 600"
REPORT = "echo '<testsuite><testcase name=\"t\">{}</testcase></testsuite>' > junit.xml"


def ended_as(target, outcome, output=None):
    result = target.result(output)
    assert (result["outcome"], result["complete"]) == (outcome, True), result["reason"]
    assert not target.leftovers(result["run_key"])
    return result


def test_a_pass_brings_back_its_log_artifacts_and_report(target):
    target.forks = False  # so that each back end also meets a Python that has imported nothing yet
    sha = target.repo.commit({"data/in put.txt": "exact\n"})
    script = (
        'echo "$SLURMGATE_JOB_SOURCE_SHA $GREETING $TOKEN ${RUNNER_ONLY:-unset}"; '
        f"cp data/in*.txt copy.txt; {REPORT.format('')}"
    )
    flags = ["--artifact", "copy.txt", "--junit", "junit.xml", "--secret", "TOKEN"]
    env = {"TOKEN": "hunter2-hunter2", "RUNNER_ONLY": "leaked"}

    target.run(script, *flags, "--env", "GREETING=$(hi) $$ 'there'", env=env)

    result = ended_as(target, "passed")
    assert (result["exit_code"], result["tests"]["total"]) == (0, 1)
    assert target.log() == f"{sha} $(hi) $$ 'there' *** unset\n"
    assert (target.output / "artifacts/copy.txt").read_text() == "exact\n"
    target.finalize("--cancel-if-active")
    target.cli("verify", target.output, "--allow-unsigned", "--source-sha", sha)


def test_a_failure_keeps_its_exit_code(target):
    target.run("echo broken; exit 3", expect=1)

    assert ended_as(target, "failed")["exit_code"] == 3
    assert target.log() == "broken\n"


def test_a_failing_report_is_no_pass(target):
    target.run(REPORT.format("<failure/>"), "--junit", "junit.xml", expect=1)

    assert ended_as(target, "failed")["tests"]["failed"] == 1


def test_the_queue_timeout_leaves_nothing(target):
    with target.occupy():
        target.run("echo begun", *target.gpu_flags, "--queue-timeout", "3s", expect=4)

        assert target.result()["outcome"] == "queue_timeout"
        assert not target.leftovers(target.key)
    assert "begun" not in target.log()


def test_the_time_limit_ends_the_workload(target):
    target.run(FOREVER, "--time-limit", "2s", expect=5)

    ended_as(target, "timed_out")
    assert "begun" in target.log()


def test_a_signal_cancels_the_run(target):
    run = target.start(FOREVER).wait_for("begun")
    assert target.leftovers(target.key)

    run.process.send_signal(signal.SIGTERM)

    run.wait(128 + signal.SIGTERM)
    assert target.result()["outcome"] == "cancelled"
    eventually(lambda: not target.leftovers(target.key))


def test_finalize_from_another_machine_ends_a_killed_run_and_spares_its_neighbour(target):
    neighbour, its_output = f"{target.key}0", target.folder / "neighbour"
    other = target.start(FOREVER, key=neighbour, output=its_output).wait_for("begun")
    target.start(FOREVER).wait_for("begun").kill()
    assert target.leftovers(target.key)
    assert target.states(target.key, neighbour) == dict.fromkeys((target.key, neighbour), "running")

    target.finalize("--cancel-if-active", home="elsewhere", output=target.folder / "second")

    ended_as(target, "cancelled", target.folder / "second")
    assert "begun" in target.log(target.folder / "second")
    assert target.leftovers(neighbour)
    assert other.process.poll() is None
    target.finalize("--cancel-if-active", key=neighbour, output=its_output)
    assert not target.leftovers(neighbour)


def test_a_look_leaves_a_detached_run_going(target):
    target.run("sleep 600", "--detach")

    for wait in ("0", "1s"):
        target.resume("--wait", wait, expect=9)
        assert target.result()["still_going"]

    target.finalize("--cancel-if-active")
    assert target.result()["reason"] == "finalize cancelled the run."


def test_a_detached_run_is_resumed_to_its_verdict(target):
    target.run("echo once", "--detach")
    assert len(target.result()["jobs"]) == 1

    target.resume(home="elsewhere", output=target.folder / "second")

    ended_as(target, "passed", target.folder / "second")
    assert target.log(target.folder / "second") == "once\n"
