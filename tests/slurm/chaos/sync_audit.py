"""Judge a campaign of `sync` by the workload's own notes, Slurm's queue and the forge."""

import re
from collections import Counter

from attrs import define

DOUBLE, UNASKED, ORPHAN = "double start", "unapproved start", "orphan"
WRONG, PENDING, COMMENT = "wrong or missing status", "pending status", "wrong comment"
TOO_MANY, CRASH = "over --max-active", "crash"
KINDS = (DOUBLE, UNASKED, ORPHAN, WRONG, PENDING, COMMENT, TOO_MANY, CRASH)


@define
class Commit:
    fails: bool
    pull: object = None  # None for a push
    asked: int = 0  # how often it was pushed or approved
    is_wanted: bool = False  # it is still the tip, or an open pull request's approved head
    earlier_keys: frozenset = frozenset()  # in its statuses before its last approval


def keys_in(statuses):
    return frozenset(
        key for s in statuses for key in re.findall(r"\((sync-\S+)\)$", s["description"])
    )


def too_many(live_jobs, most):
    runs = {job["name"].partition(".")[0] for job in live_jobs}
    return [(TOO_MANY, sorted(runs))] if len(runs) > most else []


def violations(synced, commits):
    exits = synced.notes / "exits"
    ended = [line.split() for line in exits.read_text().splitlines()] if exits.exists() else []
    starts = [line.split() for line in synced.starts()]
    found = [(ORPHAN, job) for job in synced.site.live_jobs()]
    found += [(DOUBLE, key) for key, n in Counter(s[2] for s in starts).items() if n > 1]
    for sha, commit in commits.items():
        own = [[row[1:] for row in rows if row[0] == sha] for rows in (starts, ended)]
        history = synced.project.statuses(sha)
        found += [(kind, f"{sha}: {seen}") for kind, seen in of_commit(commit, *own, history)]
    for pull in {c.pull.number: c.pull for c in commits.values() if c.pull}.values():
        own = [c["body"] for c in synced.project.comments(pull) if c["user"]["login"] == "owner"]
        head = commits[pull.head]
        words = [pull.head, "failed" if head.fails else "passed"] if head.is_wanted else []
        text = "".join(own)
        if len(own) > 1 or "pending" in text or not all(word in text for word in words):
            found.append((COMMENT, f"pull request {pull.number}: {own}"))
    return found


def of_commit(commit, starts, exits, history):
    """A start is a suite, a key and a job. An exit also has its code."""
    for suite, count in Counter(start[0] for start in starts).items():
        if count > commit.asked:
            yield DOUBLE if commit.asked else UNASKED, f"{suite} started {count} times"
    last = {}
    for status in history:
        suite, state = status["context"].removeprefix("slurmgate/"), status["status"]
        last[suite] = status
        codes = {
            e[3] for e in exits if e[0] == suite and e[1].partition(".")[0] in keys_in([status])
        }
        if state in ("success", "failure") and codes != {"0" if state == "success" else "1"}:
            yield WRONG, f"{suite} said {state}, and its run's exits were {codes}"
    expected = {"unit": "failure" if commit.fails else "success"}
    expected["gpu"] = "error" if commit.fails else "success"
    needed = {start[0] for start in starts}
    if commit.is_wanted:
        needed |= {"unit"} if commit.pull else {"unit", "gpu"}
    for suite in needed - last.keys():
        yield WRONG, f"{suite} has no status"
    for suite, status in last.items():
        state, is_older = status["status"], keys_in([status]) <= commit.earlier_keys
        # A cancel may have met a withdrawn head, or a suite that only an earlier approval had.
        may_be_cancelled = commit.pull and (not commit.is_wanted or (is_older and suite == "gpu"))
        if state == "pending":
            yield PENDING, status["description"]
        elif state != expected[suite] and not (may_be_cancelled and state == "error"):
            yield WRONG, f"{suite} says {state}: {status['description']}"
        elif commit.is_wanted and is_older and suite == "unit":
            yield WRONG, "the last approval did not run it again"
