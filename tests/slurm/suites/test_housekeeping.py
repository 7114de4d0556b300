"""A run leaves little on the cluster, and gc takes only what is slurmgate's and unused."""

import json
import os
import random
import time

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import Hold, evidence, snapshot

DAY = 86400
WORK = """
    mkdir -p out build; echo kept > out/a.txt; echo junk > build/big; chmod 500 build
    echo '<testsuite><testcase name="bad"><failure/></testcase></testsuite>' > junit.xml; echo done
"""


def tree_files(site):
    trees = site.root.glob("runs/*/attempt-*/work*")
    return sorted(name for tree in trees for name in snapshot(tree))


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def gc(site, *flags):
    removals = json.loads(site.cli("gc", *site.connection, "--json", *flags).stdout)
    return {(removal["kind"], removal["name"]) for removal in removals}


def test_the_tree_goes_and_another_machine_still_gets_the_same_evidence(site):
    slurmgate.run(site.cluster(), site.request(WORK, artifact=["out"], junit=["junit.xml"]))
    first = evidence(site.output, "failed")
    assert tree_files(site) == ["junit.xml", "out/a.txt"]

    site.resume(output=site.folder / "resumed", home="second", expect=1)
    site.finalize(output=site.folder / "finalized", home="third")
    for output in (site.folder / "resumed", site.folder / "finalized"):
        later = evidence(output, "failed")
        for field in ("reason", "exit_code", "tests", "failures", "omitted"):
            assert later[field] == first[field]
        assert snapshot(output / "artifacts") == snapshot(site.output / "artifacts")
        assert site.log(output) == "done\n"


def test_keep_tree_keeps_it_through_finalize(site):
    assert slurmgate.run(site.cluster(), site.request(WORK, keep_tree=True)).passed
    slurmgate.finalize(site.cluster(), site.key, output=site.folder / "again")

    assert tree_files(site) == ["README", "build/big", "junit.xml", "out/a.txt"]


@pytest.mark.parametrize("runs", [5, pytest.param(50, marks=pytest.mark.extended)])
def test_changing_commits_leave_the_cache_under_its_cap_and_no_tree(site, runs):
    cap = 256 << 10
    for number in range(runs):
        data = random.Random(number).randbytes(100 << 10)
        site.repo.commit({"data": data, "number": str(number)})
        output = site.folder / f"out-{number}"
        request = site.request("cat README number", run_key=f"{site.key}-{number}", output=output)

        assert slurmgate.run(site.cluster(cache_size="256K"), request).passed
        assert site.log(output) == f"sample\n{number}"
        assert len(data) < sum(map(len, snapshot(site.root / "sources").values())) <= cap
    assert not [*site.root.rglob("work*"), *site.root.rglob(".staging-*")]
    assert sum(map(len, snapshot(site.root / "runs").values())) < runs * (16 << 10)


def test_a_dry_run_names_the_sources_that_a_lowered_cap_takes(site):
    for number in range(3):
        site.repo.commit({"data": random.Random(number).randbytes(100 << 10)})
        named = {"run_key": f"{site.key}-{number}", "output": site.folder / f"out-{number}"}
        assert slurmgate.run(site.cluster(), site.request("true", **named)).passed
    site.configure('[slurm]\ncache_size = "150K"\n')
    before = snapshot(site.root / "sources").keys()

    planned = gc(site, "--dry-run")
    assert snapshot(site.root / "sources").keys() == before
    assert gc(site) == planned

    left = snapshot(site.root / "sources")
    assert planned == {("source", name) for name in before - left.keys()}
    assert 100 << 10 < sum(map(len, left.values())) <= 150 << 10


def test_gc_spares_live_runs_closed_keys_and_what_is_not_its_own(site):
    cluster, hold = site.cluster(), Hold(site)

    def run(name, script, **fields):
        named = {"run_key": f"{site.key}-{name}", "output": site.folder / name}
        return slurmgate.run(cluster, site.request(script, **named, **fields))

    assert run("done", WORK, keep_tree=True).passed
    site.fill("compute-1")
    run("running", f"{hold.script}; cat README", partition="compute-0", detach=True)
    run("queued", "cat README", partition="compute-1", detach=True)
    closed = {"cancel_if_active": True, "output": site.folder / "closed"}
    slurmgate.finalize(cluster, f"{site.key}-closed", **closed)
    hold.wait()
    foreign = ["notes", "cache/pip", "sources/mine.tar", "images/base.sif", "runs/file"]
    foreign += ["runs/mine/lease", "runs/mine/clock", "runs/mine/run.json"]
    foreign += [f"images/{'b' * 64}/file"]
    image, leftover = "a" * 64, ".build-" + "0" * 16
    for name in (*foreign, f"images/{image}", f"images/{leftover}/image"):
        (site.root / name).parent.mkdir(parents=True, exist_ok=True)
        (site.root / name).write_text("{}")
        for path in (site.root / name, (site.root / name).parent):
            age(path, 2 * DAY)
    for path in (site.root / "images", *(site.root / "images").rglob("*")):
        os.chown(path, site.lab.uid, -1)
    before = set(site.root.rglob("*"))

    planned = gc(site, "--older-than=0s", "--dry-run")
    assert set(site.root.rglob("*")) >= before
    assert {(kind, name) for kind, name in planned if kind != "source"} == {
        ("run", f"{site.key}-done"),
        ("image", image),
        ("leftover", leftover),
    }
    assert gc(site, "--older-than=0s") == planned
    assert not [name for _, name in planned if list(site.root.glob(f"*/{name}"))]
    assert all((site.root / name).read_text() == "{}" for name in foreign)

    assert run("closed", "echo late").outcome == "cancelled"
    hold.release()
    fillers = [job["id"] for job in site.live_jobs() if job["name"] == "filler"]
    site.lab.run("scancel", *fillers)
    for name in ("running", "queued"):
        assert slurmgate.resume(cluster, f"{site.key}-{name}", output=site.folder / name).passed
        assert site.log(site.folder / name).endswith("sample\n")


def test_a_run_of_another_back_end_in_the_same_root_is_left_to_that_one(site):
    hold, as_host = Hold(site), [*site.connection, "--backend", "host"]
    slurmgate.run(site.cluster(), site.request(hold.script, detach=True))
    hold.wait()

    assert "run" not in dict(gc(site, "--backend=host", "--older-than=0s"))
    assert site.key not in site.cli("list", *as_host).stdout
    for command in (["status"], ["resume"], ["finalize", "--cancel-if-active"]):
        done = site.cli(*command, *as_host, "--run-key", site.key, home="second", expect=2)
        assert "--backend slurm" in done.text

    hold.release()
    assert slurmgate.resume(site.cluster(), site.key).passed


@pytest.mark.parametrize("collector", ["home", "second"])
def test_a_detached_run_that_gc_took_does_not_stand_in_a_bare_finalizes_way(site, collector):
    old = {"key": "old", "output": site.folder / "old"}
    site.run("true", "--detach", **old)
    eventually(lambda: not site.live_jobs())
    site.cli("gc", *site.connection, "--older-than=0s", home=collector)
    if collector == "second":
        site.finalize(**old)
    site.start("echo begun; sleep 600").wait_for("begun").kill()
    (site.repo.path / "below").mkdir()

    astray = site.cli("finalize", "--cancel-if-active", cwd=site.repo.path / "below", expect=2)
    assert site.key in astray.text
    site.cli("finalize", "--cancel-if-active")

    assert not site.live_jobs()
