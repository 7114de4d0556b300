"""Checks the promises on many schedules: `python -m tests.simulation.campaign COUNT SEED`."""

import sys
import time
from collections import Counter

import hypothesis

from tests.simulation import promises
from tests.simulation.schedules import lane_schedules, schedules
from tests.simulation.simulator import simulator


def explore(play, count, seed, drawn_from=schedules | lane_schedules):
    """How each schedule's last controller ended. Raises with the simplest that breaks a promise."""
    endings = Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        derandomize=False,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(drawn_from)
    def keeps_promises(schedule):
        world = play(schedule)
        promises.check(world)
        endings[_ending(world.processes[-1])] += 1

    keeps_promises()
    return endings


def _ending(process):
    if process.result:
        return str(process.result.outcome)
    return "error" if process.error else "killed" if process.connection.dead else "signalled"


if __name__ == "__main__":
    with simulator() as play:
        endings = explore(play, *map(int, sys.argv[1:]))
    print(f"{endings.total()} schedules, {time.process_time():.0f} CPU-seconds, no promise broken.")
    print(", ".join(f"{count} {ending}" for ending, count in endings.most_common()))
