"""Runs that the last release started are taken up by today's code."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.outcomes import Hold, evidence

RELEASE = "dd818fc"
ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.extended


@pytest.fixture
def released(tmp_path):
    """The variables that make a command run the release's code, taken from git's history."""
    folder = tmp_path / "release"
    folder.mkdir()
    archive = ["git", "-C", ROOT, "archive", RELEASE, "slurmgate", "sbatch", "examples"]
    packed = subprocess.run(archive, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=packed, check=True)
    variables = {"PYTHONPATH": str(folder)}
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
