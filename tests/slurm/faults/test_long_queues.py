"""Thousands of the account's own array tasks, and thousands of old runs."""

import json
import shutil

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import Hold
from tests.support.site import Site
from tests.support.site_faults import cancel, run

REPORT = "echo '<testsuite><testcase name=\"a\">{}</testcase></testsuite>' > r.xml"


def listed(site):
    runs = json.loads(site.cli("list", *site.connection, "--json").stdout)
    return {run["run_key"]: run["outcome"] or run["state"] for run in runs}


def collected_by_gc(site):
    removals = json.loads(site.cli("gc", *site.connection, "--older-than=0s", "--json").stdout)
    return [removal["name"] for removal in removals if removal["kind"] == "run"]


@pytest.mark.extended
def test_every_command_works_beside_7000_queued_shards(make_lab, tmp_path):
    with make_lab() as lab, Site(lab, tmp_path) as site:
        site.fill("compute-0")
        keys = [f"{'long-' * 18}{number}" for number in range(7)]
        for key in keys:
            fields = {"run_key": key, "output": tmp_path / key, "partition": "compute-0"}
            run(site, "true", shards=1000, detach=True, **fields)

        assert run(site, "true").passed
        assert listed(site) == {site.key: "passed", **dict.fromkeys(keys, "queued")}
        assert collected_by_gc(site) == [site.key]
        result = slurmgate.finalize(site.cluster(), keys[0], cancel_if_active=True)

        assert (result.outcome, result.complete) == ("cancelled", True)
        assert not site.live_jobs(keys[0])
        assert all(site.live_jobs(key) for key in keys[1:])


def test_a_listing_that_is_too_long_to_read_stops_nothing(site):
    """The rows stand for the ended shards of other runs, which Slurm lists one by one."""
    cells = ["9999", "%.0f", str(site.lab.uid), "COMPLETED", "compute-1", "n1", "0", "0", "N/A"]
    rows = f"seq -f '{'|~|'.join(cells)}|~|slurmgate-other|~|/|~|None|~|(null)|~|' 50000"
    site.shim("squeue", f'$REAL "$@" || exit; [[ $* != *--me*=all* ]] || {rows}')
    assert run(site, "true", run_key="short", output=site.folder / "short").passed
    hold = Hold(site)
    run(site, hold.script, detach=True)
    hold.wait()

    assert listed(site) == {"short": "passed", site.key: "running"}
    assert collected_by_gc(site) == ["short"]
    assert cancel(site).outcome == "cancelled"
    assert not site.live_jobs()


@pytest.mark.extended
def test_a_queued_job_is_cancelled_even_if_squeue_fails(site):
    site.fill("compute-1")
    run(site, "true", detach=True)
    site.shim("squeue", "echo 'squeue: error: out of order' >&2; exit 1")

    assert (
        "out of order"
        in site.finalize("--cancel-if-active", "--deadline-seconds=15", expect=7).text
    )
    assert not site.live_jobs(site.key)


def test_list_reads_no_report(site):
    for name, content in (("good", ""), ("bad", "<failure/>")):
        run(site, REPORT.format(content), junit=["r.xml"], run_key=name, output=site.folder / name)
    run(site, REPORT.format(""), junit=["r.xml"], detach=True)
    eventually(lambda: not site.live_jobs())
    for report in site.root.rglob("r.xml"):
        report.write_text("no longer XML")

    assert listed(site) == {"good": "passed", "bad": "failed", site.key: "ended"}


def test_two_gc_at_once_both_succeed(site):
    assert run(site, "true").passed
    runs = site.root / "runs"
    site.lab.run("sh", "-c", f"cd {runs}; for n in $(seq 300); do cp -a {site.key} old-$n; done")
    assert len(listed(site)) == 301

    both = [site.spawn("gc", *site.connection, "--older-than=0s", "--json") for _ in range(2)]

    removed = [r for gc in both for r in json.loads(gc.wait(0).stdout) if r["kind"] == "run"]
    assert len(removed) == 301
    assert not list(runs.iterdir())


@pytest.mark.parametrize("older_than", ["0s", "1h"])
def test_gc_removes_old_default_evidence_but_not_an_active_runs(site, older_than):
    for key, flags in (("ended", ["--", "true"]), ("active", ["--detach", "--", "sleep", "600"])):
        site.cli("run", *site.connection, "--run-key", key, *flags)
    store = site.folder / "home/.local/state/slurmgate/evidence"
    shutil.copytree(next(store.glob("ended-*")), store / "my-copy")

    site.cli("gc", *site.connection, "--older-than", older_than)

    left = {path.name.partition("-")[0] for path in store.iterdir()}
    assert left == {"active", "my"} | ({"ended"} if older_than == "1h" else set())
