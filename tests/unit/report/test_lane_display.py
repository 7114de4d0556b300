"""How the suites of a lane share one log and one terminal."""

from slurmgate.model.events import Finished, InSuite, Output, Phase, Started
from slurmgate.model.result import Outcome, Result
from slurmgate.report.suite_logs import SuiteLogs
from slurmgate.report.terminal import StatusLine


def test_no_suite_writes_into_the_line_of_another_or_erases_its_label():
    logs = SuiteLogs(colour=True)
    pieces = [("a", "one "), ("b", "\x1b[31mred\n10%\r99%\r\n"), ("a", "line\nrest")]
    shown = "".join(logs.feed(suite, Output(text)) for suite, text in pieces) + logs.flush()
    assert shown == "[b] \x1b[31mred\x1b[0m\n[b] 99%\n[a] one line\n[a] rest\n"


def test_each_active_suite_has_a_live_line():
    status = StatusLine(2, colour=False)
    status.note(Phase("run"))
    for suite, event in [("lint", Phase("queue")), ("h100", Phase("run"))]:
        status.note(InSuite(suite, event))
    status.note(InSuite("h100", Started("7", "gpu", "n1")))
    assert [line.plain.split()[:3:2] for line in status.lines(0)] == [
        ["lint", "Queued"],
        ["h100", "Running"],
    ]

    result = Result(run_key="k.lint", outcome=Outcome.PASSED, reason="", backend="slurm")
    status.note(InSuite("lint", Finished(result)))
    (line,) = status.lines(0)
    assert line.plain.endswith("job 7 on n1")
