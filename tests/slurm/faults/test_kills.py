"""The controller is killed at each step of the protocol, and something takes over or nothing."""

import itertools

import pytest

from tests.support.forked import STEPS, Pause
from tests.support.labs import eventually
from tests.support.outcomes import evidence
from tests.support.witness import Witness


def run_again(site, workload):
    site.run(workload.release().script)
    assert_passed_once(site, workload)


def resume(site, workload):
    workload.release()
    if list(site.root.glob("runs/*/attempt-1")):
        site.resume()
        assert_passed_once(site, workload)
    else:  # only the request itself can stage the tree
        assert site.resume(expect=None).code in (2, 7)
        assert not site.jobs()
        run_again(site, workload)


def finalize(site, workload):
    site.finalize("--cancel-if-active")
    assert not site.live_jobs()
    eventually(lambda: not workload.processes)
    finished, starts = bool(workload.exits), workload.starts
    evidence(site.output, "passed" if finished else "cancelled")
    site.run(workload.script, output=site.folder / "late", expect=0 if finished else 6)
    assert workload.starts == starts


def assert_passed_once(site, workload):
    evidence(site.output, "passed")
    assert len(workload.starts) == 1
    assert site.log() == "held\nreleased\n"
    assert not site.live_jobs()
    eventually(lambda: not workload.processes)


QUICK = {
    ("after", "create_run", resume),
    ("after", "publish_attempt", resume),
    ("after", "publish_attempt", finalize),
    ("after", "sbatch", run_again),
    ("after", "sbatch", finalize),
    ("before", "store", run_again),
    ("after", "prune", finalize),
}
MATRIX = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.extended)
    for case in itertools.product(("before", "after"), STEPS, (run_again, resume, finalize))
]


@pytest.mark.parametrize(("when", "step", "take_over"), MATRIX)
def test_killed_at_a_step(site, when, step, take_over):
    workload = Witness(site)
    if STEPS.index(step) >= STEPS.index("store"):
        workload.release()
    site.start(workload.script, pause=Pause(when, step)).wait_for_pause().kill()
    take_over(site, workload)


def test_with_no_finalize_the_lease_ends_the_job_and_all_its_processes(site):
    workload = Witness(site)
    run = site.start(workload.script, "--lease", "6s").wait_for("held")
    assert len(workload.processes) == 2
    run.kill()

    eventually(lambda: not site.live_jobs() and not workload.processes)
    assert not workload.exits
    site.resume(expect=6)
    assert "lease" in evidence(site.output, "cancelled")["reason"]
