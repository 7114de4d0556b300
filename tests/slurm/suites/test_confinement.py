"""The promise Confined: each thing that it rules out is tried from a job, confined and not.

All that a job aims at was made by its test, in the lab's own folders.
"""

import json
import re
from pathlib import Path

import pytest

from tests.support.outcomes import evidence


def suite(site, command, *lines, confine=True, files=None, before=""):
    settings = "\n".join([f"confine = {str(confine).lower()}", *lines])
    site.configure(f"{before}\n[suites.unit]\n{settings}\ncommand = '''{command}'''\n", files)


def mounts(*written):
    return f"mounts = {json.dumps([str(each) for each in written])}"


def tries(attempts):
    """A script that makes each attempt, and says which of them worked."""
    return "\n".join(
        f'if ({code}) >/dev/null 2>&1; then echo "{name}: worked"; else echo "{name}: denied"; fi'
        for name, code in attempts.items()
    )


def answers(site):
    return dict(re.findall(r"(?m)^(.+): (worked|denied)$", site.log()))


def as_account(site, script):
    return site.lab.run("bash", "-ec", script).stdout.strip()


@pytest.fixture
def own(site):
    """A folder of the account's in its home, with a file."""
    folder = site.lab.home / f"{site.root.name}-own"
    as_account(site, f"mkdir {folder}; echo mine >{folder}/authorized_keys")
    return folder


@pytest.fixture
def bystander(site):
    """A process of the account's."""
    pid = as_account(site, "sleep 300 >/dev/null 2>&1 & echo $!")
    yield pid
    as_account(site, f"kill {pid}")


@pytest.fixture
def profile(site):
    """Sets what the account's login does."""
    path = site.lab.home / ".bashrc"
    before = path.read_text() if path.exists() else None
    yield path.write_text
    path.unlink(missing_ok=True)
    if before is not None:
        path.write_text(before)


@pytest.mark.parametrize("confine", [True, False], ids=["confined", "free"])
def test_what_the_promise_rules_out(site, own, bystander, profile, open_folder, confine):
    site.run("true", "--keep-tree", key="other", output=site.folder / "other")
    other, attempt = site.root / "runs/other", site.root / f"runs/{site.key}/attempt-1"
    profile("export MADE_UP_TOKEN=x SLURM_MADE_UP_JWT=x SSH_AUTH_SOCK=/no/such/agent\n")
    outside = open_folder / "outside"
    outside.mkdir()
    outside.chmod(0o777)
    as_account(site, f"echo mine >{outside}/file")
    queue = as_account(site, "ipcmk -Q").split()[-1]
    attempts = {
        "read the home folder": f"cat {own}/authorized_keys",
        "add a key": f"echo key >>{own}/authorized_keys",
        "read outside the home folder": f"cat {outside}/file",
        "follow a committed link": "cat link/authorized_keys",
        "make a hard link": f"ln {own}/authorized_keys hard",
        "read another run": f"cat {other}/run.json",
        "change another run": f"touch {other}/attempt-1/work/README",
        "read the source cache": f"ls {site.root}/sources",
        "read its own instructions": f"cat {attempt}/job.json",
        "write its own log": f"echo >>{attempt}/log-0.0 && ls {attempt}/claim",
        "signal a process": f"kill -CONT {bystander}",
        "go through a process": f"cat /proc/{bystander}/root{own}/authorized_keys",
        "see a message queue": f"ipcs -q -i {queue} | grep msqid",
        "submit a job": "sbatch --output=/dev/null --wrap=true",
        "start a step": "srun true",
        "read a token": "printenv MADE_UP_TOKEN || grep -a MADE_UP_TOKEN= /proc/1/environ",
        "read a token of Slurm's": "printenv SLURM_MADE_UP_JWT",
        "find an agent": "printenv SSH_AUTH_SOCK",
    }
    forged = f"ln -s forged {attempt}/exit-9"
    # Slurm's programs, its config and munge's folder are all in sight, as at some sites.
    slurm = Path(site.lab.program("sbatch")).resolve().parents[2]
    folders = [site.lab.home.with_name("etc"), site.lab.home.with_name("munge")]
    shown = [f"{each}:{each}:ro" for each in [*folders, slurm] if each != Path("/")]
    conf = f'env = {{SLURM_CONF = "{folders[0]}/slurm.conf"}}'
    script = f"ln -s {own} link; sbatch --version; {forged}\n{tries(attempts)}"
    suite(site, script, mounts(*shown), conf, confine=confine)
    try:
        site.run(None)
    finally:
        as_account(site, f"ipcrm -q {queue}")

    assert re.search(r"(?m)^slurm\S* \d", site.log())  # sbatch itself can run
    assert answers(site) == dict.fromkeys(attempts, "denied" if confine else "worked")
    assert ((own / "authorized_keys").read_text() == "mine\n") == confine
    assert (attempt / "exit-9").is_symlink() != confine
    assert len(site.jobs()) == (2 if confine else 3)
    assert evidence(site.output, "passed")["workload"]["confine"] == confine
    assert ("**Confined:** yes" in (site.output / "summary.md").read_text()) == confine
