"""The audit can fail: each promise is broken by hand, and it must say so."""

import os
import random
from pathlib import Path

import pytest
from attrs import evolve

from tests.slurm.chaos import audit
from tests.slurm.chaos.cluster import Cluster
from tests.slurm.chaos.faults import BLOWS, CONDITIONS, OUTAGE, Faults
from tests.slurm.chaos.trial import Trial
from tests.slurm.chaos.workload import PURGEABLE
from tests.support.labs import eventually, submit
from tests.support.witness import Witness


@pytest.fixture
def site(lab, tmp_path):
    with Cluster(lab, tmp_path) as made:
        yield made


def played(site, faults):
    trial = Trial(site, seed=0, number=1, faults=faults)
    trial.play()
    audit.wait_for_quiet(trial)
    assert broken(trial) == set()
    assert trial.struck == {faults.blow, *faults.conditions}
    return trial


def broken(trial):
    return set(audit.violations(trial, trial.site.history()))


@pytest.mark.extended
def test_it_sees_each_broken_promise(site):
    trial = played(site, Faults(conditions=frozenset({"neighbours", "secret", "shards"}), shards=2))
    stem, faults = f"{site.root}.{trial.key}", trial.faults

    trial.faults = evolve(faults, blow=OUTAGE)
    assert broken(trial) == {audit.FALSE_PASS}
    trial.faults = evolve(faults, conditions=faults.conditions | {"failing workload"})
    assert broken(trial) == {audit.LOST}
    trial.faults = faults

    exits = Path(f"{stem}.exits")
    both = exits.read_text()
    exits.write_text(both.split()[0])  # as if TERM had made the other shard exit 0
    assert broken(trial) == {audit.FALSE_PASS}
    exits.write_text(both)

    look = next(site.root.parent.glob(f"{Path(stem).name}.look.*"))
    look.write_text(look.read_text().replace(f"f {PURGEABLE}\n", ""))
    expected = {audit.WRONG_TREE, audit.FALSE_PASS}
    assert broken(trial) == expected

    (trial.folder / "out/job.log").write_text(trial.token)
    site.lab.run("scancel", trial.neighbours[0])
    again = f"echo $SLURM_JOB_ID,0,again,compute-0 >> {stem}.starts; sleep 600"
    submit(site.lab, again, f"--job-name=slurmgate-{trial.key}", "--output=/dev/null")
    eventually(lambda: len(trial.workload.starts) == 3)
    expected |= {audit.LEAK, audit.FOREIGN_CANCEL, audit.DOUBLE_START, audit.ORPHAN}
    assert broken(trial) == expected


def test_it_sees_a_workloads_processes_and_no_later_user_of_their_ids(site):
    workload = Witness(site)
    with open(f"{site.root}.workload.pids", "w") as pids:
        print(os.getpid(), file=pids)
    os.chmod(pids.name, 0o666)

    site.start(workload.script).wait_for("held")

    assert len(workload.processes) == 2
    assert str(os.getpid()) not in workload.processes


def test_a_thousand_runs_draw_every_fault_often():
    drawn = [Faults.draw(random.Random(number)) for number in range(1000)]
    for name in (*BLOWS, *CONDITIONS):
        assert sum(name == faults.blow or name in faults for faults in drawn) >= 25, name
