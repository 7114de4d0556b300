"""At the time limit the workload gets SIGINT first, and the outcome is the limit's all the same."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import blob, until

MAIN = Path(__file__).parents[3] / "slurmgate/backends/kubernetes/main.sh"
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider -c /dev/null --junitxml=r.xml t.py"
HANGS = b"""import os, time
def test_fails():
    raise ValueError(os.environ["S"])
def test_hangs():
    open("../hanging", "w").close(); time.sleep(600)
"""
SAVES = "trap 'echo saved; exit 0' INT; touch ../hanging; while :; do sleep 0.05; done"
# The scheduler's answer: no time is left once the workload hangs.
ONCE_IT_HANGS = {
    "time_limit": 0.1,
    "overtime": ["sh", "-c", "test -e hanging && echo 0 || echo 1"],
}


@pytest.mark.parametrize("shell", ["exec {}", "{}; exit 0", "{} | cat"])
def test_a_hung_pytest_leaves_its_masked_report_and_the_line(attempt, shell):
    made = attempt(
        shell.format(PYTEST),
        tree=[blob("t.py", HANGS)],
        secrets={"S": "hunter2!"},
        junit=["r.xml"],
        variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        **ONCE_IT_HANGS,
    )
    assert (made.finish(), made.record()["cause"]) == (143, "time_limit")
    assert b"t.py:5: KeyboardInterrupt" in made.log()
    assert "ValueError: ***" in (made.work / "r.xml").read_text()
    assert made.mark("note-masked-0") == "yes"


def test_int_works_though_it_was_inherited_as_ignored_and_exit_0_is_no_pass(attempt):
    made = attempt(SAVES, **ONCE_IT_HANGS)
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        job = made.start()
    finally:
        signal.signal(signal.SIGINT, before)
    assert (job.wait(), made.record()["cause"], made.log()) == (143, "time_limit", b"saved\n")


def test_the_supervisors_own_limit_sends_int_and_a_signal_cuts_the_wait_short(attempt):
    script = "trap 'echo int' INT; trap 'echo term; exit' TERM; while :; do sleep 9 & wait; done"
    made = attempt(script, time_limit=3)
    job = made.start()
    until(made.log)
    job.terminate()
    assert (job.wait(), made.record()["cause"], made.log()) == (143, "time_limit", b"int\nterm\n")


@pytest.mark.parametrize("answer", ["echo 60", "echo 0; exit 2", "echo soon"])
def test_the_workload_goes_on_unless_the_scheduler_says_that_no_time_is_left(attempt, answer):
    script = "until test -e ../asked; do sleep 0.05; done; sleep 0.5"
    made = attempt(script, time_limit=0.1, overtime=["sh", "-c", f"touch asked; {answer}"])
    assert (made.finish(), made.record()["cause"]) == (0, "exited")


def test_int_reaches_a_workload_in_another_container(attempt, tmp_path):
    container = ["unshare", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*container, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    made = attempt(SAVES, sibling=str(tmp_path / "exchange"), **ONCE_IT_HANGS)
    # A test run in the background has INT ignored, which no container's first process has.
    made.spawn([*container, "env", "--default-signal=INT", "sh", MAIN, tmp_path / "exchange"])
    assert (made.finish(), made.record()["cause"], made.log()) == (143, "time_limit", b"saved\n")
