"""Plain lines: the job's log on one stream, and slurmgate's own words on another."""

from slurmgate.evidence.labels import Labeller
from slurmgate.model import events
from slurmgate.model.result import Result
from slurmgate.model.text import printable, size_text
from slurmgate.report import wording
from slurmgate.report.outlet import Outlet
from slurmgate.report.sanitize import Tamer


class Plain:
    def __init__(self, log: Outlet, words: Outlet, colour: bool) -> None:
        self.log, self.words = log, words
        self._labeller, self._tamer = Labeller(), Tamer(colour)

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Output):
            text = event.text
            if event.shard is not None:
                text = self._labeller.feed(event.shard, text.encode()).decode(errors="replace")
            self.log.put("log", self._tamer.feed(text))
        elif line := wording.sentence(event):
            self.say(line)

    def flush_log(self) -> None:
        self.log.put("log", self._tamer.feed(self._labeller.flush().decode(errors="replace")))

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
        self.say(printable(f"{result.outcome}: {result.reason}"))
        for line in wording.details(result):
            self.say(f"  {line}")

    def publish(self, result: Result, in_full: bool) -> None:
        """Hands the result to the CI system, if there is one."""

    def say(self, line: str) -> None:
        self.log.put("line", "")
        self.words.put("line", f"slurmgate: {line}\n")
