"""Write summary.md, the verdict for people. Text from the job is escaped, never rendered."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate

from slurmgate.model import usage
from slurmgate.model.failures import label
from slurmgate.model.result import JobSummary, Outcome, Result, Source, SuiteResult
from slurmgate.model.text import printable
from slurmgate.model.units import duration_text, hours_text

_MAX_ROWS = 50
_MAX_TABLE = 100 << 10  # bytes once escaped, which keeps the page under GitHub's 1 MiB
_MAX_CELL = 500
_BAR = 20  # the characters of the longest shard's bar


def render(result: Result, detached: bool = False) -> str:
    mark = "✅" if result.passed else "❌" if result.outcome is Outcome.FAILED else "⚠️"
    mark, word = ("⏳", "submitted") if detached else (mark, result.outcome.replace("_", " "))
    title = f"## {mark} {_text(result.suite or 'slurmgate')}: {word}"
    parts = [title, _text(result.reason, 1000), _facts(result)]
    failed = result.tests.failed if result.tests else 0
    failures = [(label(f), f.message.partition("\n")[0]) for f in result.failures]
    bars = _bars(result)
    parts += [
        table(
            "Suites",
            ("Suite", "Outcome", "Tests", "Ran", "GPU-hours", "Reason"),
            [_suite_row(each) for each in result.suites],
        ),
        table("Failed tests", ("Test", "Message"), failures, failed),
        table("Passed only on a rerun", ("Test",), [(name,) for name in result.flaky]),
        table(
            "Shards",
            ("Shard", "Outcome", "Reason", "Time"),
            [
                (p.number, p.outcome, p.reason, bars.get(p.number, ""))
                for p in sorted(result.shards, key=lambda p: p.outcome is Outcome.PASSED)
            ],
        ),
        table(
            "Earlier attempts",
            ("Attempt", "Outcome", "Reason"),
            [(p.number, p.outcome, p.reason) for p in result.earlier_attempts],
        ),
        table(
            "Jobs",
            ("Job", "Partition", "Nodes", "State", "Queued", "Ran", "GPUs"),
            [(j.id, j.partition or "", j.nodes or "", j.state, *_used(j)) for j in result.jobs],
        ),
        table(
            "Where the time went",
            [name.capitalize() for name in result.seconds],
            [tuple(map(duration_text, result.seconds.values()))] * bool(result.seconds),
        ),
        table(
            "Left out of the evidence",
            ("Path", "Why"),
            [(o.path, o.reason) for o in result.omitted],
        ),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _suite_row(suite: SuiteResult) -> tuple[str, ...]:
    tests = suite.tests and f"{suite.tests.failed} of {suite.tests.total} failed"
    longest = max(filter(None, map(usage.run_seconds, suite.jobs)), default=None)
    ran, hours = longest and duration_text(longest), suite.gpu_hours and hours_text(suite.gpu_hours)
    return suite.name, suite.word, tests or "", ran or "", hours or "", suite.reason


def _facts(result: Result) -> str:
    source, tests, image = result.source, result.tests, result.image
    caches = (f"{each.name} ({'built' if each.built else 'found'})" for each in result.caches)
    facts = {
        "Run": f"{result.run_key} on {result.backend}",
        "Commit": source and f"{source.sha} ({_admission(source)})",
        "Confined": _confined(result),
        "Reused from": result.reused_from,
        "Not staged": source and source.left_out and str(source.left_out),
        "Overridden": ", ".join(each.name for each in result.overrides or ()) or None,
        "Tests": tests and f"{tests.total} in all, {tests.failed} failed, {tests.skipped} skipped",
        "Time": result.seconds and duration_text(sum(result.seconds.values())),
        "Image": image and (image.sha256 or image.name),
        "Caches": ", ".join(caches) or None,
        "GPU-hours": result.gpu_hours and hours_text(result.gpu_hours),
        "Cost": result.cost_usd is not None and f"${result.cost_usd:.2f}",
        "Evidence": not result.complete and "incomplete and not sealed",
    }
    return "\n".join(f"- **{name}:** {_text(v)}" for name, v in facts.items() if isinstance(v, str))


def _confined(result: Result) -> str | None:
    """Say so if it was, and also if it was not though the commit is only approved."""
    if result.workload.get("confine"):
        return "yes"
    return "no" if result.source and result.source.admission == "approved" else None


def _used(job: JobSummary) -> list[str]:
    times = (usage.queue_seconds(job), usage.run_seconds(job))
    cells = ["" if seconds is None else duration_text(seconds) for seconds in times]
    return [*cells, "" if job.gpus is None else str(job.gpus)]


def _bars(result: Result) -> dict[int, str]:
    """Each shard's time in the last attempt, drawn against the longest."""
    last = (job for job in result.jobs if job.attempt == result.jobs[-1].attempt)
    times = {j.shard: took for j in last if j.shard is not None and (took := usage.run_seconds(j))}
    scale = _BAR / max(times.values(), default=1)
    return {
        shard: f"{'█' * max(round(took * scale), 1)} {duration_text(took)}"
        for shard, took in times.items()
    }


def _admission(source: Source) -> str:
    words = {"branch": f"on {source.branch}", "controller": "in the controller's history"}
    words["worktree"] = f"not that commit but the work tree on top of it, {source.tree}"
    who = f"approved by {source.approver}" if source.approver else "trusted as an own branch"
    words["approved"] = who + (
        f" in pull request {source.pull_request}" * bool(source.pull_request)
    )
    return words.get(source.admission, source.admission)


def table(title: str, head: Sequence[str], rows: Sequence[Iterable[object]], total: int = 0) -> str:
    if not rows:
        return ""
    lines = [f"### {title}", ""]
    body = [_row(row) for row in rows[:_MAX_ROWS]]
    shown = sum(size <= _MAX_TABLE for size in accumulate(len(row.encode()) for row in body))
    lines += [_row(head), "|" + "---|" * len(head), *body[:shown]]
    if (more := max(total, len(rows)) - shown) > 0:
        lines += ["", f"And {more} more."]
    return "\n".join(lines)


def _row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(_text(str(cell)) for cell in cells) + " |"


def _text(text: str, limit: int = _MAX_CELL) -> str:
    """Escapes whatever could start markup, a link or a mention, and no more than that."""
    line = printable(text, limit).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    escaped = re.sub(r"[\\`*\[\]|~$]|^\s*[-+=#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    # GitHub links addresses even when they are escaped, but not across an element.
    return re.sub(r"(?i):(?=//)|(?<=www)\.|@", r"<span>\g<0></span>", escaped)
