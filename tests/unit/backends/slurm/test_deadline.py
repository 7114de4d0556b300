"""The deadline that sbatch is given is the one in the manual."""

from pathlib import Path

from slurmgate.backends.slurm import sbatch
from slurmgate.model.plan import Placement
from tests.support.plans import plan


def test_the_manual_gives_the_deadline_of_an_array_that_never_starts():
    asked = {"folder": "/r", "comment": "c", "queue_seconds": 1800}
    argv = sbatch.command(plan(shards=1000, time_limit=3600.0), Placement(), **asked)
    [minutes] = [int(w[15:-7]) for w in argv if w.startswith("--deadline=now+")]

    manual = Path(__file__).parents[4].joinpath("docs/commands.md").read_text()
    assert f"{round((minutes - 60) / 1440)} days for 1,000 shards of an hour" in manual
