"""The promise Confined: each thing that it rules out is tried from a job, confined and not.

All that a job aims at was made by its test, in the lab's own folders.
"""

import os
import re
from pathlib import Path

import pytest

import slurmgate
from slurmgate.agent.job import confinement
from tests.support.confined import answers, as_account, mounts, suite, tries
from tests.support.outcomes import evidence

BACK_ENDS = ["slurm", pytest.param("host", marks=pytest.mark.extended)]


@pytest.fixture
def own(site):
    """A folder of the account's in its home, with a file."""
    folder = site.lab.home / f"{site.root.name}-own"
    as_account(site, f"mkdir {folder}; echo mine >{folder}/authorized_keys")
    return folder


@pytest.fixture
def mirror(site):
    """A file where the account keeps its mirrors."""
    folder = site.lab.home / f".local/state/slurmgate/mirrors/{site.root.name}"
    as_account(site, f"mkdir -p {folder}; echo private >{folder}/HEAD")
    yield folder / "HEAD"
    as_account(site, f"rm -r {folder}")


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
@pytest.mark.parametrize("backend", BACK_ENDS)
def test_what_the_promise_rules_out(
    site, own, mirror, bystander, profile, open_folder, backend, confine
):
    route = {"ssh_config": site.ssh_config, "ssh_host": site.lab.ssh_host}
    host = slurmgate.Host(**route, remote_root=str(site.root))
    cluster = host if backend == "host" else site.cluster()
    kept = site.request("true", keep_tree=True, run_key="other", output=site.folder / "other")
    assert slurmgate.run(host, kept).passed
    other, attempt = site.root / "runs/other", site.root / f"runs/{site.key}/attempt-1"
    profile(
        "export MADE_UP_TOKEN=x SLURM_MADE_UP_JWT=x SLURMGATE_FORGE_TOKEN=x\n"
        "export SSH_AUTH_SOCK=/no/such/agent\n"
    )
    keyctl = confinement._KEYRING_CALLS[os.uname().machine][1][-1]
    own_keyring = f"import ctypes; exit(ctypes.CDLL(None).syscall({keyctl}, 0, -2, 1) < 0)"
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
        "read a mirror": f"cat {mirror}",
        "read another run": f"cat {other}/run.json",
        "change another run": f"touch {other}/attempt-1/work/README",
        "read the source cache": f"ls {site.root}/sources",
        "read its own instructions": f"cat {attempt}/job.json",
        "write its own log": f"echo >>{attempt}/log-0.0 && ls {attempt}/claim",
        "signal a process": f"kill -CONT {bystander}",
        "go through a process": f"cat /proc/{bystander}/root{own}/authorized_keys",
        "see a message queue": f"ipcs -q -i {queue} | grep msqid",
        "submit a job": "sbatch --output=/dev/null --wrap=true",
        "use a keyring": f"python3 -c '{own_keyring}'",
        "read a token": "printenv MADE_UP_TOKEN || grep -a MADE_UP_TOKEN= /proc/1/environ",
        "read the forge's token": "printenv SLURMGATE_FORGE_TOKEN",
        "read a token of Slurm's": "printenv SLURM_MADE_UP_JWT",
        "find an agent": "printenv SSH_AUTH_SOCK",
    }
    if backend == "slurm":
        attempts["start a step"] = "srun true"
    forged = f"ln -s forged {attempt}/exit-9"
    # Slurm's programs, its config and munge's folder are all in sight, as at some sites.
    slurm = Path(site.lab.program("sbatch")).resolve().parents[2]
    folders = [site.lab.home.with_name("etc"), site.lab.home.with_name("munge")]
    shown = [f"{each}:{each}:ro" for each in [*folders, slurm] if each != Path("/")]
    conf = f'env = {{SLURM_CONF = "{folders[0]}/slurm.conf"}}'
    script = f"ln -s {own} link; sbatch --version; {forged}\n{tries(attempts)}"
    suite(site, script, mounts(*shown), conf, confine=confine)
    try:
        slurmgate.run(cluster, site.request())
    finally:
        as_account(site, f"ipcrm -q {queue}")

    assert re.search(r"(?m)^slurm\S* \d", site.log())  # sbatch itself can run
    for name in attempts:
        assert answers(site)[name] == ("denied" if confine else "worked"), f"Confined: {name}"
    assert ((own / "authorized_keys").read_text() == "mine\n") == confine
    assert (attempt / "exit-9").is_symlink() != confine
    assert len(site.jobs()) == (backend == "slurm") + (not confine)
    assert evidence(site.output, "passed")["workload"]["confine"] == confine
    assert ("**Confined:** yes" in (site.output / "summary.md").read_text()) == confine


