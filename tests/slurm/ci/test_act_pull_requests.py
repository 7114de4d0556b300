"""The workflow of `init --pull-requests`, run by act from a comment on Gitea to its status."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from slurmgate.config.starter import PULL_REQUESTS
from tests.support.act import run_act

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1800)]

PROJECT = Path(__file__).parents[3]


@pytest.fixture
def project(site, gitea):
    site.configure(f'[slurm]\nremote_root = "{site.root}"\n[suites.gpu]\ncommand = "sh test.sh"\n')
    site.cli("init", "--pull-requests")
    # No action can be fetched here. So slurmgate comes from this tree, and nothing is uploaded.
    text = (site.repo.path / PULL_REQUESTS.path).read_text()
    text = text.replace(PULL_REQUESTS.placeholder, "./action")
    text = text.partition("      - name: Upload the evidence")[0]
    steps = [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    assert {s["uses"].partition("@")[0] for s in steps if "uses" in s} == {
        "./action",
        "actions/checkout",  # act copies the repository, and fetches nothing
    }
    site.repo.commit({PULL_REQUESTS.path: text})
    unneeded = shutil.ignore_patterns(".venv", ".git", ".*_cache", "__pycache__", "tests")
    shutil.copytree(PROJECT, site.repo.path / "action", ignore=unneeded)
    return gitea.project(site.repo)


def act_on(site, project, pull, comment):
    event = {"action": "created", "comment": comment}
    event["issue"] = project.api("GET", f"/issues/{pull.number}")
    (site.folder / "event.json").write_text(json.dumps(event))
    return run_act(site, project, "issue_comment", "--eventpath", site.folder / "event.json")


def states(project, pull):
    return [(status["context"], status["status"]) for status in project.statuses(pull.head)]


def test_an_approval_leads_to_a_status_and_a_strangers_echo_to_nothing(site, project):
    canary = site.folder / "ran-on-the-runner"
    trap = f"open({str(canary)!r}, 'w')\n"
    files = dict.fromkeys(("sitecustomize.py", "slurmgate.py", "setup.py", "conftest.py"), trap)
    pull = project.propose(files | {"test.sh": "echo the fork is at work\n"})

    act = act_on(site, project, pull, project.approve(pull))

    assert act.process.returncode == 0, act.text
    assert "the fork is at work" in act.text
    expected = [("slurmgate/gpu", "pending"), ("slurmgate/gpu", "success")]
    assert states(project, pull) == expected
    assert project.statuses(pull.head)[1]["target_url"].startswith(project.gitea.url)
    assert not canary.exists()

    echo = act_on(site, project, pull, project.approve(pull, by="visitor"))

    assert echo.process.returncode == 0, echo.text
    assert "Write the SSH files" not in echo.text
    assert (states(project, pull), len(site.jobs())) == (expected, 1)


def test_a_failing_commit_gets_a_failure(site, project):
    pull = project.propose({"test.sh": "exit 9\n"})
    act = act_on(site, project, pull, project.approve(pull))
    assert act.process.returncode == 1, act.text
    assert states(project, pull) == [("slurmgate/gpu", "pending"), ("slurmgate/gpu", "failure")]
