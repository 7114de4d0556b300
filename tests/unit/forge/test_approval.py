"""The decision, which is a pure function."""

from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.forge.approval import NotApproved, Rules, claimants, decide
from slurmgate.forge.values import OWN_MARK, Comment, PullRequest
from slurmgate.model.approval import Approval

HEAD, OLD = "a1" * 20, "b2" * 20
LINE = f"/ok to test {HEAD}"
THEN = datetime(2026, 1, 1, tzinfo=UTC)
PULL = PullRequest(
    number=7, is_open=True, head=HEAD, base="main", default_branch="main", from_own_branch=False
)


def comment(body=LINE, ident=1, **changes):
    plain = {"number": 7, "author": "maria", "by_person": True, "url": f"https://f/7#{ident}"}
    times = {"created_at": THEN, "updated_at": THEN}
    return Comment(id=ident, body=body, **plain | times | changes)


def decision(*comments, pull=PULL, sha=None, **rules):
    return decide("f/o/n", pull, comments, {"maria"}, Rules(**rules), sha)


def test_an_approval_names_who_gave_it_and_where():
    assert decision(comment(), sha=HEAD) == Approval(
        sha=HEAD, approver="maria", repository="f/o/n", pull_request=7, comment_url="https://f/7#1"
    )


@pytest.mark.parametrize(
    "body",
    [
        "@",
        "\ufeff@ \t\r\n",
        "  @",
        "Looks fine.\r\n@\r\nThanks!",
        "Looks *fine*, see `x`.  \n@",
        "> Please test\n\n@",
        "```\ncode\n```\n@",
        "- one\n- two\n\n@",
        "@\n\n<details>more</details>",
        f"/ok to test {OLD}\n@",
    ],
)
def test_a_line_as_people_type_it_counts(body):
    assert isinstance(decision(comment(body.replace("@", LINE))), Approval)


@pytest.mark.parametrize(
    "body",
    [
        *("> @", "> They wrote:\n@", ">> a\n>\n> b\n@", "- @", "- item\n@", "1. a\n\n   @", "# @"),
        *("`@`", "`a\n@\nb`", "``\n@\n``", "```\n@\n```", "~~~\n@", "````\n```\n@\n````"),
        *("    @", "\t@", "a\n\n    @", "@\n---", "a | b\n--|--\n@"),
        *("<!--\n@\n-->", "<!--\n\n@", "a <!--\n@\n-->", "<pre>\n\n@\n\n</pre>"),
        *("<blockquote>\n\n@\n\n</blockquote>", "a <code>\n\n@", "- <blockquote>\n\n@"),
        *("~~a\n@\nb~~", "[a\n@\nb](u)", "![a\n@\nb](u)", '[a](u "\n@\n")', "[a]: u '\n@\n'"),
        *("Do not write @", "@ later", "@.", "@0", "a\u2028@", "a\x0b@", "\u200b@", "\\@"),
        f"/ok to test {HEAD[:39]}",
        f"/ok to test {HEAD[:7]}",
        f"/ok to test\n{HEAD}",
        f"/ok to test {OLD}",
        "/ok to test",
        f"{OWN_MARK}\n\n@",
        pytest.param("@\n\n" + "a" * 65_536, id="too long"),
    ],
)
def test_any_other_text_does_not(body):
    assert isinstance(decision(comment(body.replace("@", LINE))), NotApproved)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"author": "visitor"}, "no write permission"),
        ({"by_person": False}, "a bot"),
        ({"updated_at": THEN + timedelta(seconds=1)}, "it was edited"),
        ({"body": f"/ok to test {OLD}"}, "not the present head"),
        ({"body": f"/ok to test {HEAD[:12]}"}, "a full lowercase SHA"),
        ({"body": f"```\n{LINE}\n```"}, "code"),
        ({"number": 8}, "is not approved. Someone"),
    ],
)
def test_a_refusal_says_why_and_what_to_write(changes, why):
    reason = decision(comment(**changes)).reason
    assert why in reason and LINE in reason


def test_the_pull_request_must_be_open_allowed_and_unmoved():
    release = evolve(PULL, base="release")
    assert "closed" in decision(comment(), pull=evolve(PULL, is_open=False)).reason
    assert "'release'" in decision(comment(), pull=release).reason
    assert "'main'" in decision(comment(), branches=("release",)).reason
    assert decision(comment(), pull=release, branches=("main", "release")).sha == HEAD
    assert "new approval" in decision(comment(f"/ok to test {OLD}"), sha=OLD).reason


@st.composite
def comments(draw):
    """Comments with a known truth: each is good, or has been spoiled in one or more ways."""
    spoilers = {
        "author": "visitor",
        "by_person": False,
        "updated_at": THEN + timedelta(seconds=1),
        "number": 8,
        "body": draw(st.sampled_from([f"> {LINE}", f"/ok to test {OLD}", LINE[:-1], "hello"])),
    }
    chosen = draw(st.lists(st.sets(st.sampled_from(sorted(spoilers)), max_size=2), max_size=6))
    made = [comment(ident=n, **{k: spoilers[k] for k in keys}) for n, keys in enumerate(chosen)]
    good = [each for each, keys in zip(made, chosen, strict=True) if not keys]
    return draw(st.permutations(made)), good


@given(comments(), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_it_is_a_yes_exactly_when_every_condition_holds(drawn, is_open, allowed, own, trusting):
    listed, good = drawn
    pull = evolve(PULL, is_open=is_open, base="main" if allowed else "x", from_own_branch=own)
    found = decision(*listed, pull=pull, trust_own_branches=trusting)

    expected = is_open and allowed and bool(good or (own and trusting))
    assert isinstance(found, Approval) == expected
    if expected:
        assert (found.sha, found.comment_url) == (HEAD, good[-1].url if good else None)
    asked = claimants(pull, listed) & {"maria"}
    assert decide("f/o/n", pull, listed, asked, Rules(trust_own_branches=trusting)) == found


MARKUP = [LINE, "", "words", "> a", "- a", "```", "~~~", "`", "<!--", "-->", "    a", "---", "*"]
documents = st.lists(st.sampled_from(MARKUP), max_size=8)


@given(documents, st.sampled_from(["\n", "\r\n"]))
def test_no_text_counts_once_it_is_quoted_or_shown_as_code(lines, end):
    lines = [*lines, "", LINE]
    for wrapped in (
        [f"> {line}" for line in lines],
        [f"    {line}" for line in lines],
        ["`````", *lines, "`````"],
        ["<blockquote>", "", *lines, "", "</blockquote>"],
    ):
        assert isinstance(decision(comment(end.join(wrapped))), NotApproved)


@given(documents, st.text("a \t\r\n`~<>[]()!*_|-=#&;\\\0", max_size=30))
def test_a_first_paragraph_counts_whatever_follows(lines, noise):
    assert isinstance(decision(comment("\n".join([LINE, "", *lines, noise]))), Approval)
