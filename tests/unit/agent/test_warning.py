"""The warning that --signal asks for reaches the workload, and is never taken for a cancel."""

import signal

import pytest

from tests.support.agents import until

SAVES = "trap 'echo saved; exit 0' {}; echo up; while :; do sleep 0.05; done"
WAITS = "echo up; until test -e ../go; do sleep 0.05; done"


def warned(made, **options):
    job = made.start(**options)
    until(made.log)
    job.send_signal(signal.SIGURG)
    return job


@pytest.mark.parametrize("name", ["TERM", "INT", "XCPU", "40"])
def test_a_workload_that_saves_its_state_and_exits_0_has_run_out_of_time(attempt, name):
    made = attempt(SAVES.format(name), warning=name)
    assert warned(made).wait() == 143
    assert made.log() == b"up\nsaved\n"
    assert made.record()["cause"] == "time_limit"
    assert f"signal {name}, as --signal asks, and then exited 0" in made.record()["detail"]


@pytest.mark.parametrize("name", ["USR1", "USR2", "10", "12"])
def test_after_a_user_defined_signal_the_exit_status_stands(attempt, name):
    made = attempt(SAVES.format(name), warning=name)
    assert warned(made).wait() == 0
    assert (made.log(), made.record()["cause"]) == (b"up\nsaved\n", "exited")


def test_a_cancel_is_still_a_cancel_when_the_warning_is_term(attempt):
    made = attempt(SAVES.format("TERM"), warning="TERM")
    job = made.start()
    until(made.log)
    job.send_signal(signal.SIGTERM)
    assert (job.wait(), made.record()["cause"]) == (143, "signal")


def test_a_warning_of_preemption_is_no_time_limit(attempt):
    made = attempt(SAVES.format("TERM"), warning="TERM")
    assert (warned(made, confirm=["false"]).wait(), made.record()["cause"]) == (143, "signal")


def test_a_warning_after_the_workloads_end_changes_nothing(attempt):
    made = attempt("true", warning="TERM")
    assert made.finish(confirm=["sh", "-c", "kill -URG $PPID; sleep 0.3"]) == 0
    assert made.record().items() >= {"cause": "exited", "code": 0, "confirmed": True}.items()


@pytest.mark.parametrize(("answer", "cause"), [(0, "time_limit"), (1, "exited"), (2, "time_limit")])
def test_a_warning_for_job_steps_counts_unless_there_were_none(attempt, answer, cause):
    made = attempt(WAITS, warning="TERM", warning_relay=["sh", "-c", f"touch go; exit {answer}"])
    warned(made).wait()
    assert made.record()["cause"] == cause
