"""Show events and results as plain lines. Text from elsewhere is made printable here."""

from slurmgate.controller.verdict import is_detached
from slurmgate.evidence.merged import Labeller
from slurmgate.model import events
from slurmgate.model.failures import label
from slurmgate.model.result import Result
from slurmgate.model.text import printable, size_text, wait_text
from slurmgate.model.units import duration_text, hours_text
from slurmgate.report.outlet import Outlet
from slurmgate.report.sanitize import ControlFilter
from slurmgate.report.suite_logs import SuiteLogs

_NAMED_FAILURES = 10


class PlainDisplay:
    """Shows the job's log on one stream, and slurmgate's own messages on another."""

    def __init__(self, log: Outlet, messages: Outlet, colour: bool) -> None:
        self.log, self.messages = log, messages
        self._labeller, self._filter = Labeller(), ControlFilter(colour)
        self._suite_logs = SuiteLogs(colour)

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Output):
            text = event.text
            if event.shard is not None:
                text = self._labeller.feed(event.shard, text.encode()).decode(errors="replace")
            self.log.put("log", self._filter.feed(text))
        elif isinstance(event, events.InSuite):
            self._show_in_suite(event.suite, event.event)
        elif line := sentence(event):
            self.say(line)

    def _show_in_suite(self, suite: str, event: events.Event) -> None:
        if isinstance(event, events.Output):
            self.log.put("log", self._suite_logs.feed(suite, event))
        elif isinstance(event, events.Finished):
            self.log.put("log", self._suite_logs.flush(suite))
            if not is_detached(event.result):
                self.say(printable(f"[{suite}] {event.result.outcome}: {event.result.reason}"))
        elif line := sentence(event):
            self.say(f"[{printable(suite)}] {line}")

    def flush_log(self) -> None:
        self.log.put("log", self._suite_logs.flush())
        self.log.put("log", self._filter.feed(self._labeller.flush().decode(errors="replace")))

    def end_log(self) -> None:
        self.flush_log()
        if self.log.broken:
            self.say("warning: the output was closed, so the rest of the log was not shown.")
        elif self.log.dropped:
            self.say(
                f"warning: the output was read too slowly, so {size_text(self.log.dropped)} "
                "was not shown. job.log has it."
            )

    def conclude(self, result: Result) -> None:
        word = "submitted" if is_detached(result) else result.outcome
        self.say(printable(f"{word}: {result.reason}"))
        for line in details(result):
            self.say(f"  {line}")

    def publish(self, result: Result, in_full: bool) -> None:
        """Hands the result to the CI system, if there is one."""

    def say(self, line: str) -> None:
        self.log.put("line", "")
        self.messages.put("line", f"slurmgate: {line}\n")


def sentence(event: events.Event) -> str | None:
    match event:
        case events.Began():
            text = f"run {event.run_key}, evidence in {event.output}"
        case events.Submitted():
            text = f"submitted job {event.job_id}" + _named(" to ", event.partition)
        case events.Waiting():
            waiting = wait_text(event.partition, event.reason, event.explanation)
            text = f"{waiting}; {duration_text(event.seconds_left)} left"
        case events.Started():
            where = _named(" on ", event.nodes) + _named(" in ", event.partition)
            text = f"job {event.job_id} is running{where}"
        case events.Notice():
            text = f"warning: {event.message}" if event.warning else event.message
        case events.Phase(name="stop"):
            text = "cancelling"
        case _:
            return None
    return printable(text)


def details(result: Result) -> list[str]:
    """The lines under the verdict."""
    width = max((len(each.name) for each in result.suites), default=0)
    lines = [
        f"{each.name:{width}}  {each.word:14}  {each.reason}".rstrip() for each in result.suites
    ]
    for failure in result.failures[:_NAMED_FAILURES]:
        message = failure.message.partition("\n")[0][:200]
        gap = " - " if failure.node_id else ": "  # so that nothing sticks to what is pasted
        lines.append(f"FAILED {label(failure)}{_named(gap, message)}")
    if tests := result.tests:
        lines.append(f"tests: {tests.total} in all, {tests.failed} failed, {tests.skipped} skipped")
    if result.flaky:
        named, more = ", ".join(result.flaky[:_NAMED_FAILURES]), len(result.flaky[_NAMED_FAILURES:])
        lines.append(f"passed only on a rerun: {named}" + f", and {more} more" * bool(more))
    if result.gpu_hours:
        lines.append(f"GPU-hours: {hours_text(result.gpu_hours)}")
    if result.image and result.image.sha256:
        lines.append(f"image: {result.image.sha256}")
    if result.omitted:
        first, more = result.omitted[0], len(result.omitted) - 1
        lines.append(f"left out: {first.path} ({first.reason})" + f", and {more} more" * bool(more))
    if result.cost_usd is not None:
        lines.append(f"cost: ${result.cost_usd:.2f}")
    lines.append(f"evidence: {result.output}" + ("" if result.complete else " (not sealed)"))
    return [printable(line) for line in lines]


def _named(prefix: str, name: str | None) -> str:
    return prefix + name if name else ""
