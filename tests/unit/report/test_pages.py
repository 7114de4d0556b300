from attrs import evolve

from slurmgate.controller import verdict
from slurmgate.evidence import summary
from slurmgate.model import events
from slurmgate.model.result import Failure, JobSummary, Omission, Outcome, Part, Result
from slurmgate.report import ci
from slurmgate.report.outlet import Outlet
from slurmgate.report.plain import details
from slurmgate.report.terminal import StatusLine, Terminal

RESULT = Result(run_key="k", outcome=Outcome.FAILED, reason="It failed.", backend="slurm")


def test_an_annotation_is_one_escaped_line():
    failure = Failure("a::b,c", "5%\n::add-mask::x ##[error]", "t.py,line=9", 3)
    assert list(ci.annotations(evolve(RESULT, failures=(failure,)))) == [
        r"::error title=a%3A%3Ab%2Cc,file=t.py%2Cline=9,line=3::5%25%0A::add-mask::x ##\[error]"
    ]


def test_the_worst_summary_fits():
    text = "@" * 3000
    parts = (Part(1, Outcome.FAILED, text),) * 60
    result = evolve(
        RESULT,
        failures=(Failure(text, text),) * 60,
        shards=parts,
        earlier_attempts=parts,
        jobs=(JobSummary(text, text, text, text),) * 60,
        omitted=(Omission(text, text),) * 60,
    )
    assert len(summary.render(result).encode()) < ci.MAX_SUMMARY


def test_a_step_keeps_within_its_limit_and_reports_a_bad_path(tmp_path):
    page = tmp_path / "summary"
    page.write_text("earlier\n")
    files = {"GITHUB_STEP_SUMMARY": str(page), "GITHUB_OUTPUT": str(tmp_path)}
    problems = ci.write_step(files, {"a": "b"}, "é\n" * (1 << 20))
    assert problems == ["GITHUB_OUTPUT could not be written: Is a directory."]
    assert page.stat().st_size <= ci.MAX_SUMMARY
    assert page.read_text().startswith("earlier\né\n")


def test_the_status_line_follows_the_run_and_is_absent_while_connecting():
    status = StatusLine(2, colour=False)
    status.note(events.Phase("connect"))
    assert status.draw() + status.erase(mid_line=False) == b""
    status.note(events.Phase("stage"))
    status.note(events.Progress(1024, 4096))
    assert "1 KiB of 4 KiB" in status.lines(0)[0].plain
    status.note(events.Phase("queue"))
    status.note(events.Waiting("gpu", "Resources", "all nodes are busy", 60))
    assert status.lines(0)[0].plain.endswith("left  gpu: all nodes are busy")


def test_a_terminal_calls_only_a_detached_run_submitted(capfd):
    outlet = Outlet(2)
    for judged in (verdict.DETACHED, verdict.NOT_ENDED):
        result = evolve(RESULT, outcome=judged.outcome, still_going=judged.still_going)
        Terminal(outlet, outlet, False, StatusLine(2, colour=False)).conclude(result)
    outlet.close(None)
    marked = [line.split()[1] for line in capfd.readouterr().err.splitlines() if "(0" in line]
    assert marked == ["submitted", "unknown"]


def test_a_node_id_stays_one_line_of_text():
    result = evolve(RESULT, failures=(Failure("n", "m", node_id="t.py::t[\x1b[2J\n<b>]"),))
    assert details(result)[0].startswith("FAILED 't.py::t[")
    assert details(result)[0].isprintable()
    assert "&lt;b&gt;" in summary.render(result)
