"""Labels the log lines of a lane's suites, which arrive mixed and in pieces."""

from slurmgate.model.events import Output
from slurmgate.model.text import printable
from slurmgate.report.sanitize import ControlFilter

_LONGEST_LINE = 16 << 10


class SuiteLogs:
    """Holds each line back until it is complete, so that no suite writes into another's."""

    def __init__(self, colour: bool) -> None:
        self._colour = colour
        self._unfinished: dict[tuple[str, int | None], str] = {}

    def feed(self, suite: str, event: Output) -> str:
        source = (suite, event.shard)
        *lines, rest = (self._unfinished.pop(source, "") + event.text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[source] = rest
        return "".join(self._labelled(*source, line) for line in lines)

    def flush(self, suite: str | None = None) -> str:
        """End the unfinished lines of one suite, or of all."""
        sources = [source for source in self._unfinished if suite in (None, source[0])]
        return "".join(self._labelled(*source, self._unfinished.pop(source)) for source in sources)

    def _labelled(self, suite: str, shard: int | None, line: str) -> str:
        label = printable(suite) + ("" if shard is None else f" shard {shard}")
        # Of a progress bar only the last state is shown, since a return would erase the label.
        text = ControlFilter(self._colour).feed(line.rstrip("\r").rpartition("\r")[2])
        reset = "\x1b[0m" if "\x1b" in text else ""  # or its colour would go on in other suites
        return f"[{label}] {text}{reset}\n"
