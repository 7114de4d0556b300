"""A terminal: one live line under the log, and a short verdict. Only this module imports rich."""

import io
import os
import re
import time

from rich.console import Console
from rich.text import Text

from slurmgate.controller.verdict import is_detached
from slurmgate.model import events
from slurmgate.model.result import Outcome, Result
from slurmgate.model.text import printable, size_text
from slurmgate.model.units import duration_text
from slurmgate.report.outlet import Outlet
from slurmgate.report.plain import PlainDisplay, details

# Connecting has no status line, because ssh may be prompting for a second factor.
_PHASES = {
    "stage": "Staging",
    "queue": "Queued",
    "run": "Running",
    "stop": "Cancelling",
    "collect": "Collecting",
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BAR = 20
_WARNING = re.compile(r"(\[\S+\] )?warning:")


class _Progress:
    """What a live line says of one run."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        # The phase, its latest event and that event's time, in one tuple because another thread
        # reads it.
        self._state: tuple[str, events.Event | None, float] = ("", None, 0)

    def note(self, event: events.Event) -> None:
        phase, news, since = self._state
        match event:
            case events.Phase():
                kept = news if event.name == "run" and isinstance(news, events.Started) else None
                self._state = (event.name, kept, since)
            case events.Progress() | events.Waiting() | events.Started():
                self._state = (phase, event, time.monotonic())

    def text(self, now: float) -> Text | None:
        phase, news, since = self._state
        if phase not in _PHASES:
            return None
        line = Text.assemble(
            (f"{_SPINNER[int(now * 10) % len(_SPINNER)]} {_PHASES[phase]}", "bold cyan"),
            (f"  {duration_text(int(now - self._began))}  ", "dim"),
        )
        match news:
            case events.Progress(done, total) if total > 0:
                full = min(_BAR * done // total, _BAR)
                line.append("━" * full, "cyan").append("─" * (_BAR - full), "dim")
                line.append(f"  {size_text(done)} of {size_text(total)}")
            case events.Waiting():
                left = duration_text(int(news.seconds_left - (now - since)))
                line.append(f"{left} left  ", "yellow")
                where = f"{news.partition}: " if news.partition else ""
                line.append(printable(where + (news.explanation or news.reason)))
            case events.Started():
                line.append(printable(f"job {news.job_id} on {news.nodes or 'the cluster'}"))
        return line


class StatusLine:
    """The live line, or one for each active suite of a lane.

    They are drawn below the cursor, which stays where the log left it.
    """

    def __init__(self, descriptor: int, colour: bool) -> None:
        self._descriptor, self._colour = descriptor, colour
        self._run, self._drawn = _Progress(), False
        self._suites: dict[str, _Progress] | None = None  # replaced, as another thread reads it

    def note(self, event: events.Event) -> None:
        if not isinstance(event, events.InSuite):
            self._run.note(event)
            return
        suites = dict(self._suites or {})
        suites.setdefault(event.suite, _Progress()).note(event.event)
        if isinstance(event.event, events.Finished):
            del suites[event.suite]
        self._suites = suites

    def lines(self, now: float) -> list[Text]:
        if (suites := self._suites) is None:
            return [line] if (line := self._run.text(now)) else []
        width = max(map(len, suites), default=0)
        texts = ((printable(f"{name:{width}} "), each.text(now)) for name, each in suites.items())
        return [Text.assemble((name, "bold"), text) for name, text in texts if text]

    def draw(self) -> bytes:
        if not (lines := self.lines(time.monotonic())):
            return b""
        self._drawn = True
        size = os.get_terminal_size(self._descriptor)
        if len(lines) > (most := max((size.lines or 24) // 2, 2)):
            lines[most - 1 :] = [Text(f"and {len(lines) - most + 1} more", "dim")]
        rows = ""
        for line in lines:
            line.truncate((size.columns or 80) - 1, overflow="ellipsis")
            rows += f"\r\n\x1b[0m{styled(line, self._colour)}\x1b[K"
        # Scroll if there are no rows below, save the cursor, write in those rows, and go back.
        room = "\x1bD" * len(lines) + "\x1bM" * len(lines)
        return f"{room}\x1b7{rows}\x1b8".encode()

    def erase(self, mid_line: bool) -> bytes:
        drawn, self._drawn = self._drawn, False
        if not drawn:
            return b""
        return b"\x1b7\r\x1b[B\x1b[J\x1b8" if mid_line else b"\x1b[J"


class Terminal(PlainDisplay):
    def __init__(self, log: Outlet, messages: Outlet, colour: bool, status: StatusLine) -> None:
        super().__init__(log, messages, colour)
        self._colour, self._status = colour, status

    def show(self, event: events.Event) -> None:
        self._status.note(event)
        if not isinstance(getattr(event, "event", event), events.Waiting):
            super().show(event)

    def say(self, line: str) -> None:
        self._print(Text(f"slurmgate: {line}", "yellow" if _WARNING.match(line) else "dim"))

    def conclude(self, result: Result) -> None:
        marks = {Outcome.PASSED: ("✓", "green"), Outcome.FAILED: ("✗", "red")}
        mark, colour = marks.get(result.outcome, ("!", "yellow"))
        spent = duration_text(sum(result.seconds.values()))
        verdict = (f"{mark} {result.outcome.replace('_', ' ')}", f"bold {colour}")
        if is_detached(result):
            verdict = ("→ submitted", "bold cyan")
        self._print(Text.assemble("\n", verdict, (f" ({spent}) ", "dim"), printable(result.reason)))
        for line in details(result):
            label, _, rest = line.partition(" ")
            self._print(Text.assemble((f"  {label} ", "red" if label == "FAILED" else "dim"), rest))

    def _print(self, line: Text) -> None:
        reset = "\x1b[0m" if self._colour else ""  # the job may have left a colour on
        self.messages.put("line", f"{reset}{styled(line, self._colour)}\n")


def styled(text: Text, colour: bool) -> str:
    page = io.StringIO()
    console = Console(file=page, force_terminal=True, color_system="standard" if colour else None)
    console.print(text, end="", soft_wrap=True)
    return page.getvalue()
