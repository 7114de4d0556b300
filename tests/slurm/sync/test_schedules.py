"""`sync` as `init --sync` sets it up: under Slurm's own scrontab, and as a workflow under act."""

import shutil
import time
from pathlib import Path

import pytest

import slurmgate
from slurmgate.config.starter import SYNC
from tests.support.act import run_act
from tests.support.labs import eventually
from tests.support.served import installed_python
from tests.support.site import Site
from tests.support.syncing import Synced

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

PROJECT = Path(__file__).parents[3]


def processes_of_slurmgate(uid):
    """Controllers, agents and the supervisors of jobs all have the name in their command line."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_bytes()
            if folder.stat().st_uid == uid and b"python" in words and b"slurmgate" in words:
                found.append(words)
        except OSError:
            continue
    return found


def test_under_scrontab_a_push_and_an_approved_fork_get_their_statuses(make_lab, gitea, tmp_path):
    options = {"release": "trixie", "slurm_conf": ["ScronParameters=enable"]}  # it has scrontab
    with make_lab(**options) as lab, Site(lab, tmp_path) as site:
        synced, python = Synced(site, gitea, private=True), installed_python(lab)
        tip = synced.push("tip", synced.suite("unit"))
        fork = synced.approved("fork", {"fail": ""})

        init = lab.run("env", python, "-m", "slurmgate", "init", "--sync", *synced.flags)
        state = lab.home / ".local/state/slurmgate"
        with (state / "sync.env").open("a") as variables:
            least = gitea.new_token("owner", "write:repository", "write:issue", "read:user")
            variables.write(f"SLURMGATE_FORGE_TOKEN={least}\n")
        entry = init.stdout[init.stdout.index("#SCRON") :].replace("*/5 ", "* ")
        (lab.home / "table").write_text(entry)
        lab.run("scrontab", lab.home / "table")

        expected, quiet_between = [{"unit": "success"}, {"unit": "failure"}], False
        deadline = time.monotonic() + 600
        while (states := [synced.states(tip), synced.states(fork.head)]) != expected:
            assert time.monotonic() < deadline, (states, (state / "sync.log").read_text())
            if states == [{"unit": "pending"}] * 2 and len(synced.starts()) == 2:
                quiet_between |= not processes_of_slurmgate(lab.uid)
            time.sleep(1)

        assert quiet_between
        assert synced.starts() == ["fork unit", "tip unit"]
        assert "error" not in (state / "sync.log").read_text()
        assert [job["name"] for job in site.live_jobs()] == ["ci-sync"]
        lab.run("scrontab", "-r")


def test_under_act_the_workflow_submits_and_a_later_one_collects(site, gitea):
    synced = Synced(site, gitea, private=True)
    config = f'[slurm]\nremote_root = "{site.root}"\n' + synced.suite("unit")
    tip = synced.push("tip", config, {"hold": ""})
    site.cli("init", "--sync", *synced.flags)
    # No action can be fetched here. So slurmgate comes from this tree, and nothing is uploaded.
    workflow, kept = site.repo.path / SYNC.path, site.folder / "kept"
    text = workflow.read_text().replace(SYNC.placeholder, "./action")
    text = text.replace("    steps:\n", "    steps:\n      - uses: actions/checkout@v6\n")
    text = text.replace("${{ runner.temp }}/slurm-evidence\n", f"{kept}\n")
    workflow.write_text(text.partition("      - name: Upload the evidence")[0])
    unneeded = shutil.ignore_patterns(".venv", ".git", ".*_cache", "__pycache__", "tests")
    shutil.copytree(PROJECT, site.repo.path / "action", ignore=unneeded)

    def act():
        command = run_act(site, synced.project, "schedule")
        assert command.process.returncode == 0, command.text

    act()
    assert (synced.states(tip), list(kept.glob("*"))) == ({"unit": "pending"}, [])
    synced.release()
    eventually(lambda: not site.live_jobs())
    act()

    assert (synced.states(tip), synced.starts()) == ({"unit": "success"}, ["tip unit"])
    assert slurmgate.verify(kept / synced.key(tip), allow_unsigned=True, source_sha=tip).passed
