"""Accounting that is down, a preemption with a grace time, and a slurmctld that is lost."""

import shutil

import pytest

import slurmgate
from tests.support.labs import eventually, submit
from tests.support.outcomes import Hold, evidence
from tests.support.site import Site
from tests.support.site_faults import Starts, attempt_folder, run, running

DATABASE_DOWN = "echo 'sacct: error: Problem talking to the database: Connection refused' >&2"
WITH_GRACE = (
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=compute-1 GraceTime=30",
    "PartitionName=urgent Nodes=n1 PriorityTier=10",
)


def forgotten_job(site):
    """Run a workload that exits 0, and hide its job from squeue. Returns sacct's row for it."""
    run(site, "true", detach=True)
    eventually(lambda: not site.live_jobs())
    [job] = site.jobs()
    site.shim("squeue", f'$REAL "$@" | grep -v {site.key}; true')
    cells = (job["id"], site.lab.uid, job["name"], "$(date +%s)", "{}", "p", "n1")
    return f'echo "{"|~|".join(map(str, cells))}|~|{attempt_folder(site)}"'


def test_a_failed_or_lagging_sacct_is_not_an_empty_one(site):
    row = forgotten_job(site)
    for answer in (f"{DATABASE_DOWN}; exit 1", "kill -9 $$", row.format("RUNNING")):
        site.shim("sacct", answer)
        status = slurmgate.status(site.cluster(), site.key)
        assert (status.state, status.outcome) == ("ended", "unknown"), answer

    site.shim("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    assert slurmgate.status(site.cluster(), site.key).outcome == "passed"


def test_a_short_outage_of_accounting_is_waited_out(site):
    row = forgotten_job(site)
    site.shim(
        "sacct",
        f"""echo >> $STATE
        case $(wc -l < $STATE) in 1) {DATABASE_DOWN}; exit 1;; 2) exit 0;; esac
        {row.format("OUT_OF_MEMORY")}""",
    )
    result = slurmgate.resume(site.cluster(), site.key)

    assert (result.outcome, result.complete) == ("failed", True)
    assert "out of memory" in result.reason


@pytest.mark.extended
def test_a_long_outage_of_accounting_leaves_the_evidence_unsealed(site):
    row = forgotten_job(site)
    site.shim("sacct", f"{DATABASE_DOWN}; exit 1")
    site.resume(expect=8)
    assert "talking to the database" in evidence(site.output, "unknown", sealed=False)["reason"]

    site.shim("sacct", row.format("COMPLETED"))
    site.finalize("--cancel-if-active")
    evidence(site.output, "passed")


@pytest.mark.parametrize(
    "on_term", ["trap 'exit 0' TERM", pytest.param(":", marks=pytest.mark.extended)]
)
def test_a_preemption_with_a_grace_time_is_retried(make_lab, tmp_path, on_term):
    with make_lab(slurm_conf=WITH_GRACE) as lab, Site(lab, tmp_path) as site:
        starts, hold = Starts(site), Hold(site)
        step = ["srun", "bash", "-c", f"{on_term}; {starts.script}; {hold.script}"]
        with running(site, step, retries=1) as future:
            hold.wait()
            submit(lab, "true", "--partition=urgent", "--exclusive", "--output=/dev/null")
            eventually(lambda: future.done() or len(starts.jobs) == 2)
            hold.release()
            result = future.result()

    assert [part.outcome for part in result.earlier_attempts] == ["infrastructure"], result.reason
    assert "preempt" in result.earlier_attempts[0].reason.lower()
    assert result.passed, result.reason


@pytest.mark.extended
def test_a_stopped_slurmctld_ends_the_wait_and_is_named(make_lab, tmp_path):
    with make_lab() as lab, Site(lab, tmp_path) as site:
        starts = Starts(site)
        lab.stop("slurmctld")
        try:
            done = site.run(starts.script, "--queue-timeout=20s", expect=7)
        finally:
            lab.start("slurmctld")

        assert "contact slurm controller" in done.stderr
        evidence(site.output, "infrastructure", sealed=False)
        site.finalize("--cancel-if-active")
        assert not starts.jobs


@pytest.mark.extended
@pytest.mark.parametrize("accounting", [False, True])
def test_a_slurmctld_that_loses_its_state_is_infrastructure(make_lab, tmp_path, accounting):
    with make_lab(accounting=accounting) as lab, Site(lab, tmp_path) as site:
        hold = Hold(site)
        with running(site, hold.script) as future:
            hold.wait()
            lab.stop("slurmctld")
            state = next(lab.directory.rglob("job_state")).parent
            for path in state.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            lab.start("slurmctld")
            result = future.result()

    assert result.outcome == "infrastructure", result.reason
