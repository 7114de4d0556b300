"""Find out which pull requests are approved, with few requests. Every call here blocks.

An idle pass lists the open pull requests and the repository's new comments. It asks about one
pull request only if that has a new `/ok to test`, or has changed since its last.
"""

import random
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime

from attrs import evolve

from slurmgate.forge import Comment, PullRequest, Rules
from slurmgate.forge.approval import PHRASE, decide
from slurmgate.forge.client import Forge
from slurmgate.forge.transport import RejectedError
from slurmgate.forge.values import OWN_MARK
from slurmgate.model.approval import Approval
from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.result import Source
from slurmgate.sync.values import Answer, Memory, Target, Wishes, digest

_FIRST_LOOK_BACK = 30 * 86400.0


def target_of(approval: Approval | Source) -> Target:
    assert approval.repository
    return Target(
        repository=approval.repository,
        sha=approval.sha,
        pull_request=approval.pull_request,
        comment=int((approval.comment_url or "0").rpartition("-")[2]),
    )


def approved_pull_requests(
    forge: Forge,
    rules: Rules,
    memory: Memory,
    running: Collection[Target],
    now: float,
    on_problem: Callable[[int, InfrastructureError], None],
) -> tuple[Wishes, Memory]:
    """`running` are the targets that may have to be cancelled. The list alone cancels none."""
    pulls = {pull.number: pull for pull in forge.open_pull_requests()}
    heads: dict[int, str | None] = {number: pull.head for number, pull in pulls.items()}
    doubted = {n for t in running if (n := t.pull_request) and heads.get(n) != t.sha}
    for number in doubted:
        pulls.pop(number, None)
        heads.pop(number, None)
        try:
            pull = _if_open(forge, number)
        except InfrastructureError as error:
            on_problem(number, error)
            continue
        heads[number] = pull.head if pull else None
        pulls |= {number: pull} if pull else {}

    since = min(max(memory.since or now - _FIRST_LOOK_BACK, 0), now + 86400)
    comments = forge.comments_since(datetime.fromtimestamp(since, UTC))
    since = max((each.updated_at.timestamp() for each in comments), default=since)
    if pulls:  # in time, this finds an approval that is older, or that the list showed late
        try:
            comments += forge.comments(number := random.choice(list(pulls)))
        except InfrastructureError as error:
            on_problem(number, error)
    claims = _with_claims(memory.claims, comments)

    targets, answers, repository = [], {}, forge.address.repository
    for number, pull in pulls.items():
        if claim := claims.get(str(number)):
            try:
                answer = _answer(forge, pull, rules, claim, memory.answers.get(str(number)))
            except InfrastructureError as error:
                on_problem(number, error)
                continue
            answers[str(number)], comment = answer, answer.comment
        else:
            comment = 0 if isinstance(decide(repository, pull, (), (), rules), Approval) else None
        if comment is not None:
            targets.append(
                Target(repository=repository, sha=pull.head, pull_request=number, comment=comment)
            )
    wishes = Wishes(targets=tuple(targets), heads=heads)
    return wishes, evolve(memory, since=since, claims=claims, answers=answers)


def _if_open(forge: Forge, number: int) -> PullRequest | None:
    try:
        pull = forge.pull_request(number)
    except RejectedError as error:
        if error.status not in (404, 410):  # it was deleted; the list shows that the token works
            raise
        return None
    return pull if pull.is_open else None


def _with_claims(claims: dict[str, str], comments: Iterable[Comment]) -> dict[str, str]:
    """Note each pull request's newest comment that might approve. A repeat changes nothing."""
    claims = dict(claims)
    for comment in comments:
        if PHRASE in comment.body and not comment.body.startswith(OWN_MARK):
            number = str(comment.number)
            claims[number] = max(claims.get(number, ""), f"{comment.id:020d}")
    return claims


def _answer(
    forge: Forge, pull: PullRequest, rules: Rules, claim: str, before: Answer | None
) -> Answer:
    stamp = digest(pull.head, pull.base, rules.branches, rules.trust_own_branches, claim)
    if before and before.stamp == stamp:
        return before
    try:
        return Answer(stamp, target_of(forge.approval(pull.number, rules, pull.head)).comment)
    except RefusedError:
        return Answer(stamp, None)
