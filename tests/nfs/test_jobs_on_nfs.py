"""Whole runs, with the login host and each node behind a cache of its own."""

import json
import os
import time

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.nfs.disks import CLIENTS, SERVER, SHARED, seen_by, server_calls
from tests.support.outcomes import Hold, evidence, side_file
from tests.support.site import Site

RUNS = int(os.environ.get("RUNS", "5"))
REPORT = """echo '<testsuite><testcase name="a"/></testsuite>' >report.xml"""


@pytest.mark.extended
@pytest.mark.timeout(120 + 60 * RUNS)
def test_a_job_passes_every_time_on_a_disk_with_whole_second_times(lab, tmp_path):
    with Site(lab, tmp_path, disk=SHARED / "coarse") as site:
        for number in range(RUNS):
            output = tmp_path / f"out-{number}"
            request = site.request(
                ["sh", "-c", f"echo ran; {REPORT}"],
                run_key=f"k{number}",
                output=output,
                junit=["report.xml"],
            )
            slurmgate.run(site.cluster(), request)
            evidence(output, "passed")
            assert site.log(output) == "ran\n"
            print(f"run {number + 1} passed")


@pytest.mark.extended
@pytest.mark.parametrize("disk", ["nfs3", "nfs4", "coarse"])
def test_a_stop_mark_reaches_another_node_within_five_seconds(lab, tmp_path, disk):
    with Site(lab, tmp_path, disk=SHARED / disk) as site:
        waiting = side_file(site, "waiting")
        script = f"""echo $SLURMD_NODENAME
            if [ $SLURMGATE_JOB_SHARD = 0 ]; then sleep 30; touch {waiting}; sleep 600; fi
            until [ -e {waiting} ]; do sleep 1; done; exit 1"""
        flags = ["--shards=2", "--fail-fast", "--detach"]
        site.shim("sbatch", 'exec $REAL --exclusive "$@"')  # a node for each shard
        site.run(script, *flags, "--partition=compute-0", expect=None)
        attempt = seen_by(SERVER, site.root / "runs" / site.key / "attempt-1")
        eventually((attempt / "exit-0").exists)

        stopped, failed = (json.loads((attempt / f"exit-{n}").read_text()) for n in "01")
        print(f"{stopped['ended_at'] - failed['ended_at']:.1f} s")
        assert len({(attempt / f"log-{n}.0").read_text().split()[0] for n in "01"}) == 2
        assert stopped["cause"] == "fail_fast"
        assert stopped["ended_at"] - failed["ended_at"] < 5


@pytest.mark.extended
@pytest.mark.parametrize("disk", ["lazy", "nfs4"])
def test_a_file_that_is_emptied_in_the_queue_is_noticed_through_any_cache(lab, tmp_path, disk):
    with Site(lab, tmp_path, disk=SHARED / disk) as site:
        (filler,) = site.fill("compute-1")
        site.run("true", "--partition=compute-1", "--detach", expect=None)
        staged = site.root / "runs" / site.key / "attempt-1/work/README"
        assert all(seen_by(client, staged).stat().st_size for client in CLIENTS)
        seen_by(SERVER, staged).write_text("")
        lab.run("scancel", filler)
        site.resume(expect=None)
        assert "README has 0 bytes" in evidence(site.output, "infrastructure")["reason"]


@pytest.mark.extended
@pytest.mark.parametrize("disk", ["lazy", "coarse"])
def test_scratch_outlasts_a_gc_and_its_report_is_seen(lab, tmp_path, disk):
    with Site(lab, tmp_path, disk=SHARED / disk) as site:
        site.configure('[suites.unit]\ncommand = "true"\nscratch = "/tmp"\njunit = ["report.xml"]')
        (filler,) = site.fill("compute-1")
        site.run(REPORT, "--suite=unit", "--partition=compute-1", "--detach", expect=None)
        site.cli("gc", *site.connection, "--older-than=0s")
        assert not os.listdir(seen_by(SERVER, site.root / "sources"))
        lab.run("scancel", filler)
        site.resume()
        assert evidence(site.output, "passed")["tests"]["total"] == 1


@pytest.mark.extended
def test_an_artifact_that_grew_after_a_finalize_is_collected_whole(lab, tmp_path):
    with Site(lab, tmp_path, disk=SHARED / "lazy") as site:
        hold = Hold(site)
        script = f"printf 12345 >data; {hold.script}; head -c 4995 /dev/zero >>data"
        site.run(script, "--artifact=data", "--detach", expect=None)
        hold.wait()
        site.finalize(expect=None)
        hold.release()
        site.resume()
        assert (site.output / "artifacts/data").stat().st_size == 5000


@pytest.mark.extended
@pytest.mark.parametrize("disk", ["nfs3", "nfs4", "coarse"])
def test_an_idle_jobs_first_minute_costs_at_most_1000_calls(lab, tmp_path, disk):
    """All is counted from before the command starts until the workload has run for a minute."""
    with Site(lab, tmp_path, disk=SHARED / disk) as site:
        began, before = side_file(site, "began"), server_calls()
        site.start(f"echo up; touch {began}; sleep 600")
        eventually(began.exists)
        time.sleep(60)
        calls = server_calls() - before
        print(f"{calls} calls")
        assert calls <= 1000
