"""The client against the stand-in for GitHub: its differences, its limits and its faults."""

from types import SimpleNamespace

import pytest

from slurmgate.forge import CommitStatus, Rules, locate, transport
from slurmgate.model.errors import InfrastructureError, InputError, RefusedError
from tests.support.forges import github as fake
from tests.support.forges.github import Reply, error, lost_answer

HEAD = "a1" * 20


@pytest.fixture(autouse=True)
def slept(monkeypatch):
    """The client's pauses, which take no time."""
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), time=lambda: 1000.0, sleep=pauses.append)
    monkeypatch.setattr(transport, "time", clock)
    return pauses


@pytest.fixture
def forge(github):
    github.propose(HEAD)
    with github.connect() as client:
        yield client


def test_an_approval_on_a_late_page_is_found(github, forge):
    for _ in range(250):
        github.comment(1, "/ok to test please", by="visitor")
    comment = github.approve(1)
    assert forge.approval(1, Rules()).comment_url == comment["html_url"]
    assert forge.requests == 5


def test_two_hundred_pull_requests_and_the_new_comments_take_three_requests(github, forge):
    old = [github.comment(github.propose(HEAD), "hello") for _ in range(199)]
    since = forge.comments(200)[0].updated_at
    github.edit(old[0], "changed")
    before = forge.requests
    assert [pull.number for pull in forge.open_pull_requests()] == list(range(1, 201))
    assert [(c.number, c.edited) for c in forge.comments_since(since)] == [(2, True), (200, False)]
    assert forge.requests - before == 3


def test_a_maintainer_may_approve_and_no_triager_bot_app_or_deleted_user(github, forge):
    github.roles |= {"tom": "triage", "mia": "maintain", "helper[bot]": "write"}
    for author in ("tom", "helper[bot]", "left-since", None):
        github.approve(1, author)
    github.approve(1, performed_via_github_app={"id": 3})
    with pytest.raises(RefusedError):
        forge.approval(1, Rules())
    github.approve(1, "mia")
    assert forge.approval(1, Rules()).approver == "mia"


def test_a_bots_branch_and_a_deleted_fork_are_not_own_branches(github, forge):
    github.pulls[1]["head"]["repo"] = None
    github.propose(HEAD, fork=False, by="dependabot[bot]")
    github.propose(HEAD, fork=False, by="writer")
    assert [pull.from_own_branch for pull in forge.open_pull_requests()] == [False, False, True]


FAULTS = {
    "server": error(502),
    "token": error(401),
    "rights": error(403),
    "limit": error(429, retry_after="3000"),
    "dropped": lost_answer,
    "page": lambda *_: Reply(200, b"<html>Sign in</html>"),
    "cut": lambda *_: Reply(200, b"[", {"Content-Length": "99"}),
    "shape": lambda *_: Reply(200, {"permission": ["write"]}),
    "items": lambda *_: Reply(200, [{"id": 1}]),
    "deep": lambda *_: Reply(200, b"[" * 100_000),
}


@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("fault", FAULTS)
def test_a_forge_that_cannot_be_asked_gives_no_answer(github, forge, fault, step):
    github.approve(1)
    github.faults = [None] * step + [FAULTS[fault]] * 100
    with pytest.raises(InfrastructureError):
        forge.approval(1, Rules())


def test_a_passing_fault_is_outlasted(github, forge):
    github.approve(1)
    github.faults = [error(500), None, lost_answer, None, FAULTS["cut"]]
    assert forge.approval(1, Rules()).sha == HEAD


EPOCH = "Thu, 01 Jan 1970 00:01:00 GMT"


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (error(429, retry_after="7"), 7),
        (error(403, retry_after="Thu, 01 Jan 1970 00:01:09 GMT", date=EPOCH), 9),
        (error(503, retry_after="20"), 20),
        (error(403, x_ratelimit_remaining="0", x_ratelimit_reset="100", date=EPOCH), 40),
        (error(403, "You have exceeded a secondary rate limit"), 60),
        (error(429, retry_after="-5"), 1),
    ],
)
def test_the_wait_that_is_asked_for_is_kept(github, forge, slept, fault, seconds):
    github.faults = [fault]
    assert forge.pull_request(1).head == HEAD
    assert (sum(slept), forge.requests) == (pytest.approx(seconds), 2)


def test_a_long_limit_stops_all_calls_without_waiting(github, forge, slept):
    github.faults = [error(403, x_ratelimit_remaining="0", x_ratelimit_reset="2800")]
    for _ in range(2):
        with pytest.raises(InfrastructureError, match="Try again in 1800 s"):
            forge.pull_request(1)
    assert (slept, forge.requests) == ([], 1)


