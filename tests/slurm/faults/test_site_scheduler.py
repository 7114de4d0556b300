"""A scheduler that takes a job away, forgets it, or stops answering."""

import os
import signal
import time

import pytest

import slurmgate
from tests.support.labs import eventually, submit
from tests.support.outcomes import Hold
from tests.support.site import Site
from tests.support.site_faults import Starts, admin, attempt_folder, run, running

PREEMPTING = (
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=urgent Nodes=n1 PriorityTier=10",
)


def requeue(site, job):
    admin(site, "scontrol", "update", f"JobId={job}", "Requeue=1")
    admin(site, "scontrol", "requeue", job)


def preempt(site, job):
    submit(site.lab, "true", "--partition=urgent", "--exclusive", "--output=/dev/null")


def fail_node(site, job):
    admin(site, "scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=broken")


@pytest.mark.parametrize("fault", [requeue, preempt, fail_node])
def test_a_job_that_is_taken_away_is_infrastructure(make_lab, tmp_path, fault):
    with make_lab(slurm_conf=PREEMPTING) as lab, Site(lab, tmp_path) as site:
        starts, hold = Starts(site), Hold(site)
        with running(site, f"trap 'exit 0' TERM; {starts.script}; {hold.script}") as future:
            hold.wait()
            fault(site, starts.jobs[0])
            result = future.result()

        assert result.outcome == "infrastructure", result.reason
        assert site.log().startswith("held\n")
        assert len(starts.jobs) == 1
        assert not site.live_jobs(site.key)


def test_a_sweep_of_the_same_account_does_not_hide_the_run(site):
    row = "|~|".join(["9999", "%.0f", str(site.lab.uid), "PENDING", "compute-1", "", "0", "0"])
    sweep = f"seq -f '{row}|~|N/A|~|a-long-sweep|~|/sweep|~|Priority|~|(null)|~|' 50000"
    site.shim("squeue", f'$REAL "$@" || exit; [[ $* != *--me* ]] || {sweep}')
    hold = Hold(site)
    run(site, hold.script, detach=True)
    hold.wait()

    result = slurmgate.finalize(site.cluster(), site.key, cancel_if_active=True)

    assert (result.outcome, result.complete) == ("cancelled", True)
    assert not site.live_jobs()


def test_a_forgotten_job_is_not_confused_with_another_of_its_id(site):
    hold = Hold(site)
    run(site, hold.script, detach=True)
    hold.release()
    eventually(lambda: not site.live_jobs())
    [job] = site.jobs()
    site.shim("squeue", f'$REAL "$@" | grep -v {site.key}; true')
    uid, name, now, folder = site.lab.uid, job["name"], int(time.time()), attempt_folder(site)
    others = [(uid + 1, name, now, folder), (uid, "other", now, folder)]
    others += [(uid, name, now - 86400, folder), (uid, name, now, "/elsewhere")]
    rows = [(job["id"], u, n, t, "NODE_FAIL", "p", "n9", f) for u, n, t, f in others]
    site.shim("sacct", "\n".join(f"echo '{'|~|'.join(map(str, row))}'" for row in rows))

    result = slurmgate.resume(site.cluster(), site.key)

    assert result.passed, result.reason
    assert "unconfirmed" in result.reason


@pytest.mark.extended
def test_a_purged_job_is_judged_by_its_exit_record(make_lab, tmp_path, pytestconfig):
    with make_lab(slurm_conf=["MinJobAge=2"]) as lab, Site(lab, tmp_path) as site:
        hold = Hold(site)
        for code in (0, 3):
            fields = {"run_key": f"exit-{code}", "output": tmp_path / str(code), "detach": True}
            run(site, f"{hold.script}; exit {code}", **fields)
        hold.release()
        eventually(lambda: not site.jobs())
        site.shim("sacct", 'printf "Cluster 3"; exec $REAL "$@"')
        passed, failed = (slurmgate.resume(site.cluster(), f"exit-{code}") for code in (0, 3))

    assert passed.passed, passed.reason
    assert ("unconfirmed" in passed.reason) != pytestconfig.getoption("--lab-accounting")
    assert (failed.outcome, failed.exit_code) == ("failed", 3)


@pytest.mark.extended
@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "restarted"])
def test_a_minute_without_slurmctld_fails_no_run(make_lab, tmp_path, frozen):
    """One run ends during the outage, and another is submitted during it."""
    with make_lab() as lab, Site(lab, tmp_path) as site:
        starts, hold = Starts(site), Hold(site)
        with running(site, f"{starts.script}; {hold.script}") as early:
            hold.wait()
            pid = lab.pid("slurmctld")
            os.kill(pid, signal.SIGSTOP) if frozen else lab.stop("slurmctld")
            hold.release()
            late = site.start(starts.script, key="late", output=tmp_path / "late")
            time.sleep(60)
            os.kill(pid, signal.SIGCONT) if frozen else lab.start("slurmctld")
            result = early.result()

        late.wait(0)
        assert result.passed, result.reason
        assert len(starts.jobs) == 2
        assert not site.live_jobs()
