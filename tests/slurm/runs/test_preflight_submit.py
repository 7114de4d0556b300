"""`preflight --submit` reports what only a job can show, and leaves nothing behind."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

import slurmgate
import slurmgate.aio
from slurmgate.controller import probe
from tests.support.labs import eventually
from tests.support.outcomes import side_file
from tests.support.site import Site


def submit(site, **fields):
    checks = slurmgate.preflight(site.cluster(), site.request(**fields), submit=True)
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()
    assert not list(site.root.glob("runs/*"))
    return checks


def details(checks):
    return {check.name: check.detail for check in checks}


def failures(checks):
    return [check.detail for check in checks if not check.ok]


def rewrite(site, options):
    """Make sbatch put these options after slurmgate's own, as a site's wrapper may."""
    site.shim(
        "sbatch",
        f"""for word; do
            [[ $word == */wrapper.sbatch ]] && words+=({options})
            words+=("$word")
        done
        exec $REAL "${{words[@]}}" """,
    )


def test_a_healthy_cluster_from_outside_any_checkout(site):
    flags = ["--submit", "--json", "--gpus=h100:2", "--memory=1G", "--cpus=2", "--nodes=1"]
    done = site.cli("preflight", *site.connection, *flags, cwd=site.folder)

    found = {check["name"]: check["detail"] for check in json.loads(done.stdout)}
    (job,) = site.jobs()
    assert job["state"] == "COMPLETED"
    assert found["job"].startswith(f"{job['id']} ran on ")
    assert found["options"] == "Slurm shows the job as it was asked for"
    assert found["node python"].split()[0] == found["python"].split()[0]
    assert found["node gpus"].startswith("2 visible (devices 0,1)")
    assert found["node squeue"] == "works on the node"
    assert "its answer came back, in" in found["shared folder"]
    assert not list(site.root.glob("runs/*"))
    assert not list((site.folder / "home").iterdir())


def test_a_suite_gives_its_place_and_resources_and_nothing_of_it_runs(site):
    ran = side_file(site, "ran")
    site.configure(
        f'[suites.s]\nscript = "job.sh"\nsetup = "touch {ran}"\nsecrets = ["UNSET"]\nshards = 3\n'
        f'junit = ["none.xml"]\ngpus = 1\nenv = {{ BASH_ENV = "$(touch {ran})" }}\n',
        {"job.sh": f"#!/bin/sh\n#SBATCH -p compute-0 -t 7\ntouch {ran}\n"},
    )

    checks = submit(site, suite="s")

    (job,) = site.jobs()
    shown = site.lab.run("squeue", "-h", "-t", "all", "-j", job["id"], "-o", "%P %l").stdout
    assert shown.split() == ["compute-0", "7:00"]
    assert details(checks)["node gpus"].startswith("1 visible")
    assert not failures(checks)
    assert not ran.exists()


def test_rewritten_options_are_named_and_only_harmful_ones_fail(site):
    rewrite(site, "--time=5 --partition=compute-0 --gres=gpu:1")

    checks = submit(site, partition="compute-1", gpus=2, time_limit="30m")

    time, gres, partition = [check for check in checks if check.name == "rewritten"]
    assert "--time=30, but the site made it TimeLimit=00:05:00" in time.detail
    assert "--gres=gpu:2, but" in gres.detail
    assert "--partition=compute-1, but the site made it Partition=compute-0" in partition.detail
    assert (time.ok, gres.ok, partition.ok) == (False, False, True)
    assert failures(checks)[-1].startswith("2 asked for, but 1 visible")


@pytest.mark.skipif(any(Path("/etc/profile.d").glob("*mod*.sh")), reason="this machine has modules")
def test_module_is_found_where_a_login_shell_has_it(site):
    site.configure('[suites.s]\ncommand = "true"\nsetup = "module load cuda"\n')
    profile = site.lab.home / ".bash_profile"
    try:
        profile.write_text("unset -f module\n")
        without = submit(site, suite="s")
        profile.write_text("module() { :; }\n")
        with_it = submit(site, suite="s")
    finally:
        profile.unlink()

    (failed,) = failures(without)
    assert "setup calls `module`, which the job lacks" in failed
    assert details(with_it)["module"] == "the job has the `module` command"


def test_a_fallback_is_no_rewrite(site):
    site.fill("compute-1")
    checks = submit(site, preferred_partition="compute-1", fallback_partition="compute-0")
    assert "in compute-0" in details(checks)["job"]
    assert "rewritten" not in details(checks)


def test_the_queue_timeout_cancels_the_job(site):
    site.fill("compute-1")

    (failed,) = failures(submit(site, queue_timeout="2s"))

    assert failed.startswith("queue_timeout. ")
    assert [job["state"] for job in site.jobs() if job["name"] != "filler"] == ["CANCELLED"]


def test_a_signal_cancels_the_job(site):
    site.fill("compute-1")
    command = site.spawn("preflight", *site.connection, "--submit")
    eventually(lambda: len(site.live_jobs()) == 2)

    command.process.send_signal(signal.SIGTERM)

    command.wait(128 + signal.SIGTERM)
    assert [job["name"] for job in site.live_jobs()] == ["filler"]
    assert not list(site.root.glob("runs/*"))


def test_a_refusal_that_only_a_real_submission_meets(site):
    site.shim(
        "sbatch",
        '[[ $* == *wrapper.sbatch* ]] || exec $REAL "$@"\n'
        "echo 'sbatch: error: name a project with --wckey' >&2; exit 1",
    )
    (failed,) = failures(submit(site))
    assert "name a project with --wckey" in failed


def test_nothing_is_submitted_after_a_failed_check(site):
    checks = submit(site, partition="none")
    assert details(checks)["job"].startswith("none was submitted")
    assert not site.jobs()


def test_an_unreviewed_config_chooses_no_options(site):
    pipeline = {"GITHUB_EVENT_NAME": "pull_request"}
    done = site.cli("preflight", *site.connection, "--submit", env=pipeline, expect=3)
    assert "unreviewed" in done.stderr
    assert not site.jobs()


def test_asyncio(site):
    async def main():
        async with slurmgate.aio.connect(site.cluster()) as controller:
            return await controller.preflight(submit=True)

    assert "ran on" in details(asyncio.run(main()))["job"]


@pytest.mark.extended
def test_a_node_without_squeue(site):
    site.shim("squeue", '[[ $SLURM_JOB_ID ]] && exit 127\nexec $REAL "$@"')
    assert details(submit(site))["node squeue"].startswith("does not work on the node")


@pytest.mark.extended
def test_a_rewritten_name(site):
    rewrite(site, "--job-name=theirs")
    checks = submit(site, queue_timeout="20s")
    assert any("the site made it JobName=theirs" in detail for detail in failures(checks))
    eventually(lambda: not site.live_jobs())


@pytest.mark.extended
def test_a_stuck_epilog(make_lab, open_folder, tmp_path, monkeypatch):
    epilog, freed = open_folder / "epilog", open_folder / "freed"
    epilog.write_text(f"#!/bin/sh\nuntil [ -e {freed} ]; do /bin/sleep 0.1; done\n")
    epilog.chmod(0o755)
    monkeypatch.setattr(probe, "END_WAIT", 5)
    with make_lab(slurm_conf=[f"Epilog={epilog}"]) as lab, Site(lab, tmp_path) as site:
        try:
            (failed,) = failures(submit(site))
        finally:
            freed.touch()

    assert "is still COMPLETING on n1" in failed
    assert "epilog is stuck" in failed


@pytest.mark.extended
def test_a_lua_filter(make_lab, tmp_path):
    with make_lab() as lab, Site(lab, tmp_path) as site:
        lab.slurm_conf.with_name("job_submit.lua").write_text(
            "function slurm_job_submit(job)\n"
            '  job.comment = (job.comment or "") .. " billed"\n'
            "  job.requeue = 1\n"
            "  job.time_limit = 30\n"
            "  return slurm.SUCCESS\n"
            "end\n"
            "function slurm_job_modify() return slurm.SUCCESS end\n"
        )
        lab.stop("slurmctld")
        with lab.slurm_conf.open("a") as conf:
            conf.write("JobSubmitPlugins=lua\nDebugFlags=NO_CONF_HASH\n")
        lab.start("slurmctld")
        trial = ("sbatch", "--test-only", "--gres=gpu:h100:1", "--wrap=true")
        eventually(lambda: not lab.run(*trial, check=False).returncode)  # the node has registered

        checks = submit(site, gpus="h100:1", memory="1G")

    time, requeue, comment = [check.detail for check in checks if check.name == "rewritten"]
    assert "TimeLimit=00:30:00" in time
    assert requeue == "asked for --no-requeue, but the site made it Requeue=1"
    assert comment.endswith(" billed")
    assert failures(checks) == [time]
