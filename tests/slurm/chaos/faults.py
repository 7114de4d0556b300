"""Which faults a run gets. Pure: the seed fixes them, though not how they interleave."""

import random

from attrs import frozen

from tests.slurm.chaos.cluster import MOST_SHARDS
from tests.support.forked import STEPS, Pause

# A run gets one blow. These end it, so no verdict is owed.
ENDING = ("kill, finalize", "kill, lease", "SIGINT", "SIGTERM", "scancel", "racing finalize")
# These spoil an attempt, so a verdict is owed only if the run may be retried.
SPOILING = ("requeue", "preemption", "preemption with grace", "purged file")
OUTAGE = "accounting outage"
BLOWS = (
    *(*ENDING, *SPOILING, OUTAGE),
    *("kill, run again", "kill, resume", "killed agent", "reset", "stall", "other request", "none"),
)
SBATCH_FAULTS = ("lost sbatch reply", "late job", "failed sbatch")
# It gets any of these as well, each with its odds.
CONDITIONS = {
    "lost sbatch reply": 0.15,
    "late job": 0.05,
    "failed sbatch": 0.05,
    "failed queries": 0.2,
    "twin": 0.15,
    "failing workload": 0.3,
    "neighbours": 0.15,
    "shards": 0.25,
    "retries": 0.6,
    "fallback": 0.2,
    "secret": 0.3,
    "detach": 0.15,
    "srun step": 0.1,
    "gc": 0.15,
    "plain finalize": 0.2,
    "lane": 0.3,  # the workload is the suite `main`, which needs `build`, beside `other`
    "failing need": 0.15,  # only in a lane
}


@frozen
class Faults:
    blow: str = "none"
    conditions: frozenset[str] = frozenset()
    pause: Pause | None = None  # where the controller is for the blow; else the workload runs
    shards: int = 1
    how: str = "here"  # see workload.sh
    preferred: str | None = None  # a partition to fall back from

    @classmethod
    def draw(cls, dice: random.Random):
        blow = dice.choice(BLOWS)
        conditions = {name for name, odds in CONDITIONS.items() if dice.random() < odds}
        step = dice.choice([dice.choice(STEPS), dice.randint(1, 25), None])
        pause = Pause(dice.choice(["before", "after"]), step) if step else None
        preferred = dice.choice(["stuck", "refusing"])
        if "lane" not in conditions:
            conditions.discard("failing need")
        elif pause and isinstance(step, int):
            pause = pause._replace(step=dice.randint(1, 90))
        elif pause:  # any of its suites may be the one that gets there
            pause = pause._replace(skip=dice.randint(0, 2))
        if blow in (*SPOILING, OUTAGE):
            pause = None  # these need a job
        if blow == "preemption with grace" and dice.random() < 0.8:
            conditions.add("srun step")  # only steps are warned
        if blow == "purged file":
            conditions.discard("late job")  # nobody would lift its hold
        if blow.startswith("preemption"):
            conditions.discard("fallback")  # the other partitions have no seats
        if blow == "kill, lease":
            conditions.discard("detach")  # it has no lease
            preferred = "refusing"  # a job that is never started may wait for Slurm's deadline
        return cls(
            blow,
            frozenset(conditions),
            pause,
            dice.randint(2, MOST_SHARDS) if "shards" in conditions else 1,
            dice.choice(["step", "step", "frail-step"]) if "srun step" in conditions else "here",
            preferred if "fallback" in conditions else None,
        )

    def __contains__(self, condition):
        return condition in self.conditions

    def __str__(self):
        return ", ".join([f"{self.blow} ({self.pause or 'running'})", *sorted(self.conditions)])

    @property
    def is_retried(self):
        may_retry = "retries" in self and ("detach" not in self or "lane" in self)
        return self.blow in SPOILING and may_retry

    @property
    def owes_verdict(self):
        return self.is_retried or self.blow not in (*ENDING, *SPOILING, OUTAGE)
