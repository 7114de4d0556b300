"""Pull requests on a real Gitea, run on the lab."""

import json

import pytest

import slurmgate
from tests.support.outcomes import evidence

CONFIG = """
[source]
branches = ["main"]

[suites.unit]
command = 'cat README; echo "secrets: ${SHARED:+shared} ${PRIVATE:+private}."; env >env.txt'
artifacts = ["env.txt"]
secrets = ["PRIVATE", "SHARED"]
approved_secrets = ["SHARED"]
"""


@pytest.fixture
def project(site, gitea):
    site.configure(CONFIG)
    made = gitea.project(site.repo, private=True)
    site.env = made.env | {"PRIVATE": "private-value", "SHARED": "shared-value"}
    return made


def run(site, project, pull, *flags, **options):
    return site.run(None, f"--pull-request={pull.number}", *project.flags, *flags, **options)


def test_an_approved_commit_of_a_fork_runs_with_the_controllers_config(site, project):
    pull = project.propose({"README": "from the fork\n", "slurmgate.toml": "[suites.unit]\n"})
    comment = project.comment(pull, f"Looks fine.\r\n\r\n/ok to test {pull.head}\r\n")

    said = run(site, project, pull).text

    result = evidence(site.output, "passed")
    assert "from the fork\nsecrets: shared .\n" in site.log()
    assert "slurmgate.toml differs" in said and "does not get PRIVATE" in said
    assert result["workload"]["confine"] is True
    assert result["source"].items() >= {
        ("sha", pull.head),
        ("admission", "approved"),
        ("approver", "writer"),
        ("pull_request", pull.number),
        ("comment_url", comment["html_url"]),
    }
    assert "approved by writer in pull request 1" in (site.output / "summary.md").read_text()
    assert (site.output / "artifacts/env.txt").exists()
    for folder in (site.output, site.root, site.folder / "home"):
        for path in folder.rglob("*"):
            assert not path.is_file() or project.token.encode() not in path.read_bytes(), path


@pytest.mark.extended
def test_nothing_else_is_an_approval_and_nothing_is_submitted(site, project):
    def refused(pull, why, *flags):
        run(site, project, pull, *flags, expect=3)
        assert site.result()["outcome"] == "refused"
        assert why in site.result()["reason"]

    pull = project.propose({"a": "a"})
    line = f"/ok to test {pull.head}"
    refused(pull, "is not approved")
    for text, author, why in [
        (line, "visitor", "no write permission"),
        (f"> {line}", "writer", "no line is just"),
        (line, "reader", "no write permission"),
        (f"> They ask for\n{line}", "writer", "in a quote"),
        (f"```\n{line}\n```", "writer", "code"),
        (line[:-28], "writer", "a full lowercase SHA"),
        (f"Do not write {line} yet", "owner", "no line is just"),
    ]:
        url = project.comment(pull, text, author)["html_url"]
        refused(pull, f"{url} does not count")
        assert why in site.result()["reason"]
    project.edit(project.comment(pull, "Later."), line)
    refused(pull, "it was edited")
    withdrawn = project.approve(pull)
    project.api("DELETE", f"/issues/comments/{withdrawn['id']}")
    refused(pull, "is not approved")

    project.approve(pull)
    validate = ("validate", f"--pull-request={pull.number}", *project.flags, "--json")
    approved = json.loads(site.cli(*validate).stdout)["sha"]
    assert approved == pull.head != project.update(pull, {"b": "pushed afterwards"})
    refused(pull, "not the present head")
    refused(pull, "A new push needs a new approval", f"--source-sha={approved}")

    project.approve(pull)
    site.cli(*validate)
    project.close(pull)
    refused(pull, "is closed")

    project.push("experiment")
    aside = project.propose({"c": "c"}, base="experiment")
    project.approve(aside)
    refused(aside, "against the branch 'experiment'")

    run(site, project, aside, env={"SLURMGATE_FORGE_TOKEN": "expired"}, expect=7)
    assert site.result()["outcome"] == "infrastructure"
    assert not site.jobs() and not site.root.exists()


@pytest.mark.extended
def test_the_api_runs_a_pull_request_in_shards_with_git_and_once(site, project):
    site.configure('[suites.unit]\ngit = true\nshards = 2\ncommand = "cat .git/HEAD"\n')
    project.push()
    pull = project.propose({"a": "a"})
    project.approve(pull)
    forge = {"repository": project.url, "api_url": project.api_url, "forge_token": project.token}
    request = site.request(pull_request=pull.number, **forge)

    first, again = (slurmgate.run(site.cluster(), request) for _ in range(2))

    assert first.passed and first.source.approver == "writer"
    assert pull.head in site.log()
    assert (again.jobs, len(site.jobs())) == (first.jobs, 2)