def test_the_token_goes_to_no_other_server_and_into_no_message(github, forge):
    with fake.running() as other:
        github.faults = [error(301, f"Moved {github.token}", location=f"{other.api_url}/user")]
        with pytest.raises(InfrastructureError, match=r"Moved \*\*\*. No redirect"):
            forge.pull_request(1)
        github.faults = [lambda *_: Reply(200, [], {"Link": f'<{other.api_url}/x>; rel="next"'})]
        assert forge.comments(1) == []
        assert other.requests == []


def test_plain_http_uses_no_proxy(github, monkeypatch):
    with fake.running() as proxy:
        monkeypatch.setenv("http_proxy", proxy.api_url.removesuffix("/api/v3"))
        monkeypatch.setenv("no_proxy", "")
        with github.connect() as forge:
            assert (forge.open_pull_requests(), proxy.requests) == ([], [])


def test_a_list_without_end_is_an_error(github, forge, monkeypatch):
    monkeypatch.setattr(transport, "MAX_PAGES", 3)
    github.faults = [lambda *_: Reply(200, [], {"Link": '<x>; rel="next"'})] * 9
    with pytest.raises(InfrastructureError, match="more than 3 pages"):
        forge.comments(1)


def test_a_status_is_cut_to_fit_and_the_newest_stands(forge):
    forge.post_status(HEAD, CommitStatus("slurmgate/a", "pending"))
    forge.post_status(HEAD, CommitStatus("slurmgate/a", "failure", "\U0001f4a5\n\x1b" + "x" * 200))
    [status] = forge.statuses(HEAD).values()
    assert (status.state, status.description) == ("failure", "? \\x1b" + "x" * 131 + "...")


@pytest.mark.parametrize("login", [fake.ACTIONS, "owner"])
def test_one_comment_is_kept_even_if_an_answer_is_lost(github, forge, login):
    github.login = login
    github.faults = [None, lost_answer]
    forge.keep_comment(1, "queued")
    github.comments.insert(0, github.comments[0] | {"id": 0, "user": {"login": "visitor", "id": 9}})
    forge.keep_comment(1, "x" * 100_000)
    forge.keep_comment(1, "passed")
    forge.keep_comment(1, "passed")
    assert [c["body"].split()[-1] for c in github.comments] == ["queued", "passed"]
    assert [r.method for r in github.requests if r.method != "GET"] == ["POST", "PATCH", "PATCH"]


def test_a_token_as_pasted_works_and_a_broken_one_is_not_shown(github):
    with github.connect(f"\ufeff{github.token}\r\n") as forge:
        assert forge.open_pull_requests() == []
    with pytest.raises(InputError) as raised:
        github.connect("abc\ndef")
    assert "abc" not in str(raised.value)


ACTIONS = {
    "GITHUB_SERVER_URL": "https://git.example",
    "GITHUB_REPOSITORY": "Lab/code",
    "GITHUB_API_URL": "https://git.example/api/v3",
}


@pytest.mark.parametrize(
    "repository",
    [
        None,
        "https://GIT.example/lab/code.git/ ",
        "git@git.example:lab/code.git",
        "ssh://git@git.example:2222/lab/code",
        "https://git.example/gitea/lab/code",
    ],
)
def test_each_way_to_write_an_address_names_one_repository(repository):
    address = locate(repository, None, ACTIONS)
    assert address.repository == "git.example/lab/code"
    assert address.api_url == ACTIONS["GITHUB_API_URL"]


def test_an_api_is_assumed_only_for_its_own_host():
    assert locate("https://github.com/a/b", None, ACTIONS).api_url == "https://api.github.com"
    with pytest.raises(InputError, match="Give --api-url"):
        locate("https://other.example/a/b", None, ACTIONS)
    with pytest.raises(InputError, match="Give --repository"):
        locate(None, None, {})


@pytest.mark.parametrize(
    ("repository", "api_url"),
    [
        *(
            (bad, "https://h")
            for bad in ("a/b", "https://u:hidden@h/a/b", "https://h/a/..", "/a/b")
        ),
        *(("https://h/a/b", bad) for bad in ("http://h", "https://u:hidden@h", "h", "https://h?x")),
        ("https://h/a/b", "https://h:99999"),
    ],
)
def test_a_bad_address_is_refused_and_not_shown(repository, api_url):
    with pytest.raises(InputError) as raised:
        locate(repository, api_url, {})
    assert "hidden" not in str(raised.value)
