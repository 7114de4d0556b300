"""The commit status that the action posts."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from slurmgate.model.errors import InputError
from tests.support.ci_scripts import SCRIPTS
from tests.support.hosts import GpuHost

post = runpy.run_path(str(SCRIPTS / "action/status.py"))["post"]
OTHER = "c3" * 20


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A commit, and the folder with the evidence of three real runs of it."""
    with GpuHost(tmp_path_factory.mktemp("runs")) as host:
        host.run("true", key="a", output=host.folder / "passed")
        host.run("false", key="b", output=host.folder / "failed", expect=1)
        host.run("true", f"--source-sha={OTHER}", key="c", output=host.folder / "refused", expect=3)
        return host.repo.head, host.folder


def posted(github, sha, moment="end", **inputs):
    given = {"post_status": "true", "source_sha": sha, "suite": "unit"} | inputs
    given |= {"repository": github.url, "api_url": github.api_url}
    post(moment, github.env | {f"ACTION_{name.upper()}": str(v) for name, v in given.items()})
    return github.statuses.get(sha, [None])[-1]


@pytest.mark.parametrize(
    ("evidence", "step", "state", "words"),
    [
        ("passed", "success", "success", "passed: "),
        ("failed", "failure", "failure", "failed: "),
        ("refused", "failure", "error", "refused: "),
        ("passed", "cancelled", "error", "its step did not"),
        ("absent", "success", "error", "cannot be verified"),
        (None, "skipped", "error", "did not begin"),
    ],
)
def test_the_state_follows_the_evidence(github, runs, evidence, step, state, words):
    sha, folder = runs
    status = posted(github, sha, evidence=folder / evidence if evidence else "", run_outcome=step)
    assert (status["context"], status["state"]) == ("slurmgate/unit", state)
    assert words in status["description"]


def test_another_commits_pass_or_a_changed_result_is_no_success(github, runs, tmp_path):
    sha, folder = runs
    assert (
        posted(github, OTHER, evidence=folder / "passed", run_outcome="success")["state"] == "error"
    )
    result = Path(shutil.copytree(folder / "failed", tmp_path / "copy"), "result.json")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"outcome": "passed"}))
    assert posted(github, sha, evidence=result.parent, run_outcome="success")["state"] == "error"


def test_it_begins_as_pending_and_only_if_it_is_asked_to(github):
    assert posted(github, OTHER, "begin", post_status="false") is None
    for bad in ({"post_status": "yes"}, {"suite": ""}, {"mode": "submit"}):
        with pytest.raises(InputError, match="post-status"):
            posted(github, OTHER, "begin", **bad)
    assert posted(github, OTHER, "begin")["state"] == "pending"


@pytest.mark.extended
def test_each_suite_of_an_approved_lane_gets_its_own_status(github, host):
    commands = {"build": "true", "lint": "false", "gpu": "true"}
    tables = [f'[suites.{n}]\nconfine = false\ncommand = "{c}"\n' for n, c in commands.items()]
    sha = host.configure("".join(tables) + 'needs = ["lint"]\n')
    github.approve(github.propose(sha))
    flags = ["--suite=build", "--suite=gpu", "--pull-request=1", *github.flags]
    host.run(None, *flags, env=github.env, expect=1)

    posted(github, sha, suite="build\r\nlint\n\ngpu\n", evidence=host.output, run_outcome="failure")

    assert host.result()["source"]["approver"] == "writer"
    assert [(each["context"], each["state"]) for each in github.statuses[sha]] == [
        ("slurmgate/build", "success"),
        ("slurmgate/lint", "failure"),
        ("slurmgate/gpu", "error"),
    ]
