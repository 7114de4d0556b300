"""The action and every GitHub workflow in the repository pass actionlint and zizmor."""

import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.conda import require

PROJECT = Path(__file__).parents[3]
ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())


def workflows():
    """GitLab's files have no `jobs` key."""
    found = [*PROJECT.glob(".github/workflows/*.y*ml"), *PROJECT.glob("examples/**/*.y*ml")]
    return sorted(path for path in found if "jobs" in yaml.safe_load(path.read_text()))


def assert_clean(*argv, cwd=PROJECT):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actionlint(tmp_path):
    # It checks an action only through a workflow that uses it, and reads no composite steps.
    shutil.copy(PROJECT / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    caller = tmp_path / ".github/workflows/caller.yml"
    caller.parent.mkdir(parents=True)
    steps = [{"uses": "./", "with": dict.fromkeys(ACTION["inputs"], "x")}]
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    jobs = {
        "caller": {"runs-on": "ubuntu-24.04", "steps": steps},
        "steps": {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]},
    }
    jobs["steps"]["outputs"] = {name: o["value"] for name, o in ACTION["outputs"].items()}
    caller.write_text(yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs}))
    assert_clean(require("actionlint") / "actionlint", caller, *workflows(), cwd=tmp_path)


def test_zizmor():
    zizmor = Path(sys.executable).with_name("zizmor")
    assert_clean(zizmor, "--offline", "--strict-collection", "action.yml", *workflows())


def test_workflows_give_the_action_only_inputs_that_it_has():
    for path in workflows():
        for job in yaml.safe_load(path.read_text())["jobs"].values():
            for step in job.get("steps", ()):
                if "slurmgate" in step.get("uses", ""):
                    assert step.get("with", {}).keys() <= ACTION["inputs"].keys(), path


def test_steps_take_no_input_as_shell_text_and_receive_signals():
    for step in ACTION["runs"]["steps"]:
        assert step["run"].startswith("exec ")
        assert "${{" not in step["run"]


def test_each_secret_reaches_only_the_steps_that_need_it():
    def readers(name):
        wanted = f"${{{{ inputs.{name} }}}}"
        return [s["name"] for s in ACTION["runs"]["steps"] if wanted in s.get("env", {}).values()]

    keys = ("ssh-key", "ssh-certificate", "ssh-key-passphrase", "gateway-ssh-key")
    for name in ("ssh-config", *keys, "known-hosts"):
        assert readers(name) == ["Write the SSH files"]
    assert readers("signing-key") == ["Run", "Finalize"]
    assert readers("forge-token") == ["Post a pending status", "Run", "Post the verdict"]
    assert all(map(readers, ACTION["inputs"]))
