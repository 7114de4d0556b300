"""Runs that an earlier release started are taken up by today's code."""

import subprocess
import sys

import pytest

from tests.support.outcomes import Hold, evidence, snapshot
from tests.support.ssh_keys import make_key
from tests.support.wheels import ROOT, call

RELEASES = ["dd818fc"]

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    """Install a release from git's history. Returns the variables that make a command use it."""
    folder = tmp_path_factory.mktemp("release")
    call("git", "-C", ROOT, "archive", "--output", folder / "source.tar", request.param)
    (folder / "source").mkdir()
    call("tar", "-x", "-f", folder / "source.tar", "-C", folder / "source")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    call(*install, "--no-index", "--target", folder / "installed", folder / "source")
    variables = {"PYTHONPATH": str(folder / "installed")}
    where = [sys.executable, "-P", "-c", "import slurmgate; print(slurmgate.__file__)"]
    assert subprocess.check_output(where, env=variables, text=True).startswith(str(folder))
    return variables


def test_its_jobs_are_found_resumed_and_cancelled(site, released):
    hold = Hold(site)
    keys = {name: {"key": name, "output": site.folder / name} for name in ("a", "b", "c")}
    site.run(hold.script, "--detach", "--shards=2", env=released, **keys["a"])
    site.run("sleep 600", "--detach", env=released, **keys["b"])
    site.fill("compute-0")
    site.run("true", "--detach", "--partition=compute-0", env=released, **keys["c"])
    hold.wait()

    listed = site.cli("list", *site.connection).stdout.splitlines()[1:]
    assert [line.split()[0] for line in listed] == ["a", "b", "c"]
    site.finalize("--cancel-if-active", **keys["b"])
    site.finalize("--cancel-if-active", key="c", output=site.folder / "far", home="elsewhere")
    assert not site.live_jobs("b") + site.live_jobs("c")
    hold.release()
    site.resume(**keys["a"])
    site.run(hold.script, "--shards=2", **keys["a"])  # the same request, so it attaches

    assert [job["state"] for job in site.jobs("a")] == ["COMPLETED"] * 2
    for output, outcome in (("a", "passed"), ("b", "cancelled"), ("far", "cancelled")):
        evidence(site.folder / output, outcome)
    site.cli("verify", site.folder / "a", "--allow-unsigned")


SUITE = """
[suites.unit]
command = "sh check.sh"
junit = ["r.xml"]
artifacts = ["made"]
env = { A = "1" }
sbatch_args = ["--mem=50M"]
"""
CHECK = """echo checked; echo x > made
echo '<testsuite><testcase name="t"><failure/></testcase></testsuite>' > r.xml
"""


def test_its_ended_runs_are_read_verified_and_removed(site, released, tmp_path):
    key = make_key(tmp_path / "signing-key")
    site.env["SLURMGATE_SIGNING_KEY"] = key.private
    site.configure(SUITE, {"check.sh": CHECK})
    site.run(None, "--suite=unit", env=released, expect=1)
    sealed = snapshot(site.output)

    site.cli("verify", site.output, "--public-key", f"{key.path}.pub", expect=1)
    assert "failed" in site.cli("status").stdout  # found by the release's local record
    assert "checked" in site.cli("logs", *site.connection, "--run-key", site.key).stdout
    assert site.key in site.cli("list", *site.connection).stdout
    site.cli("finalize", "--cancel-if-active")
    site.run(None, "--suite=unit", expect=1)
    assert snapshot(site.output) == sealed

    site.resume(output=tmp_path / "again", home="elsewhere", expect=1)
    assert snapshot(tmp_path / "again/artifacts") == snapshot(site.output / "artifacts")
    assert len(site.jobs()) == 1
    site.cli("gc", *site.connection, "--older-than=0s")
    assert not (site.root / "runs" / site.key).exists()


def test_a_run_whose_controller_was_killed_is_resumed(site, released):
    hold = Hold(site)
    controller = site.start(hold.script, env=released)
    hold.wait()
    controller.kill()
    resumed = site.spawn("resume").wait_for("held")
    hold.release()
    resumed.wait(0)
    evidence(site.output, "passed")
    assert (site.log().split(), len(site.jobs())) == (["held", "released"], 1)
