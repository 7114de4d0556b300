"""Once, Own, Gone and Honest, on the real lifecycle and Slurm back end."""

import pytest

from slurmgate.model.result import Outcome
from tests.simulation import promises
from tests.simulation.campaign import explore
from tests.simulation.schedules import NEIGHBOURS, Command, Fate, Fault, Schedule, schedules


def outcomes(play, **schedule):
    world = play(Schedule(**schedule))
    promises.check(world)
    return [process.result and process.result.outcome for process in world.processes]


@pytest.mark.thorough
def test_the_promises_hold_on_random_schedules(play):
    endings = explore(play, count=250, seed=0, drawn_from=schedules)
    assert {"passed", "failed", "cancelled", "infrastructure", "killed"} <= set(endings)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("fallback", [None, "partition", "account"])
def test_a_run_without_faults_passes(play, shards, fallback):
    schedule = {"shards": shards, "fallback": fallback, "fates": (Fate(queued=20),)}
    assert outcomes(play, **schedule, neighbours=NEIGHBOURS) == [Outcome.PASSED]


def test_a_late_job_does_not_start_the_workload_again(play):
    fates = (Fate(answer="late", late=8, queued=0), Fate(queued=0))
    assert outcomes(play, fates=fates, shards=2) == [Outcome.PASSED]


def test_a_cancel_spares_every_neighbour(play):
    faults = (Fault("racing_cancel", "second", 5),)
    assert outcomes(play, faults=faults, neighbours=NEIGHBOURS)[0] is Outcome.CANCELLED


@pytest.mark.parametrize("state", ["CANCELLED", "FAILED", "NODE_FAIL", "TIMEOUT"])
def test_exit_0_does_not_pass_when_the_scheduler_disagrees(play, state):
    assert outcomes(play, fates=(Fate(last_word=state),)) != [Outcome.PASSED]


@pytest.mark.parametrize("kind", ["freeze", "failing_queries", "lost_request", "lost_reply"])
def test_a_passing_fault_at_any_call_fails_no_run(play, kind):
    for call in range(1, 30, 2):
        faults = (Fault(kind, "call", call, lasts=60),)
        assert outcomes(play, faults=faults, fates=(Fate(runs=5),)) == [Outcome.PASSED], call


def test_a_run_killed_at_any_call_passes_when_repeated(play):
    for call in range(1, 30):
        schedule = {"faults": (Fault("kill", "call", call),), "then": (Command("run"),)}
        assert Outcome.PASSED in outcomes(play, **schedule, fates=(Fate(runs=5),)), call


def test_a_stopped_run_is_not_retried(play):
    faults = (Fault("node_failure", "second", 5), Fault("racing_cancel", "second", 6))
    assert (
        outcomes(play, retries=2, faults=faults, then=(Command("run", elsewhere=True),))
        == [Outcome.INFRASTRUCTURE] * 3
    )