@pytest.mark.parametrize("scratch", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_nothing_left_in_the_tree_or_a_cache_leads_outside(site, own, open_folder, scratch):
    """With a secret, reports are rewritten; with shards and fail_fast, the node reads them too."""
    report = '<testsuite><testcase name="outside-s3cr3t-value"/></testsuite>'
    as_account(site, f"echo '{report}' >{own}/report.xml; chmod 500 {own}")
    state = f"stat -c '%n %a %i %y' {own} {own}/*; cat {own}/*"
    before = as_account(site, state)
    leave = f"ln -s {own} folder; ln -s {own}/report.xml link.xml; mkfifo fifo.xml"
    script = f"""
        for each in out reports "$SLURMGATE_JOB_CACHE/$SLURMGATE_JOB_SHARD" /tmp ~; do
            (mkdir -p "$each"; cd "$each"; {leave})
        done
        rm -rf .git; ln -s {own} .git; ln -s {own} linked
        echo '<testsuite><testcase name="inside"/></testsuite>' >reports/real.xml
        echo real >out/real
    """
    open_folder.chmod(0o1777)
    suite(
        site,
        script,
        f'scratch = "{open_folder}"' * scratch,
        'caches = ["env"]\nsecrets = ["TOKEN"]\ngit = true\nshards = 2\nfail_fast = true',
        'junit = ["reports/**/*.xml"]\nartifacts = ["out", "linked/*", ".git/*"]',
        before=f"[caches.env]\nkey_files = ['README']\n"
        f"build = 'cd $SLURMGATE_JOB_CACHE_ENV; {leave}; cd -; {leave}'",
    )

    site.run(None, env={"TOKEN": "s3cr3t-value"}, expect=None)

    assert "fifo.xml cannot be used" in evidence(site.output, "unknown")["reason"]
    collected = [path for path in (site.output / "artifacts").rglob("*") if not path.is_dir()]
    assert sorted(path.name for path in collected) == ["real", "real", "real.xml", "real.xml"]
    assert "outside-" not in "".join(p.read_text() for p in site.output.glob("*.*"))
    site.cli("gc", *site.connection, "--older-than=0s")
    assert not [*site.root.glob("runs/*"), *site.root.glob("caches/*"), *open_folder.iterdir()]
    assert as_account(site, state) == before


def test_a_node_without_user_namespaces_refuses_and_preflight_says_so(site, own):
    real, shim = as_account(site, "command -v bwrap"), site.lab.bin_dir / "bwrap"
    without = f"{real} --unshare-user --disable-userns --dev-bind / /"
    shim.write_text(f'#!/bin/sh\nexec {without} {real} "$@"\n')
    shim.chmod(0o755)
    ran = f"touch {own}/ran"
    cache = f"[caches.env]\nkey_files = ['README']\nbuild = '{ran}'"
    suite(site, ran, f"setup = '{ran}'\ncaches = ['env']\nretries = 1", before=cache)

    site.run(None, expect=3)
    told = site.cli("preflight", *site.connection, "--submit", "--suite=unit", expect=None)

    assert told.code
    for text in (evidence(site.output, "refused")["reason"], told.text):
        assert "allow user namespaces" in text
        assert "confine = false" in text
    assert not (own / "ran").exists()
    assert len(site.jobs()) == 2


@pytest.mark.extended
def test_several_nodes_are_refused_however_they_were_asked_for(site):
    suite(site, "echo ran", 'partition = "compute-0"\nsbatch_args = ["--ntasks=12"]')
    site.run(None, expect=3)
    assert "several nodes" in evidence(site.output, "refused")["reason"]
    assert "ran\n" not in site.log()


@pytest.mark.extended
def test_an_approved_commit_is_confined_by_default_with_its_setup_and_its_builds(site, own):
    def look(name):
        return tries({name: f"cat {own}/authorized_keys"})

    site.configure(
        f"[caches.env]\nkey_files = ['deps']\nbuild = '''{look('build')}'''\n"
        f"[suites.unit]\ncaches = ['env']\nsetup = '''{look('setup')}'''\n"
        f"command = '''{look('command')}'''\n",
        {"deps": "one"},
    )
    site.run(None, key="reviewed", output=site.folder / "reviewed")
    site.repo.git("checkout", "-q", "--detach")
    sha = site.repo.commit({"deps": "two"})
    site.repo.git("checkout", "-q", "main")

    site.run(None, f"--source-sha={sha}", "--approved-by=maria")

    assert site.log(site.folder / "reviewed").count(": worked") == 4
    assert answers(site) == dict.fromkeys(["build", "setup", "command"], "denied")
    assert "worked" not in site.log()
    assert site.result()["workload"]["confine"] is True
