"""--pull-request and --approved-by, up to the plan, against the stand-in for GitHub."""

import json
import sys

import pytest
import trio
from click.testing import CliRunner

import slurmgate
from slurmgate.cli import commands
from slurmgate.config.prepare import prepare
from slurmgate.controller.pull_requests import with_approval
from slurmgate.model.errors import InfrastructureError, InputError, RefusedError
from slurmgate.model.request import Invocation
from slurmgate.model.scope import REVIEWED, UNREVIEWED
from tests.support.forges.github import error
from tests.support.repos import Repo

CONFIG = """
[caches.env]
key_files = []
build = "true"
secrets = ["PRIVATE"]

[suites.unit]
script = "ci/unit.sh"
caches = ["env"]
secrets = ["PRIVATE", "SHARED"]
approved_secrets = ["SHARED"]
"""
SECRETS = {"PRIVATE": "private-value", "SHARED": "shared-value"}


@pytest.fixture
def repo(tmp_path):
    return Repo.create(
        tmp_path / "repo", {"slurmgate.toml": CONFIG, "ci/unit.sh": "echo trusted\n"}
    )


def change(repo, files):
    repo.git("checkout", "-q", "--detach")
    sha = repo.commit(files)
    repo.git("checkout", "-q", "main")
    return sha


def approved(github, repo, files=None, **options):
    number = github.propose(change(repo, files or {"a": "a"}), **options)
    github.approve(number)
    return number


def request(github, repo, number, **fields):
    forge = {"repository": github.url, "api_url": github.api_url, "forge_token": github.token}
    return slurmgate.Request(controller_dir=repo.path, pull_request=number, **forge | fields)


def planned(asked, **invocation):
    invocation = Invocation(**{"secret_source": SECRETS} | invocation)
    return prepare(slurmgate.Slurm(), with_approval(asked, invocation), invocation, "key")


def test_the_command_takes_its_addresses_from_github_actions(github, repo, monkeypatch):
    number = approved(github, repo)
    monkeypatch.chdir(repo.path)
    variables = {
        "GITHUB_SERVER_URL": github.api_url.removesuffix("/api/v3"),
        "GITHUB_API_URL": github.api_url,
        "GITHUB_REPOSITORY": "owner/project",
        "GITHUB_EVENT_NAME": "issue_comment",
        "GITHUB_SHA": repo.head,
    }
    words = ["validate", "--pull-request", str(number), "--json"]
    done = CliRunner().invoke(commands, words, env=variables | github.env, catch_exceptions=False)
    assert json.loads(done.stdout).items() >= {
        ("sha", github.pulls[number]["head"]["sha"]),
        ("admission", "approved"),
        ("approver", "writer"),
        ("repository", "127.0.0.1/owner/project"),
        ("pull_request", number),
        ("comment_url", github.comments[0]["html_url"]),
    }


def test_an_approved_commit_gets_only_the_secrets_named_for_it(github, repo):
    widened = CONFIG.replace("approved_secrets = [", 'approved_secrets = ["PRIVATE", ')
    number = approved(github, repo, {"slurmgate.toml": widened})
    asked = request(github, repo, number, secret={"EXTRA": "extra-value"})
    prepared = planned(asked)
    assert prepared.secrets == {"SHARED": "shared-value"}
    assert prepared.plan.workload.caches[0].secrets == ()
    assert any("does not get EXTRA, PRIVATE" in warning for warning in prepared.warnings)
    assert github.token not in repr(asked) + repr(prepared)


def test_allow_unreviewed_passes_secrets_and_warns(repo):
    sha = change(repo, {"a": "a"})
    prepared = planned(
        slurmgate.Request(controller_dir=repo.path, source_sha=sha, allow_unreviewed=True)
    )
    [warning] = prepared.warnings
    assert prepared.secrets == SECRETS and "hands PRIVATE, SHARED" in warning
    reviewed = planned(slurmgate.Request(controller_dir=repo.path))
    assert (reviewed.secrets, reviewed.warnings) == (SECRETS, ())


