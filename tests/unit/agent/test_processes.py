"""No process outlives its job, and a node that is short of processes gives no verdict."""

import os
import signal
import time

import pytest

from tests.support.agents import until

# Each process starts the next and exits. They give up once `go` is gone, so a failure leaves none.
# That file lies outside the tree, since a job refuses a tree that differs from its commit.
HOPPERS = {
    "in one group": "tick() { test -e ../go || exit; echo >>f; sleep 0.01; tick & }; tick",
    "deaf and with no pause": """trap '' TERM
        tick() { test -e ../go || exit; echo >>f; tick & }; tick""",
    "in ever new sessions": """echo 'test -e ../go || exit; echo >>f; setsid sh tick &' >tick
        trap '' TERM; env -i PATH="$PATH" sh tick""",
}

# Runs agent.py as it is, but the starts that are named fail as they do at the process limit.
SHORT_OF_PROCESSES = """
import errno, runpy, subprocess, sys, time
program, failures = sys.argv[1], [int(sys.argv[2])]
class Popen(subprocess.Popen):
    def __init__(self, argv, **options):
        if argv[0] == program and failures[0]:
            failures[0] -= 1
            raise OSError(errno.EAGAIN, "Resource temporarily unavailable")
        super().__init__(argv, **options)
subprocess.Popen = Popen
if failures[0] < 0:
    clock = time.monotonic
    time.monotonic = lambda: 1000 * clock()
    import select
    wait = select.select
    select.select = lambda read, write, error, seconds: wait(read, write, error, seconds / 1000)
sys.argv = sys.argv[3:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def hopping(attempt):
    made = []

    def make(script):
        made.append(attempt(script))
        (made[-1].folder / "go").touch()
        return made[-1]

    yield make
    for each in made:
        (each.folder / "go").unlink()


def has_stopped(made):
    before = (made.work / "f").stat().st_size
    time.sleep(0.3)
    return (made.work / "f").stat().st_size == before


@pytest.mark.parametrize("kind", HOPPERS)
def test_a_process_that_keeps_changing_its_id_ends_with_the_workload(hopping, kind):
    made = hopping(HOPPERS[kind])
    assert made.finish() == 0
    assert has_stopped(made)


@pytest.mark.parametrize("lost", [["supervisor"], ["keeper", "supervisor"]], ids=" and ".join)
def test_it_ends_with_a_job_that_was_killed(hopping, server, lost):
    made = hopping(HOPPERS["in one group"] + "; echo $PPID; exec sleep 600")
    assert server("spawn_job", made.folder, made.nonce, "7", {})
    supervisor = int(until(made.log))
    with open(f"/proc/{supervisor}/stat") as status:
        pids = {
            "supervisor": supervisor,
            "keeper": int(status.read().rpartition(")")[2].split()[1]),
        }
    for name in lost:
        os.kill(pids[name], signal.SIGKILL)

    until(lambda: not server("probe_job", made.folder, made.nonce)["alive"])

    assert has_stopped(made)


def finish_short_of_processes(made, program, failures, confirm="true"):
    python = made.server.hello["python"]
    job = [made.folder / "agent.py", made.folder, made.nonce, "7", "0", "0", confirm]
    return made.spawn([python, "-c", SHORT_OF_PROCESSES, program, str(failures), *job]).wait()


@pytest.mark.parametrize("program", ["sh", "true"], ids=["workload", "confirm"])
def test_a_failed_fork_is_tried_again(attempt, program):
    made = attempt("echo ran", shards=2)
    assert finish_short_of_processes(made, program, 4) == 0
    assert made.record().items() >= {"cause": "exited", "code": 0, "confirmed": True}.items()
    assert made.log() == b"ran\n"


@pytest.mark.parametrize("program", ["sh", "true"], ids=["workload", "confirm"])
def test_a_lasting_shortage_is_the_nodes_fault(attempt, program):
    made = attempt("true")
    finish_short_of_processes(made, program, -1)
    assert made.record()["cause"] == "node_error"
    assert "no process could be started" in made.record()["detail"]
