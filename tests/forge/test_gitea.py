"""The client against a real Gitea."""

import pytest

from slurmgate.forge import CommitStatus, Rules
from slurmgate.model.errors import InfrastructureError, RefusedError
from tests.support.repos import Repo

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def project(gitea, tmp_path_factory):
    return gitea.project(Repo.create(tmp_path_factory.mktemp("gitea") / "repo"))


@pytest.fixture(scope="module")
def pull(project):
    return project.propose({"a": "a"})


@pytest.fixture
def forge(project):
    with project.connect() as client:
        yield client


def test_only_writers_may_write(forge):
    names = ("owner", "writer", "reader", "visitor", "nobody-at-all")
    assert [name for name in names if forge.may_write(name)] == ["owner", "writer"]


def test_a_token_that_may_not_ask_for_permissions_is_no_answer(project, gitea):
    forge = project.connect(gitea.tokens["writer"])
    with forge, pytest.raises(InfrastructureError, match="only to an administrator"):
        forge.may_write("owner")


def test_long_lists_come_whole(project, pull, forge):
    written = [project.comment(pull, f"note {n}", by="visitor")["id"] for n in range(53)]
    for n in range(53):
        forge.post_status(
            pull.head, CommitStatus(f"c{n % 52}", "success" if n == 52 else "pending")
        )

    before = forge.requests
    everywhere = forge.comments_since(None)
    assert forge.requests - before == 2
    for listed in (everywhere, forge.comments(pull.number)):
        assert [c.id for c in listed if c.body.startswith("note")] == written
    statuses = forge.statuses(pull.head)
    assert (len(statuses), statuses["c0"].state, statuses["c1"].state) == (52, "success", "pending")
    assert {p.number: p.head for p in forge.open_pull_requests()}[pull.number] == pull.head


def test_an_edit_is_listed_again(project, pull, forge):
    comment = project.comment(pull, "before")
    project.edit(comment, "after")
    newest = forge.comments(pull.number)[-1]
    assert (newest.edited, newest.body, newest.number) == (True, "after", pull.number)
    assert forge.comments_since(newest.updated_at) == [newest]


def test_one_comment_is_kept_and_approves_nothing(project, pull, forge):
    copied = project.comment(pull, "<!-- slurmgate -->\nmine", by="visitor")
    forge.keep_comment(pull.number, f"\n/ok to test {pull.head}\n")
    with pytest.raises(RefusedError):
        forge.approval(pull.number, Rules())
    forge.keep_comment(pull.number, "passed")

    later = [c for c in project.comments(pull) if c["id"] >= copied["id"]]
    assert [(c["user"]["login"], c["body"].split()[-1]) for c in later] == [
        ("visitor", "mine"),
        ("owner", "passed"),
    ]


def test_own_branches_are_told_from_forks_and_from_pushes_for_review(project, pull, forge):
    own = project.propose({"b": "b"}, fork=False)
    pushed = project.propose_without_branch({"c": "c"})
    rules = Rules(trust_own_branches=True)

    assert forge.approval(own.number, rules).sha == own.head
    assert forge.pull_request(pushed.number).head == pushed.head
    for number, under in ((pull.number, rules), (pushed.number, rules), (own.number, Rules())):
        with pytest.raises(RefusedError, match="not approved"):
            forge.approval(number, under)

    comment = project.approve(pushed)
    approval = forge.approval(pushed.number, Rules())
    assert (approval.approver, approval.comment_url) == ("writer", comment["html_url"])
    project.close(own)
    assert own.number not in [each.number for each in forge.open_pull_requests()]


def test_the_scopes_that_the_manual_names_are_enough(gitea, tmp_path):
    project = gitea.project(Repo.create(tmp_path / "repo"), private=True)
    pull = project.propose({"a": "a"})
    project.approve(pull)
    status = CommitStatus("slurmgate/unit", "pending")
    with project.connect(gitea.new_token("owner", "read:repository", "read:issue")) as forge:
        assert forge.approval(pull.number, Rules()).sha == pull.head
        with pytest.raises(InfrastructureError, match="403"):
            forge.post_status(pull.head, status)
    with project.connect(gitea.new_token("owner", "write:repository", "read:issue")) as forge:
        forge.post_status(pull.head, status)
        assert forge.statuses(pull.head) == {status.context: status}


def test_an_approval_ends_with_its_authors_permission(gitea, project, forge):
    pull = project.propose({"d": "d"})
    gitea.add_user("leaver")
    project.api("PUT", "/collaborators/leaver", {"permission": "write"})
    project.approve(pull, by="leaver")
    assert forge.approval(pull.number, Rules()).approver == "leaver"
    project.api("DELETE", "/collaborators/leaver")
    with pytest.raises(RefusedError, match="no write permission"):
        forge.approval(pull.number, Rules())
    gitea.api("DELETE", "/admin/users/leaver", by="admin")
    with pytest.raises(RefusedError, match="a bot"):  # it is shown as Gitea's own actors are
        forge.approval(pull.number, Rules())
