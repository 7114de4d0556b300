"""What a forge says, read strictly: an answer of another shape raises ValueError."""

import re
from datetime import datetime
from typing import Any, TypeVar

from attrs import frozen

from slurmgate.source.names import OBJECT_ID

T = TypeVar("T")

# Begins each comment that slurmgate writes. The forge does not display it.
OWN_MARK = "<!-- slurmgate -->"
_COMMENT_URL = re.compile(r"https?://[!-~]{1,500}/(?:pulls?|issues)/(\d{1,10})#issuecomment-\d+")


@frozen(kw_only=True)
class PullRequest:
    number: int
    is_open: bool
    head: str  # the SHA; empty if Gitea has lost it
    base: str  # the branch that it would be merged into
    default_branch: str
    from_own_branch: bool  # a person opened it, from a branch of the repository itself


@frozen(kw_only=True)
class Comment:
    id: int
    number: int  # of its pull request or issue
    author: str
    by_person: bool
    body: str
    url: str
    created_at: datetime
    updated_at: datetime

    @property
    def edited(self) -> bool:
        return self.updated_at != self.created_at


@frozen
class CommitStatus:
    context: str
    state: str  # pending, success, failure or error
    description: str = ""
    target_url: str | None = None


def pull_request(data: object) -> PullRequest:
    head, base = member(data, "head", dict), member(data, "base", dict)
    home, source = member(base, "repo", dict), member(head, "repo", dict, {})
    sha = member(head, "sha", str)
    if sha and not OBJECT_ID.fullmatch(sha):
        raise ValueError("the head is not a SHA")
    return PullRequest(
        number=member(data, "number", int),
        is_open=member(data, "state", str) == "open",
        head=sha,
        base=member(base, "ref", str),
        default_branch=member(home, "default_branch", str),
        from_own_branch=source.get("id") == member(home, "id", int)
        # On Gitea, any reader can push to refs/for/main. That shows the repository, and no branch.
        and not member(head, "ref", str).startswith("refs/")
        and _is_person(member(data, "user", dict, {})),
    )


def comment(data: object) -> Comment:
    user, url = member(data, "user", dict, {}), member(data, "html_url", str)
    if not (place := _COMMENT_URL.fullmatch(url)):
        raise ValueError("html_url is not a comment's address")
    return Comment(
        id=member(data, "id", int),
        number=int(place[1]),
        author=member(user, "login", str, ""),
        by_person=_is_person(user)
        and not member(data, "performed_via_github_app", dict, {})
        and not member(data, "original_author", str, ""),  # Gitea imported it from elsewhere
        body=member(data, "body", str, ""),
        url=url,
        created_at=datetime.fromisoformat(member(data, "created_at", str)),
        updated_at=datetime.fromisoformat(member(data, "updated_at", str)),
    )


def commit_status(data: object) -> CommitStatus:
    return CommitStatus(
        member(data, "context", str),
        member(data, "state", str, "") or member(data, "status", str),  # the second is Gitea's
        member(data, "description", str, ""),
        member(data, "target_url", str, "") or None,
    )


def _is_person(user: dict[str, Any]) -> bool:
    """GitHub gives a type. Gitea's own actors and its deleted users have an id below zero."""
    return member(user, "id", int, 0) > 0 and user.get("type", "User") == "User"


def member(data: object, name: str, kind: type[T], absent: T | None = None) -> T:
    """Return a member of a JSON object. Only with `absent` may it be missing or null."""
    if not isinstance(data, dict):
        raise ValueError(f"{name} is missing")
    value = absent if data.get(name) is None else data[name]
    if type(value) is not kind:
        raise ValueError(f"{name} is missing, or is of the wrong kind")
    return value
