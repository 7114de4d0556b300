"""finalize, status and resume, after the controller is gone."""

import json
import re
from pathlib import Path

import pytest

import slurmgate
from tests.support.outcomes import Hold, evidence


def test_after_a_kill_another_machine_cancels_that_run_alone(site, tmp_path):
    mine, other, cluster = Hold(site, "mine"), Hold(site, "other"), site.cluster()
    slurmgate.run(
        cluster, site.request(other.script, run_key="k-10", output=tmp_path / "k-10", detach=True)
    )
    run = site.start(f"echo half > part; {mine.script}", "--artifact", "part", key="k-1")
    run.wait_for("held").kill()
    other.wait()
    assert site.result()["outcome"] == "unknown"
    assert site.live_jobs("k-1")

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    site.finalize(
        "--cancel-if-active", key="k-1", output=elsewhere / "out", home="empty", cwd=elsewhere
    )

    result = evidence(elsewhere / "out", "cancelled")
    assert result["source"]["sha"] == site.repo.head
    assert site.log(elsewhere / "out").startswith("held\n")
    assert "released" not in site.log(elsewhere / "out")
    assert (elsewhere / "out/artifacts/part").read_text() == "half\n"
    assert [job["state"] for job in site.jobs("k-1")] == ["CANCELLED"]
    assert slurmgate.status(cluster, "k-10").state == "running"
    other.release()
    assert slurmgate.resume(cluster, "k-10").passed
    assert site.log(tmp_path / "k-10") == "held\nreleased\n"


def test_with_no_other_flag_it_finds_the_run_of_this_folder(site):
    run = site.spawn("run", *site.connection, "--", "bash", "-c", Hold(site).script)
    run.wait_for("held").kill()
    output = Path(re.search(r"evidence in (.*)", run.stderr)[1])
    assert not output.is_relative_to(site.repo.path)

    site.cli("finalize", "--cancel-if-active")

    evidence(output, "cancelled")
    assert site.log(output).startswith("held\n")
    assert not site.live_jobs()


def test_status_and_resume_take_up_a_killed_run(site):
    hold = Hold(site)
    site.start(f"{hold.script}; exit 9").wait_for("held").kill()
    status = json.loads(site.cli("status", "--json").stdout)
    assert (status["run_key"], status["state"], status["outcome"]) == (site.key, "running", None)

    looked = slurmgate.finalize(site.cluster(), site.key, output=site.output)
    assert not looked.complete
    assert site.live_jobs(), "without cancel_if_active it only collects"

    resumed = site.spawn("resume").wait_for("held")
    hold.release()
    resumed.wait(1)
    assert evidence(site.output, "failed")["exit_code"] == 9
    assert site.log() == "held\nreleased\n"
    assert len(site.jobs()) == 1
    status = slurmgate.status(site.cluster(), site.key)
    assert (status.state, status.outcome) == ("ended", "failed")


def test_a_key_that_was_never_run(site):
    cluster = site.cluster()
    assert slurmgate.status(cluster, site.key).state == "absent"
    with pytest.raises(slurmgate.InputError, match="no run"):
        slurmgate.resume(cluster, site.key, output=site.output)
    result = slurmgate.finalize(cluster, site.key, cancel_if_active=True, output=site.output)
    assert result.outcome == "cancelled"
    evidence(site.output, "cancelled")
    assert not site.jobs()


@pytest.mark.parametrize("damage", ["echo nonsense > run.json", "chmod 0 run.json"])
def test_a_folder_that_cannot_be_read_does_not_keep_its_job_alive(site, lab, damage):
    site.start("echo begun; sleep 600").wait_for("begun").kill()
    lab.run("sh", "-c", f'cd "$0" && {damage}', site.root / "runs" / site.key)

    done = site.finalize("--cancel-if-active", expect=7)

    assert "run.json" in done.text
    assert not site.live_jobs()


def test_after_a_refused_run_it_says_how_to_cancel_the_one_that_has_the_key(site):
    site.run("sleep 600", "--detach")
    site.run("echo another", expect=3)

    refused = site.cli("finalize", "--run-key", site.key, "--cancel-if-active", expect=3)
    assert "nothing was cancelled" in refused.stderr
    assert "--output" in refused.stderr
    assert site.live_jobs()

    site.finalize("--cancel-if-active", output=site.folder / "new")
    evidence(site.folder / "new", "cancelled")
    assert not site.live_jobs()


@pytest.mark.parametrize("fault", ["output", "signing key"])
def test_the_cancel_comes_before_a_complaint_about_this_machine(site, fault):
    site.run("sleep 600", "--detach")
    (site.folder / "file").touch()  # root can write to a read-only folder, but not below a file
    broken = {
        "output": {"output": site.folder / "file/out"},
        "signing key": {"env": {"SLURMGATE_SIGNING_KEY": "nonsense"}},
    }

    done = site.finalize("--cancel-if-active", expect=2, **broken[fault])

    assert "no evidence was stored" in done.stderr
    assert not site.live_jobs()
    site.cli("finalize")
    evidence(site.output, "cancelled")


@pytest.mark.extended
def test_a_cancel_outlasts_a_login_node_that_is_too_busy_to_start_the_agent(site):
    site.run("sleep 600", "--detach")
    python = site.lab.run("sh", "-c", "command -v python3").stdout.strip()
    slow, count = site.lab.bin_dir / "python3", site.root.with_suffix(".logins")
    stall = f"echo >> {count}; [ $(wc -l < {count}) -gt 2 ] || sleep 60"
    slow.write_text(f'#!/bin/sh\n{stall}\nexec {python} "$@"\n')
    slow.chmod(0o755)

    assert "Trying again" in site.finalize("--cancel-if-active").stderr
    assert not site.live_jobs()
