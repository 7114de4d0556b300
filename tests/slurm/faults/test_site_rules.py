"""Sites that rewrite, wrap, cache or limit what slurmgate asks of Slurm."""

import contextlib
import json
import signal

import pytest

import slurmgate
from tests.support.labs import eventually, job_state, submit
from tests.support.outcomes import Hold, evidence
from tests.support.site import Site
from tests.support.site_faults import BOTH, Starts, admin, cancel, run, running, wait_for_event


@contextlib.contextmanager
def filtered_site(make_lab, folder, lua):
    """A site whose real job_submit.lua runs these lines on each `job`."""
    with make_lab() as lab, Site(lab, folder) as site:
        lab.slurm_conf.with_name("job_submit.lua").write_text(
            f"function slurm_job_submit(job, parts, uid) {lua} return slurm.SUCCESS end\n"
            "function slurm_job_modify(job, old, parts, uid) return slurm.SUCCESS end\n"
        )
        lab.stop("slurmctld")
        with lab.slurm_conf.open("a") as conf:
            conf.write("JobSubmitPlugins=lua\nDebugFlags=NO_CONF_HASH\n")
        lab.start("slurmctld")
        yield site


@pytest.mark.parametrize(
    "lua",
    [
        'job.comment = "billed to x" job.name = "x-" .. job.name',
        pytest.param('job.comment = (job.comment or "") .. ";site"', marks=pytest.mark.extended),
        pytest.param('job.name = "job"', marks=pytest.mark.extended),
        pytest.param('job.work_dir = "/tmp"', marks=pytest.mark.extended),
    ],
)
def test_a_job_that_a_filter_rewrites_runs_once_and_is_cancelled(make_lab, tmp_path, lua):
    with filtered_site(make_lab, tmp_path, lua) as site:
        assert run(site, "true", run_key="first", output=tmp_path / "first").passed
        hold = Hold(site)
        run(site, hold.script, detach=True)
        hold.wait()

        site.finalize("--cancel-if-active", home="elsewhere", output=tmp_path / "elsewhere")

        assert sorted(job["state"] for job in site.jobs()) == ["CANCELLED", "COMPLETED"]


@pytest.mark.extended
def test_a_time_limit_that_a_filter_raises_past_the_deadline_still_runs(make_lab, tmp_path):
    with filtered_site(make_lab, tmp_path, "job.time_limit = 600") as site:
        starts = Starts(site)
        result = run(site, starts.script)

        assert result.passed, result.reason
        assert len(starts.jobs) == 1


def test_a_site_can_be_given_the_comment_and_the_name_that_it_demands(make_lab, tmp_path):
    demand = """if job.comment ~= "pytorch" or job.name:sub(1, 3) ~= "p7_" then
        slurm.log_user("name your application and project") return slurm.ERROR end"""
    with filtered_site(make_lab, tmp_path, demand) as site:
        assert (
            "name your application"
            in site.run("true", key="bare", output=tmp_path / "bare", expect=7).text
        )
        site.configure('[slurm]\njob_name_prefix = "p7_"\nsbatch_args = ["--comment=pytorch"]\n')
        site.run("sleep 600", "--detach")
        [job] = site.live_jobs()
        assert job["name"] == f"p7_{site.key}"
        twin = submit(site.lab, "sleep 600", f"--job-name={job['name']}", "--comment=pytorch")

        away = {"home": "elsewhere", "cwd": tmp_path, "output": tmp_path / "elsewhere"}
        assert f"job {twin}" in site.finalize("--cancel-if-active", expect=7, **away).stderr

        assert [job["id"] for job in site.live_jobs()] == [twin]


@pytest.mark.extended
def test_a_limit_on_submitted_jobs_is_waited_out(make_lab, tmp_path):
    with make_lab(accounting=True) as lab, Site(lab, tmp_path) as site:
        admin(site, "sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=1")
        other = submit(lab, "sleep 600")
        eventually(lambda: lab.run("sbatch", "--test-only", "--wrap=true", check=False).returncode)

        short = {"run_key": "short", "output": tmp_path / "short", "queue_timeout": "5s"}
        gave_up = run(site, "true", retries=2, **short, **BOTH)
        assert (gave_up.outcome, gave_up.earlier_attempts) == ("queue_timeout", ())
        assert "QOSMaxSubmitJobPerUserLimit" in gave_up.reason

        starts = Starts(site)
        with running(site, starts.script, **BOTH) as future:
            wait_for_event(site, "limit on submitted jobs")
            lab.run("scancel", other)
            assert future.result().passed
        assert len(starts.jobs) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        "echo 'sbatch.bin: error: Batch job submission failed: Not for you' >&2",
        "echo 'Sorry! Not for you.'",
    ],
)
def test_a_refusal_in_any_words_moves_on_to_the_fallback(site, refusal):
    site.shim(
        "sbatch", f'echo >> $STATE; [[ $* == *compute-1* ]] || exec $REAL "$@"; {refusal}; exit 1'
    )
    done = site.run("true", "--preferred-partition=compute-1", "--fallback-partition=compute-0")

    assert "Not for you" in done.stderr
    assert site.root.with_suffix(".sbatch").read_text() == "\n\n"


