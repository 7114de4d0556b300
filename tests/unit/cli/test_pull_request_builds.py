"""Pull-request builds of CI systems other than GitHub and GitLab."""

import pytest
from click.testing import CliRunner

from slurmgate.cli import commands
from tests.support.repos import Repo

CHANGES = [
    {"BUILDKITE_PULL_REQUEST": "7"},
    {"CHANGE_ID": "7"},
    {"ghprbPullId": "7"},
    {"gitlabMergeRequestIid": "7"},
    {"CIRCLE_PULL_REQUEST": "https://git.example.org/a/b/pull/7"},
    {"CIRCLE_PR_NUMBER": "7"},
    {"SYSTEM_PULLREQUEST_PULLREQUESTID": "7"},
    {"BUILD_REASON": "PullRequest"},
    {"BITBUCKET_PR_ID": "7"},
    {"DRONE_PULL_REQUEST": "7"},
    {"DRONE_BUILD_EVENT": "pull_request"},
    {"CI_COMMIT_PULL_REQUEST": "7"},
    {"CI_PIPELINE_EVENT": "pull_request"},
    {"TRAVIS_PULL_REQUEST": "7"},
]
PUSH = {
    "BUILDKITE_PULL_REQUEST": "false",
    "TRAVIS_PULL_REQUEST": "false",
    "CI_COMMIT_PULL_REQUEST": "",
    "BUILD_REASON": "IndividualCI",
    "DRONE_BUILD_EVENT": "push",
    "CI_PIPELINE_EVENT": "push",
}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    repo = Repo.create(tmp_path / "repo", {"a": "a\n"})
    monkeypatch.chdir(repo.path)
    return repo


def dry_run(variables, *flags):
    arguments = ["run", "--dry-run", *flags, "--", "true"]
    return CliRunner().invoke(commands, arguments, env=variables)


@pytest.mark.parametrize("variables", CHANGES, ids=lambda variables: next(iter(variables)))
def test_it_runs_as_unreviewed_with_a_warning(repo, variables):
    (name,) = variables
    output = dry_run(PUSH | variables).output
    assert "admitted as unreviewed" in output
    assert f"{name} shows that this is a pull-request build" in output


def test_other_builds_and_those_that_say_so_get_no_warning(repo):
    push, meant = dry_run(PUSH).output, dry_run(CHANGES[0], "--allow-unreviewed").output
    assert "admitted as controller" in push
    assert "admitted as unreviewed" in meant
    assert "pull-request" not in push + meant


def test_it_neither_opens_the_gate_nor_can_name_its_own_branch_as_reviewed(repo):
    repo.git("update-ref", "refs/remotes/origin/main", repo.head)
    repo.commit({"slurmgate.toml": '[source]\nbranches = ["main"]\n'})
    refused = dry_run(CHANGES[0])
    assert "is not reachable from 'origin/main'" in refused.output + str(refused.exception)

    own = repo.commit({"slurmgate.toml": '[source]\nbranches = ["change"]\n'})
    repo.git("update-ref", "refs/remotes/origin/change", own)
    assert "admitted as branch" in dry_run(PUSH).output
    assert "admitted as unreviewed" in dry_run(CHANGES[0]).output
