"""The calls to one repository's API. GitHub and Gitea have the same paths for all of them."""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Self
from urllib.parse import quote

from slurmgate.forge import values
from slurmgate.forge.address import Address
from slurmgate.forge.approval import NotApproved, Rules, claimants, decide
from slurmgate.forge.transport import RejectedError, Transport, UnclearError
from slurmgate.forge.values import OWN_MARK, Comment, CommitStatus, PullRequest, member
from slurmgate.model.approval import Approval
from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.text import printable
from slurmgate.source.names import check_sha

MAX_DESCRIPTION = 140
MAX_COMMENT_BYTES = 65_000


class Forge:
    """Made by `connect`. Each method blocks, and raises InfrastructureError if it cannot ask."""

    def __init__(self, address: Address, token: str | None, patience: float) -> None:
        self.address = address
        self._http = Transport(address, token, patience)
        self._root = f"/repos/{address.owner}/{address.name}"
        self._own_login: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @property
    def requests(self) -> int:
        """How many requests have been sent, with each page and each retry."""
        return self._http.requests

    def approval(self, number: int, rules: Rules, sha: str | None = None) -> Approval:
        """Ask afresh for all that the decision needs. Raise RefusedError unless it is a yes."""
        pull = self.pull_request(number)
        comments = self.comments(number)
        writers = {login for login in sorted(claimants(pull, comments)) if self.may_write(login)}
        decision = decide(self.address.repository, pull, comments, writers, rules, sha)
        if isinstance(decision, NotApproved):
            raise RefusedError(decision.reason)
        return decision

    def pull_request(self, number: int) -> PullRequest:
        with _reading(f"pull request {number}"):
            pull = values.pull_request(self._http.call("GET", f"{self._root}/pulls/{number:d}"))
            if pull.number != number:
                raise ValueError("it has another number")
            return pull

    def open_pull_requests(self) -> list[PullRequest]:
        """List them, oldest first, with one request for each 100 (on Gitea, each 50).

        If one closes meanwhile, another can slip between two pages. So before taking a missing one
        for closed, ask `pull_request`.
        """
        order = {"sort": "oldest"} if self.address.is_gitea else {"direction": "asc"}
        with _reading("the open pull requests"):
            listed = self._http.pages(f"{self._root}/pulls", {"state": "open", **order})
            return [values.pull_request(item) for item in listed]

    def comments(self, number: int) -> list[Comment]:
        """List a pull request's conversation, oldest first. Reviews are no part of it."""
        with _reading(f"the comments of pull request {number}"):
            listed = self._http.pages(f"{self._root}/issues/{number:d}/comments", {})
            return [values.comment(item) for item in listed]

    def comments_since(self, since: datetime | None) -> list[Comment]:
        """List the comments on all pull requests and issues that were written or edited since then.

        Take `since` from a comment's `updated_at`, which is by the forge's clock; that comment is
        listed again. A deleted comment leaves no trace here, so ask `approval` before a run.
        """
        query = {"since": since.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")} if since else {}
        with _reading("the repository's comments"):
            listed = self._http.pages(f"{self._root}/issues/comments", query)
            return [values.comment(item) for item in listed]

    def may_write(self, login: str) -> bool:
        path = f"{self._root}/collaborators/{quote(login, safe='')}/permission"
        try:
            with _reading("a permission"):
                permission = member(self._http.call("GET", path), "permission", str)
        except RejectedError as error:
            if error.status == 404:  # there is no such user any more
                return False
            if error.status == 403 and self.address.is_gitea:
                hint = "Gitea tells permissions only to an administrator of the repository."
                raise RejectedError(f"{error} {hint}", error.status) from None
            raise
        return permission in ("write", "admin", "owner")  # GitHub says "write" for "maintain"

    def statuses(self, sha: str) -> dict[str, CommitStatus]:
        """Return a commit's newest status for each context. Anyone who can push can post one."""
        check_sha(sha, "A status's commit")
        order = {"sort": "leastindex"} if self.address.is_gitea else {}
        with _reading(f"the statuses of {sha}"):
            listed = self._http.pages(f"{self._root}/commits/{sha}/statuses", order)
            return {status.context: status for status in map(values.commit_status, listed)}

    def post_status(self, sha: str, status: CommitStatus) -> None:
        """Post it. A lost answer may post it twice, which shows as one."""
        check_sha(sha, "A status's commit")
        body = {
            "context": status.context,
            "state": status.state,
            "description": short_description(status.description),
            **({"target_url": status.target_url} if status.target_url else {}),
        }
        self._http.call("POST", f"{self._root}/statuses/{sha}", body)

    def keep_comment(self, number: int, text: str) -> None:
        """Make slurmgate's one comment on a pull request say `text`, which must be inert Markdown.

        Such a comment never counts as an approval. Two calls at once can each write one; from then
        on the older is kept up to date.
        """
        fitting = text.encode(errors="replace")[:MAX_COMMENT_BYTES].decode(errors="ignore")
        body = f"{OWN_MARK}\n{fitting}".rstrip()
        if own := self._own_comment(number):
            if own.body != body:
                self._http.call("PATCH", f"{self._root}/issues/comments/{own.id}", {"body": body})
            return
        try:
            path = f"{self._root}/issues/{number:d}/comments"
            self._http.call("POST", path, {"body": body}, repeat=False)
        except UnclearError:
            if not self._own_comment(number):
                raise

    def _own_comment(self, number: int) -> Comment | None:
        """Anyone can copy the mark, so the author must be the token's owner too."""
        for comment in self.comments(number):
            if comment.body.startswith(OWN_MARK):
                login = self._login()
                if comment.author == login if login else comment.author.endswith("[bot]"):
                    return comment
        return None

    def _login(self) -> str:
        """The token's owner. It is empty for an app or a workflow, which GitHub does not tell."""
        if self._own_login is None:
            try:
                with _reading("the token's owner"):
                    self._own_login = member(self._http.call("GET", "/user"), "login", str)
            except RejectedError as error:
                if error.status != 403 or self.address.is_gitea:
                    raise
                self._own_login = ""
        return self._own_login


def short_description(text: str) -> str:
    """Return a description as `post_status` sends it. GitHub takes no 4-byte character in one."""
    line = re.sub("[^\0-\uffff]", "?", printable(" ".join(text.split())))
    return line if len(line) <= MAX_DESCRIPTION else line[: MAX_DESCRIPTION - 3] + "..."


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InfrastructureError(
            f"The forge's answer about {what} cannot be read: {printable(str(error), 200)}. Check "
            "that --api-url is the root of GitHub's or Gitea's API."
        ) from None