def test_the_forges_token_reaches_no_job_under_any_name(github, repo):
    number = approved(github, repo)
    with pytest.raises(InputError, match="SHARED holds the forge's token"):
        planned(request(github, repo, number), secret_source={"SHARED": github.token})
    with pytest.raises(InputError, match="never reaches a job"):
        planned(request(github, repo, number, secret={"SLURMGATE_FORGE_TOKEN": "x"}))


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"other": "x"}, []),
        ({"ci/unit.sh": "echo changed\n"}, ["ci/unit.sh"]),
        ({"ci/unit.sh": None, "slurmgate.toml": CONFIG + "["}, ["slurmgate.toml", "ci/unit.sh"]),
    ],
)
def test_a_changed_config_or_script_is_named_and_not_used(github, repo, files, named):
    prepared = planned(request(github, repo, approved(github, repo, files)))
    assert prepared.plan.workload.script == "echo trusted\n"
    assert [each.split()[3] for each in prepared.warnings if "differs" in each] == named


def test_a_pull_request_keeps_its_scope_across_pushes_and_shares_it_with_none(github, repo):
    def scope(number):
        return slurmgate.validate(request(github, repo, number)).scope

    first, second = approved(github, repo), approved(github, repo, {"b": "b"})
    before = scope(first)
    github.pulls[first]["head"]["sha"] = github.pulls[second]["head"]["sha"]
    github.approve(first)
    assert scope(first) == before
    assert len({before, scope(second), REVIEWED, UNREVIEWED}) == 4


def test_the_rules_come_from_the_controller(github, repo):
    trusting = '[source]\nbranches = ["main", "next"]\ntrust_own_branches = true\n' + CONFIG
    own = github.propose(change(repo, {"slurmgate.toml": trusting}), fork=False, base="next")
    with pytest.raises(RefusedError, match="against the branch 'next'"):
        slurmgate.validate(request(github, repo, own))
    repo.commit({"slurmgate.toml": trusting})
    source = slurmgate.validate(request(github, repo, own))
    assert (source.admission, source.approver) == ("approved", None)
    with pytest.raises(RefusedError, match="only main may"):
        slurmgate.validate(request(github, repo, own, source_branch="main"))


@pytest.mark.parametrize(
    "sign", [{"unreviewed_pipeline": True}, {"pull_request_sign": "CHANGE_ID"}]
)
def test_an_approval_does_not_count_in_the_changes_own_pipeline(github, repo, sign):
    vouched = slurmgate.Request(controller_dir=repo.path, source_sha=repo.head, approved_by="maria")
    for asked in (request(github, repo, approved(github, repo)), vouched):
        with pytest.raises(RefusedError, match="protected branch"):
            planned(asked, **sign)


def test_a_person_vouches_for_one_named_commit_and_no_branch(repo):
    vouched = {"controller_dir": repo.path, "approved_by": "maria"}
    with pytest.raises(InputError, match="Name it with --source-sha"):
        planned(slurmgate.Request(**vouched))
    with pytest.raises(InputError, match="Leave --source-branch out"):
        planned(slurmgate.Request(**vouched, source_sha=repo.head, source_branch="main"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"approved_by": "maria"}, "two ways"),
        ({"allow_unreviewed": True}, "two ways"),
        ({"worktree": True}, "two ways"),
        ({"source_sha": "abc123"}, "full lowercase"),
        ({"pull_request": 0}, "--pull-request"),
        ({"pull_request": True}, "--pull-request"),
        ({"pull_request": "1/../2"}, "--pull-request"),
        ({"pull_request": None}, "Give that too"),
        ({"forge_token": b"x"}, "forge_token"),
    ],
)
def test_bad_input_is_refused_before_the_forge_is_asked(github, repo, fields, words):
    fields = dict(fields)
    with pytest.raises(InputError, match=words):
        slurmgate.validate(request(github, repo, fields.pop("pull_request", 1), **fields))
    assert github.requests == []


def test_a_missing_extra_is_named(github, repo, monkeypatch):
    for name in ("slurmgate.forge.client", "slurmgate.forge.transport"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(InputError, match=r"slurmgate\[forge\]"):
        slurmgate.validate(request(github, repo, 1))


def test_a_forge_that_cannot_be_asked_is_infrastructure_in_the_evidence(github, repo, tmp_path):
    asked = request(github, repo, approved(github, repo), output=tmp_path / "out")
    github.faults = [None, None, error(429, retry_after="3000")]

    async def run():
        async with slurmgate.connect(slurmgate.Host(remote_root=str(tmp_path / "root"))) as host:
            await host.run(asked)

    with pytest.raises(InfrastructureError, match="limiting"):
        trio.run(run)
    assert json.loads((tmp_path / "out/result.json").read_text())["outcome"] == "infrastructure"
    assert not (tmp_path / "root").exists()