def test_an_option_that_sbatch_does_not_know_is_named_and_not_retried(site):
    site.configure('[slurm]\nsbatch_args = ["--no-such-option=1"]\n')
    done = site.run("true", "--retries=2", expect=2)

    assert "--no-such-option" in done.stderr
    assert "Trying again" not in done.stderr


def stale_squeue(site):
    """Until $STATE.fresh exists, the controller's queries show the queue as it was before."""
    fresh = '[[ $* == *--me* && ! -e $STATE.fresh ]] || exec $REAL "$@"'
    site.shim("squeue", f'{fresh}; $REAL "$@" | grep -v {site.key}; true')


@pytest.mark.extended
def test_a_job_that_a_cached_squeue_hides_is_not_forgotten(site):
    stale_squeue(site)
    [filler], hold = site.fill("compute-1"), Hold(site)
    with running(site, hold.script) as future:
        wait_for_event(site, "answers from a cache")
        site.lab.run("scancel", filler)
        hold.wait()
        assert slurmgate.status(site.cluster(), site.key).state == "running"
        site.root.with_suffix(".squeue.fresh").touch()
        hold.release()
        result = future.result()

    assert (result.outcome, result.reason) == ("passed", "The workload exited 0.")
    assert len(site.jobs(site.key)) == 1


def test_a_job_that_a_cached_squeue_hides_is_cancelled(site):
    stale_squeue(site)
    site.fill("compute-1")
    run(site, "true", detach=True)

    assert cancel(site).outcome == "cancelled"
    assert [job["state"] for job in site.jobs(site.key)] == ["CANCELLED"]


@pytest.mark.parametrize(
    "wrapper",
    [
        "echo \"squeue: unrecognized option '$1'\" >&2; exit 1",
        pytest.param("exec $REAL", marks=pytest.mark.extended),
    ],
)
def test_an_squeue_that_knows_few_options_is_an_early_error(site, wrapper):
    site.shim("squeue", wrapper)

    assert "bin_dir" in site.run("sleep 600", expect=7).stderr
    eventually(lambda: not site.live_jobs())


@pytest.mark.extended
def test_a_node_that_never_boots_leads_to_the_fallback(make_lab, tmp_path):
    power_saving = ["ResumeProgram=/bin/true", "SuspendProgram=/bin/true", "SuspendTime=100000"]
    power_saving += ["SuspendTimeout=1", "ResumeTimeout=600"]
    with make_lab(slurm_conf=power_saving) as lab, Site(lab, tmp_path) as site:
        lab.stop("slurmd-n1")
        admin(site, "scontrol", "update", "NodeName=n1", "State=POWER_DOWN")
        eventually(lambda: "POWERED_DOWN" in admin(site, "scontrol", "show", "node", "n1"))

        done = site.run("true", "--preferred-partition=compute-1", "--fallback-partition=compute-0")

        assert "booting" in done.stderr
        jobs = evidence(site.output, "passed")["jobs"]
        assert [(job["partition"], job["state"]) for job in jobs] == [
            ("compute-1", "CANCELLED"),
            ("compute-0", "COMPLETED"),
        ]


@pytest.mark.extended
def test_a_stuck_epilog_is_named(make_lab, tmp_path):
    epilog, go = tmp_path / "epilog", tmp_path / "go"
    epilog.write_text(f"#!/bin/sh\nuntil [ -e {go} ]; do /bin/sleep 0.2; done\n")
    epilog.chmod(0o755)
    with make_lab(slurm_conf=[f"Epilog={epilog}"]) as lab, Site(lab, tmp_path) as site:
        command = site.start("true").wait_for("site's epilog")
        assert job_state(lab, site.jobs()[0]["id"]) == "COMPLETING"
        go.touch()
        command.wait(0)


def test_shards_at_a_site_with_no_arrays_name_the_limit(make_lab, tmp_path):
    with make_lab(slurm_conf=["MaxArraySize=0"]) as lab, Site(lab, tmp_path) as site:
        assert "MaxArraySize" in run(site, "true", shards=2).reason


@pytest.mark.extended
def test_four_runs_confirm_their_cancel_under_a_rate_limit(make_lab, tmp_path):
    limited = {"slurm_conf": ["SlurmctldParameters=rl_enable"], "release": "trixie"}
    with make_lab(**limited) as lab, Site(lab, tmp_path) as site:
        outputs = [tmp_path / f"out-{n}" for n in range(4)]
        runs = [site.start("echo begun; sleep 600", key=out.name, output=out) for out in outputs]
        for command in [command.wait_for("begun") for command in runs]:
            command.process.send_signal(signal.SIGINT)

        for command, output in zip(runs, outputs, strict=True):
            assert "Could not confirm" not in command.wait(130).stderr
            assert json.loads((output / "result.json").read_text())["complete"]
