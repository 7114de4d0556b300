"""The promises for a lane: each suite keeps them as a run, and starts only after its needs."""

import pytest

from tests.simulation import promises
from tests.simulation.campaign import explore
from tests.simulation.schedules import NEIGHBOURS, Command, Fate, Fault, Schedule, lane_schedules

QUICK = Fate(runs=2)


def played(play, lane="chain", fates=(QUICK,), **schedule):
    world = play(Schedule(lane=lane, fates=fates, **schedule))
    promises.check(world)
    return world


def words(world):
    return [
        " ".join(s.word for s in p.result.suites) if p.result else None for p in world.processes
    ]


@pytest.mark.extended
def test_the_promises_hold_on_random_lanes(play):
    endings = explore(play, count=100, seed=0, drawn_from=lane_schedules)
    assert {"passed", "cancelled"} <= set(endings)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_lane_without_faults_passes(play, shards):
    world = played(play, "diamond", shards=shards, neighbours=NEIGHBOURS)
    assert words(world) == ["passed passed passed passed"]


def test_a_failure_is_the_lanes_outcome_and_skips_all_that_needs_it(play):
    world = played(play, fates=(QUICK, Fate(runs=2, codes=(3,))))
    assert (words(world), world.processes[0].result.outcome) == (
        ["passed failed skipped"],
        "failed",
    )


def test_each_look_carries_a_detached_lane_one_step_on_retries_included(play):
    fates = (QUICK, Fate(runs=2, last_word="NODE_FAIL"), QUICK)
    looks = (Command("poll", after=30, elsewhere=True),) * 4
    assert words(played(play, fates=fates, detach=True, retries=1, then=looks)) == [
        "queued waiting waiting",
        "passed queued waiting",
        "passed queued waiting",
        "passed passed queued",
        "passed passed passed",
    ]


def retried_after_a_rejection(play):
    fates, then = (Fate(answer="rejected"), QUICK), (Command("resume", elsewhere=True),)
    return played(play, fates=fates, detach=True, retries=1, then=then)


def test_a_needs_retry_gives_the_skipped_suites_their_turn(play):
    assert words(retried_after_a_rejection(play)) == [
        "infrastructure skipped skipped",
        "passed passed passed",
    ]


@pytest.mark.parametrize("how", ["no retry", "cancel"])
def test_a_skipped_suite_that_runs_without_a_retry_or_after_a_cancel_breaks_gone(play, how):
    world = retried_after_a_rejection(play)
    if how == "cancel":
        world.processes[0].verb = "cancel"
    else:
        world.workloads = [w for w in world.workloads if w.attempt == 1]
        world.processes = world.processes[:1]
    with pytest.raises(AssertionError, match=r"Gone: job \d+ worked on"):
        promises.gone(promises.world_of_suite(world, "b"))


@pytest.mark.parametrize("verb", ["run", "resume"])
def test_a_lane_killed_at_any_call_passes_when_taken_up(play, verb):
    for call in range(8, 90, 21):
        then = (Command(verb, elsewhere=call % 2 == 0),)
        world = played(play, faults=(Fault("kill", "call", call),), then=then)
        assert words(world)[-1] == "passed passed passed", call


@pytest.mark.parametrize("kind", ["signal", "racing_cancel"])
def test_a_lane_cancelled_at_any_call_starts_nothing_afterwards(play, kind):
    for call in range(8, 60, 17):
        world = played(play, faults=(Fault(kind, "call", call),), then=(Command("run"),))
        assert world.processes[-1].result.outcome == "cancelled", call


def test_a_late_job_that_was_cancelled_on_a_sound_node_does_not_pass(play):
    fates = (Fate(answer="late", late=5.1, queued=1, runs=10, last_word="CANCELLED"),)
    world = played(play, "pair", fates=fates, faults=(Fault("outage", "call", 43, 12),))
    assert "sinfo" in [program for _, _, program in world.scheduler.commands]
    assert world.processes[0].result.outcome == "cancelled"
