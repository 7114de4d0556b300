"""The words of a status and of the comment. A job's text is escaped, and no log is shown."""

import re
from collections.abc import Sequence

from slurmgate.evidence import summary
from slurmgate.forge import CommitStatus
from slurmgate.forge.client import MAX_DESCRIPTION, short_description
from slurmgate.model.failures import label
from slurmgate.sync import decision
from slurmgate.sync.values import ERROR, FAILURE, PENDING, SUCCESS, Entry, SuiteState

CONTEXT = "slurmgate/"
_MAX_COMMENT = 60_000  # bytes; the forge would cut a longer one anywhere
_WORDS = {FAILURE: "❌ failed", ERROR: "⚠️ error", PENDING: "⏳ pending", SUCCESS: "✅ passed"}


def status(suite: str, state: SuiteState, key: str | None) -> CommitStatus:
    """The description ends in the run's key, so the forge is a second witness that it began."""
    ending, text = f" ({key})" if key else "", short_description(state.text)
    if len(text) > (room := MAX_DESCRIPTION - len(ending)):
        text = text[: room - 3] + "..."
    return CommitStatus(CONTEXT + suite, state.state, (text + ending).strip())


def states_of(key: str, statuses: dict[str, CommitStatus]) -> dict[str, SuiteState]:
    """Read back the statuses that name this run."""
    ending = f"({key})"
    return {
        context.removeprefix(CONTEXT): SuiteState(
            each.state, each.description.removesuffix(ending).strip()
        )
        for context, each in statuses.items()
        if context.startswith(CONTEXT)
        and each.description.endswith(ending)
        and each.state in _WORDS
    }


def comment(entry: Entry) -> str:
    suites, target = decision.shown(entry), entry.target
    states = {each.state for each in suites.values()}
    order = [PENDING, *_WORDS] if FAILURE not in states else list(_WORDS)
    word = _WORDS[next((state for state in order if state in states), ERROR)]
    rows = [(name, _WORDS[each.state], each.text) for name, each in suites.items()]
    failures = [(label(each), each.message) for each in entry.failures]
    again = f"To run it again, approve {target.sha} in a new comment." * entry.ended
    while True:
        parts = [
            f"## slurmgate: {word}",
            f"Commit {target.sha}, as the run `{target.key}`.",
            _table("Suites", ("Suite", "Status", "Reason"), rows, len(suites)),
            _table("Failed tests", ("Test", "Message"), failures, entry.failed_tests),
            again,
        ]
        text = "\n\n".join(filter(None, parts)) + "\n"
        if len(text.encode()) <= _MAX_COMMENT:
            return text
        if len(failures) > 1:
            failures = failures[: len(failures) // 2]
        else:
            rows = rows[: len(rows) // 2]


def _table(title: str, head: tuple[str, ...], rows: Sequence[Sequence[str]], total: int) -> str:
    """In a comment, #12 would also leave a mention in that issue."""
    table = summary.table(title, head, rows, total)
    return re.sub(r"(?i)(\\?#|GH-|!)(?=\d)", r"<span>\1</span>", table)
