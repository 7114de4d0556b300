"""Decide whether a pull request's head is approved. Nothing here asks a forge or reads a clock.

A comment's event names no commit, a label races with a push, and a commit's date is its author's
to choose. So the only thing that binds an approval is the full SHA in the approver's own words.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from attrs import frozen

from slurmgate.forge.values import OWN_MARK, Comment, PullRequest
from slurmgate.model.approval import Approval
from slurmgate.model.text import printable

MAX_COMMENT = 65_536  # characters; GitHub takes no more, and Gitea has no limit
PHRASE = "/ok to test"
_LINE = re.compile(r"[ \t]*/ok to test[ \t]+([0-9a-f]{40}|[0-9a-f]{64})[ \t]*")


@frozen(kw_only=True)
class Rules:
    """From [source] in the controller commit's slurmgate.toml."""

    branches: tuple[str, ...] = ()  # with none, only the repository's default branch
    trust_own_branches: bool = False


@frozen
class NotApproved:
    reason: str


def decide(
    repository: str,
    pull: PullRequest,
    comments: Iterable[Comment],
    writers: Collection[str],
    rules: Rules,
    sha: str | None = None,
) -> Approval | NotApproved:
    """Return the newest approval of the head, which must be `sha` if that is given.

    `writers` are those of the `claimants` who have write permission.
    """
    name = f"Pull request {pull.number}"
    allowed = rules.branches or (pull.default_branch,)
    if not pull.is_open or not pull.head:
        return NotApproved(f"{name} is closed, or has lost its head. Reopen it to test it.")
    if pull.base not in allowed:
        return NotApproved(
            printable(
                f"{name} is against the branch {pull.base!r}, and only {', '.join(allowed)} may be "
                "tested. Change its base, or list the branch under [source] branches."
            )
        )
    if sha not in (None, pull.head):
        return NotApproved(
            f"{name} has the head {pull.head}, and not {sha}. A new push needs a new approval."
        )

    near_miss = ""
    for comment in sorted(_attempts(pull, comments), key=lambda each: each.id, reverse=True):
        flaw = _plain_flaw(comment, pull.head)
        if not flaw and comment.author not in writers:
            flaw = "its author has no write permission"
        if not flaw and pull.head not in _spoken_shas(comment.body):
            flaw = "the line is in a quote, a list, code or other markup, or comes after HTML"
        if not flaw:
            return Approval(
                sha=pull.head,
                approver=comment.author,
                repository=repository,
                pull_request=pull.number,
                comment_url=comment.url,
            )
        near_miss = near_miss or f" The comment {comment.url} does not count: {flaw}."

    if rules.trust_own_branches and pull.from_own_branch:
        return Approval(
            sha=pull.head, approver=None, repository=repository, pull_request=pull.number
        )
    return NotApproved(
        f"{name} is not approved.{near_miss} Someone with write permission must review it, and "
        f"write `{PHRASE} {pull.head}` on a line of its own in a new comment."
    )


def claimants(pull: PullRequest, comments: Iterable[Comment]) -> set[str]:
    """Return the only authors whose permission can change the decision."""
    return {c.author for c in _attempts(pull, comments) if not _plain_flaw(c, pull.head)}


def _attempts(pull: PullRequest, comments: Iterable[Comment]) -> Iterator[Comment]:
    """slurmgate's own comments are left out: they hold a job's words, under a writer's name."""
    for comment in comments:
        is_own = comment.body.startswith(OWN_MARK)
        if comment.number == pull.number and PHRASE in comment.body and not is_own:
            yield comment


def _plain_flaw(comment: Comment, head: str) -> str | None:
    """The checks that are cheap enough for anything that a stranger writes."""
    if not comment.by_person:
        return "a bot or an app wrote it"
    if comment.edited:
        return "it was edited"
    if len(comment.body) > MAX_COMMENT:
        return f"it has more than {MAX_COMMENT:,} characters"
    named = _shas(re.split(r"[\r\n]", comment.body.removeprefix("\ufeff")))
    if not named:
        return f"no line is just `{PHRASE}` and a full lowercase SHA"
    return None if head in named else "it names a commit that is not the present head"


def _spoken_shas(body: str) -> set[str]:
    """Return the SHAs on lines that a forge shows as the author's own plain words.

    Reading stops at the first HTML, since a tag can quote or hide all that follows it.
    """
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens, lines = parser.parse(body.removeprefix("\ufeff")), []
    for before, token in zip([None, *tokens], tokens, strict=False):
        parts = token.children or []
        if any(each.type.startswith("html_") for each in (token, *parts)):
            break
        if before and before.type == "paragraph_open" and before.level == 0:
            shown, depth = "", 0
            for part in parts:
                depth += part.nesting
                plain = {"text": part.content, "softbreak": "\n", "hardbreak": "\n"}
                shown += "\0" if depth else plain.get(part.type, "\0")
            lines += shown.split("\n")
    return _shas(lines)


def _shas(lines: Iterable[str]) -> set[str]:
    return {match[1] for line in lines if (match := _LINE.fullmatch(line))}
