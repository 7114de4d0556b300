"""The action's scripts on the lab, without act."""

import shlex
import signal
from pathlib import Path

import pytest

from tests.support.ci_scripts import SCRIPTS, call, step_variables
from tests.support.command import Command
from tests.support.outcomes import Hold, evidence


@pytest.fixture
def variables(tmp_path):
    return step_variables(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_to_the_step_leaves_no_job(site, variables, number):
    site.repo.commit({"slurmgate.py": "raise SystemExit('imported from the checkout')\n"})
    variables |= {"PYTHONPATH": str(site.repo.path), "ACTION_OUTPUT": str(site.output)}
    variables["ACTION_ARGUMENTS"] = f"--remote-root {site.root} -- sh -c 'echo ready; sleep 600'"
    setup = ("setup-ssh", "--directory", f"{variables['ACTION_HOME']}/ssh")
    assert call("action/slurmgate.sh", *setup, env=variables | site.lab.ci_secrets).returncode == 0

    step = Command(["bash", SCRIPTS / "action/run.sh"], site.repo.path, variables, site.folder)
    try:
        step.wait_for("ready\n").process.send_signal(number)
        step.wait(130 if number == signal.SIGINT else -number)
    finally:
        step.kill()
    finalize = ("finalize", "--cancel-if-active")
    done = call("action/slurmgate.sh", *finalize, env=variables, cwd=site.repo.path)
    assert done.returncode == 0, done.stderr
    assert [job["state"] for job in site.jobs()] == ["CANCELLED"]
    assert site.result()["outcome"] == "cancelled"


def use_action(site, name, expect, **inputs):
    """Run the action's main step on a runner of its own, and return the step's outputs."""
    (runner := site.folder / name).mkdir()
    env = step_variables(runner) | {f"ACTION_{n.upper()}": value for n, value in inputs.items()}
    env["GITHUB_ACTIONS"], env["GITHUB_OUTPUT"] = "true", str(runner / "outputs")
    env["SLURMGATE_REMOTE_ROOT"] = str(site.root)
    setup = ("setup-ssh", "--directory", f"{env['ACTION_HOME']}/ssh")
    assert call("action/slurmgate.sh", *setup, env=env | site.lab.ci_secrets).returncode == 0
    done = call("action/run.sh", env=env, cwd=site.repo.path)
    assert done.returncode == expect, done.stdout + done.stderr
    return dict(line.split("=", 1) for line in (runner / "outputs").read_text().splitlines())


def test_one_runner_submits_and_others_collect(site):
    hold = Hold(site)
    submitted = use_action(
        site, "a", 0, mode="submit", arguments=f"-- sh -c {shlex.quote(hold.script)}"
    )
    key = submitted["run-key"]
    assert use_action(site, "b", 9, mode="collect", wait="0", run_key=key)["still-going"] == "true"
    hold.release()

    collected = use_action(site, "c", 0, mode="collect", run_key=key)

    assert (collected["outcome"], collected.get("still-going")) == ("passed", None)
    evidence(Path(collected["evidence-path"]), "passed")


@pytest.mark.extended
def test_another_runner_cancels_what_was_submitted(site):
    key = use_action(site, "a", 0, mode="submit", arguments="-- sleep 600")["run-key"]
    assert use_action(site, "b", 0, mode="cancel", run_key=key)["outcome"] == "cancelled"
    assert not site.live_jobs()
