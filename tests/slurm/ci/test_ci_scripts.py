"""The action's scripts on the lab, without act."""

import signal

import pytest

from tests.support.ci_scripts import SCRIPTS, call, step_variables
from tests.support.runner import Command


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
