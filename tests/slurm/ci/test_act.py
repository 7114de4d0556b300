"""The whole action, installation included, run by act against the lab."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import yaml

from slurmgate.lab import processes
from tests.support.command import Command
from tests.support.conda import require

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

PROJECT = Path(__file__).parents[3]
SSH_INPUTS = {
    "ssh-config": "SLURM_SSH_CONFIG",
    "ssh-key": "SLURM_SSH_KEY",
    "gateway-ssh-key": "SLURM_GATEWAY_SSH_KEY",
    "known-hosts": "SLURM_KNOWN_HOSTS",
}


def workflow(site, condition):
    inputs = {name: f"${{{{ secrets.{secret} }}}}" for name, secret in SSH_INPUTS.items()}
    inputs |= {"suite": "lane", "expected-uid": site.lab.uid, "output": str(site.output)}
    inputs["arguments"] = f"--remote-root {site.root} --env 'WORDS=two $(words)'"
    # act deletes its folders when it ends, so what the action left is noted by a later step.
    note = 'echo "$OUTPUTS" >"$NOTES/outputs.json"; find "$RUNNER_TEMP" >"$NOTES/left.txt"'
    notes = {"NOTES": str(site.folder), "OUTPUTS": "${{ toJSON(steps.lane.outputs) }}"}
    steps = [
        {"uses": "actions/checkout@v6"},  # act copies the repository, and fetches nothing
        {"id": "lane", "if": condition, "uses": "./action", "with": inputs},
        {"if": "always()", "env": notes, "run": note},
    ]
    job = {"runs-on": "ubuntu-latest", "steps": steps}
    return yaml.safe_dump({"on": "workflow_dispatch", "jobs": {"lane": job}})


@pytest.fixture
def start_act(site):
    started = []

    def start(script, condition="success()"):
        shadow = "raise SystemExit('imported from the checkout')\n"
        files = dict.fromkeys(("slurmgate.py", "venv.py", "pip.py", "shlex.py"), shadow)
        files[".github/workflows/lane.yml"] = workflow(site, condition)
        site.configure(f"[suites.lane]\ncommand = {json.dumps(script)}\n", files)
        unneeded = shutil.ignore_patterns(".venv", ".git", ".*_cache", "__pycache__", "tests")
        shutil.copytree(PROJECT, site.repo.path / "action", ignore=unneeded)

        argv = [require("act") / "act", "workflow_dispatch", "-P", "ubuntu-latest=-self-hosted"]
        argv += ["--container-daemon-socket", "-", "--no-cache-server", "--action-offline-mode"]
        argv += ["--action-cache-path", site.folder / "act"]
        argv += [f"--secret={name}" for name in site.lab.ci_secrets]
        variables = os.environ | site.lab.ci_secrets | {"ACT_DISABLE_VERSION_CHECK": "1"}
        variables["XDG_CONFIG_HOME"] = str(site.folder / "config")
        started.append(Command(argv, site.repo.path, variables, site.folder))
        return started[-1]

    yield start
    for act in started:
        act.kill()


def outputs_after_clean_end(site, act, code):
    assert act.process.wait(600) == code, act.text
    assert len(site.jobs()) == 1, act.text
    assert not site.live_jobs(), act.text
    assert "slurmgate-action." not in (site.folder / "left.txt").read_text()
    assert site.lab.cluster_key.read_text().splitlines()[2] not in act.text
    assert (site.output / "attestation.json").exists()
    return json.loads((site.folder / "outputs.json").read_text())


def test_a_passing_job(site, start_act):
    act = start_act('echo "got $WORDS"; echo "::set-output name=outcome::forged"')
    assert outputs_after_clean_end(site, act, 0) == {
        "outcome": "passed",
        "run-key": site.result()["run_key"],
        "still-going": "false",
        "source-sha": "",  # these two are for `validate`
        "comment-url": "",
        "job-id": site.jobs()[0]["id"],
        "partition": "compute-1",
        "image-sha256": "",
        "evidence-path": str(site.output),
    }
    assert "got two $(words)" in site.log()


def test_a_failing_job(site, start_act):
    assert outputs_after_clean_end(site, start_act("exit 9"), 1)["outcome"] == "failed"
    assert site.result()["exit_code"] == 9


def at_work(act):
    while "at-work" not in act.text:  # installing alone may outlast `eventually`
        assert act.process.poll() is None, act.text
        time.sleep(0.2)
    return act


def test_an_interrupted_step(site, start_act):
    """As GitHub cancels: SIGINT to the step's first process, and to no other."""
    act = at_work(start_act("echo at-work; sleep 900"))
    family = processes.families(lambda process: process.pid == act.process.pid)
    (step,) = (process for process in family if process.parent == act.process.pid)
    os.kill(step.pid, signal.SIGINT)
    assert outputs_after_clean_end(site, act, 1)["outcome"] == "cancelled"
    assert site.jobs()[0]["state"] == "CANCELLED"


def test_a_cancelled_workflow(site, start_act):
    """act kills the step outright, so all is left to finalize."""
    # Without this condition, act drops the rest of a composite action, its always-steps too.
    act = at_work(start_act("echo at-work; sleep 900", "success() || cancelled()"))
    act.process.send_signal(signal.SIGINT)
    assert outputs_after_clean_end(site, act, 1)["outcome"] == "cancelled"
    assert site.jobs()[0]["state"] == "CANCELLED"
