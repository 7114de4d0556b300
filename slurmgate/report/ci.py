"""Show a run in GitHub Actions or GitLab CI: log sections, annotations and step outputs."""

import abc
import secrets
import time
from collections.abc import Iterator, Mapping

from slurmgate.controller.verdict import is_detached
from slurmgate.evidence import summary
from slurmgate.model import events, failures
from slurmgate.model.result import Result
from slurmgate.model.text import printable
from slurmgate.report.outlet import Outlet
from slurmgate.report.plain import PlainDisplay
from slurmgate.report.sanitize import MarkerEscaper

_TITLES = {"prepare": "Stage and queue", "log": "Job log"}
MAX_SUMMARY = 1 << 20
_MAX_ANNOTATIONS = 10  # GitHub shows no more for a step
_CUT = b"\n\nThe rest does not fit in a step summary.\n"
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


class CiDisplay(PlainDisplay, abc.ABC):
    """A CI log in collapsible sections. The markers go on the same stream as the text."""

    _section: str | None = None

    @abc.abstractmethod
    def opening(self, name: str, title: str) -> str: ...

    @abc.abstractmethod
    def closing(self, name: str) -> str: ...

    def show(self, event: events.Event) -> None:
        match event.event if isinstance(event, events.InSuite) else event:
            case events.Phase() if isinstance(event, events.InSuite):
                pass  # another suite's log may be under way
            case events.Phase(name="stage" | "queue"):
                self._enter("prepare")
            case events.Output():
                self._enter("log")
        super().show(event)

    def end_log(self) -> None:
        self.flush_log()
        self._enter(None)
        super().end_log()

    def _enter(self, section: str | None) -> None:
        if section != self._section:
            if self._section:
                self.log.put("command", self.closing(self._section) + "\n")
            if section:
                self.log.put("command", self.opening(section, _TITLES[section]) + "\n")
            self._section = section


class GitLab(CiDisplay):
    def opening(self, name: str, title: str) -> str:
        return _marker("start", name if name == "log" else f"{name}[collapsed=true]") + title

    def closing(self, name: str) -> str:
        return _marker("end", name)


def _marker(edge: str, name: str) -> str:
    return f"\x1b[0Ksection_{edge}:{int(time.time())}:slurmgate_{name}\r\x1b[0K"


class GitHub(CiDisplay):
    def __init__(self, log: Outlet, colour: bool, environment: Mapping[str, str]) -> None:
        super().__init__(log, log, colour)
        self._environment = environment

    def opening(self, name: str, title: str) -> str:
        return f"::group::{title}"

    def closing(self, name: str) -> str:
        return "::endgroup::"

    def publish(self, result: Result, in_full: bool) -> None:
        page = summary.render(result, is_detached(result)) if in_full else ""
        for problem in write_step(self._environment, outputs(result), page):
            self.say(f"warning: {problem}")
        for annotation in annotations(result) if in_full else ():
            self.log.put("command", annotation + "\n")


def write_step(
    environment: Mapping[str, str], values: Mapping[str, str], markdown: str = ""
) -> list[str]:
    """Adds to the step's outputs and summary, where it has them. Returns what went wrong."""
    problems = []
    for variable, text in (
        ("GITHUB_OUTPUT", "".join(_output(name, value) for name, value in values.items())),
        ("GITHUB_STEP_SUMMARY", markdown and markdown + "\n"),
    ):
        if text and (path := environment.get(variable)):
            data = text.encode(errors="replace")
            try:
                with open(path, "ab") as file:
                    if variable == "GITHUB_STEP_SUMMARY":
                        data = _fitted(data, MAX_SUMMARY - file.tell())
                    file.write(data)
            except OSError as error:
                problems.append(f"{variable} could not be written: {error.strerror}.")
    return problems


def outputs(result: Result) -> dict[str, str]:
    job = result.jobs[-1] if result.jobs else None
    return {
        "outcome": result.outcome.value,
        **({"still-going": "true"} if result.still_going else {}),
        "job-id": printable(job.id if job else ""),
        "partition": printable((job and job.partition) or ""),
        "image-sha256": printable((result.image and result.image.sha256) or ""),
        "evidence-path": str(result.output or ""),
    }


def annotations(result: Result) -> Iterator[str]:
    for failure in result.failures[:_MAX_ANNOTATIONS]:
        title = failure.name + failures.place(failure)
        line = failure.line if failure.file else None
        file = failure.file and failures.from_root(failure.file, result.workload.get("workdir"))
        yield _error(failure.message or "failed", title=title, file=file, line=line)
    if not result.failures and not result.passed and result.complete:
        yield _error(result.reason, title=f"slurmgate {result.outcome}")


def _error(message: str, **properties: object) -> str:
    named = ",".join(
        f"{name}={printable(str(value), 250).translate(_IN_PROPERTY)}"
        for name, value in properties.items()
        if value
    )
    text = "\n".join(printable(line.expandtabs()) for line in message[:4000].splitlines())
    rest = f"error {named}::{text.translate(_IN_MESSAGE)}"
    return "::" + MarkerEscaper().feed(rest.encode()).decode()


def _output(name: str, value: str) -> str:
    if "\n" not in value and "\r" not in value:
        return f"{name}={value}\n"
    delimiter = secrets.token_hex(16)
    return f"{name}<<{delimiter}\n{value}\n{delimiter}\n"


def _fitted(page: bytes, room: int) -> bytes:
    """Cut a summary to `room` bytes, because GitHub shows nothing of one that is too long."""
    if len(page) <= room:
        return page
    return page[: room - len(_CUT)].rpartition(b"\n")[0] + _CUT if room >= len(_CUT) else b""
