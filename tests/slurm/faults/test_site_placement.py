"""Jobs that Slurm rejects, holds back or will not move, and jobs that only look like ours."""

import contextlib

import pytest

from tests.support.labs import eventually, submit
from tests.support.site_faults import BOTH, Starts, admin, run, running, wait_for_event


@contextlib.contextmanager
def changed(site, what, change, back):
    admin(site, "scontrol", "update", what, *change.split())
    try:
        yield
    finally:
        admin(site, "scontrol", "update", what, back)


def test_a_job_that_can_never_start_falls_back_at_once_or_says_why(site, tmp_path):
    patient = {"time_limit": "10m", "fallback_after": "1h", "queue_timeout": "2h"}
    with changed(site, "PartitionName=compute-1", "MaxTime=1", "MaxTime=INFINITE"):
        moved = run(site, "true", **BOTH, **patient)
        stuck = run(site, "true", run_key="stuck", output=tmp_path / "stuck", **patient)

    assert moved.passed, moved.reason
    assert moved.jobs[-1].partition == "compute-0"
    assert stuck.outcome == "infrastructure"
    assert "--time-limit" in stuck.reason
    assert not site.live_jobs()


def test_a_passing_reason_is_waited_out(site):
    with contextlib.ExitStack() as stack:
        with changed(site, "NodeName=n1", "State=DRAIN Reason=repair", "State=UNDRAIN"):
            future = stack.enter_context(running(site, "true"))
            wait_for_event(site, "down, drained or reserved")
        result = future.result()

    assert result.passed, result.reason
    assert len(site.jobs()) == 1


def test_where_widening_is_refused_a_second_job_takes_the_claim(site):
    site.shim("scontrol", "echo 'Access/permission denied for job' >&2; exit 1")
    site.fill("compute-1")
    starts = Starts(site)
    result = run(site, starts.script, **BOTH)

    assert result.passed, result.reason
    jobs = {job["partition"]: job for job in site.jobs(site.key)}
    assert starts.jobs == [jobs["compute-0"]["id"]]
    assert jobs["compute-1"]["state"] == "CANCELLED"


def test_a_streak_of_passing_refusals_does_not_cost_the_job_its_place(site):
    site.shim(
        "scontrol",
        'echo >> $STATE; (( $(wc -l < $STATE) > 25 )) && exec $REAL "$@"\n'
        "echo 'Resource temporarily unavailable for job' >&2; exit 1",
    )
    site.fill("compute-1")
    result = run(site, "true", **BOTH)

    assert result.passed, result.reason
    assert [job["partition"] for job in site.jobs(site.key)] == ["compute-0"]


@pytest.mark.parametrize(
    ("before", "partitions"),
    [
        pytest.param(":", ["compute-0", "compute-1"], id="never applied"),
        pytest.param('$REAL "$@" 2>/dev/null', ["compute-0"], id="applied all the same"),
    ],
)
def test_a_move_that_is_refused_every_time_still_ends_in_one_start(site, before, partitions):
    site.shim("scontrol", f"{before}\necho 'Resource temporarily unavailable for job' >&2; exit 1")
    site.fill("compute-1")
    starts = Starts(site)
    result = run(site, starts.script, **BOTH)

    assert result.passed, result.reason
    assert len(starts.jobs) == 1
    assert sorted(job["partition"] for job in site.jobs(site.key)) == partitions


def test_a_rejection_moves_on_at_once_and_keeps_slurms_words(site):
    site.shim("sbatch", 'echo >> $STATE; exec $REAL "$@"')
    places = {"preferred_partition": "absent", "fallback_partition": "compute-0"}
    result = run(site, "true", gpus=64, fallback_after="1h", queue_timeout="2h", **places)

    assert result.outcome == "infrastructure"
    assert "Invalid partition name specified" in result.reason
    assert "Requested node configuration is not available" in result.reason
    assert site.root.with_suffix(".sbatch").read_text() == "\n\n"
    assert not site.live_jobs()


def test_a_namesake_is_left_alone_and_finalize_says_so(site):
    options = (f"--job-name=slurmgate-{site.key}", "--comment=mine", "--output=/dev/null")
    namesake = submit(site.lab, "sleep 600", *options)
    eventually(lambda: site.jobs()[0]["state"] == "RUNNING")
    result = run(site, "true")
    assert result.passed, result.reason
    assert namesake not in [job.id for job in result.jobs]

    finalize = site.finalize("--cancel-if-active", expect=7)

    assert f"job {namesake}" in finalize.stderr
    assert [(job["id"], job["state"]) for job in site.live_jobs()] == [(namesake, "RUNNING")]
