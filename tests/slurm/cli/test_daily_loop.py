"""What a developer does many times a day: run, look, paste a failure, cancel."""

import json
import os
import re
import shutil
import subprocess
import sys

from tests.support.labs import eventually
from tests.support.outcomes import Hold
from tests.support.projects import lend_pytest

TESTS = """import pytest
class TestB:
    @pytest.mark.parametrize("v", ["x y", "fine", "it's $(touch no)::a.b"])
    def test_c(self, v):
        assert v == "fine"
"""
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -p no:cacheprovider"


def detach(site, key, script, **options):
    return site.run(script, "--detach", key=key, output=site.folder / key, **options)


def states(site):
    listed = json.loads(site.cli("list", *site.connection, "--json").stdout)
    return {run["run_key"]: run["state"] for run in listed}


def test_failed_tests_can_be_pasted_into_pytest_and_the_kept_tree_is_named(site):
    site.repo.commit({"tests/test_a.py": TESTS, "pytest.ini": "[pytest]\n"})
    script = f"PYTHONPATH={lend_pytest(site.lab)} python3 -S -m pytest --junitxml=r.xml"
    run = site.run(script, "--junit=r.xml", "--keep-tree", expect=1)
    shown = re.findall(r"slurmgate:   FAILED (.*?) - ", run.stderr)
    assert shown[0] == "'tests/test_a.py::TestB::test_c[x y]'"
    assert site.result()["failures"][0]["name"] == "tests.test_a.TestB.test_c[x y]"
    tree = re.search(r"the tree is kept in (.*)", run.stderr)[1]
    again = subprocess.run(
        ["sh", "-c", f"{PYTEST} {' '.join(shown)}"], cwd=tree, capture_output=True, check=False
    )
    assert b"\n2 failed in" in again.stdout


def test_a_good_detach_is_not_called_unknown(site):
    page = site.folder / "summary"
    run = detach(
        site, "a", "true", env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(page)}
    )
    for text in (run.text, page.read_text()):
        assert "submitted" in text
        assert "unknown" not in text.replace(str(site.folder), "")
    assert site.result(site.folder / "a")["outcome"] == "unknown"


def test_bare_commands_pass_over_ended_runs_and_cancel_finds_the_live_one(site):
    hold = Hold(site)
    detach(site, "live", hold.script)
    hold.wait()
    detach(site, "done", "true")
    eventually(lambda: not site.live_jobs("done"))
    assert site.cli("status").stdout.startswith("live: running")
    site.cli("cancel")
    assert site.result(site.folder / "live")["outcome"] == "cancelled"
    detach(site, "last", "false")
    eventually(lambda: not site.live_jobs())
    assert site.cli("status").stdout.startswith("last: failed")


def test_a_run_that_can_no_longer_begin_is_shown_as_ended(site):
    site.shim("sbatch", 'exec "$REAL" --begin=now+600 "${@:1:$#-3}" /no/such/folder nonce python3')
    detach(site, "a", "true")
    assert states(site) == {"a": "queued"}
    site.lab.run("scontrol", "update", f"JobId={site.jobs()[0]['id']}", "StartTime=now", admin=True)
    eventually(lambda: not site.live_jobs())
    assert "a: ended. Job " in site.cli("status").stdout
    folder = site.root / "runs/a"
    shutil.rmtree(folder / "attempt-1")  # as it is while it is staged
    assert states(site) == {"a": "staging"}
    for name in ("lease", "clock"):
        os.utime(folder / name, (1, 1))
    assert states(site) == {"a": "ended"}
