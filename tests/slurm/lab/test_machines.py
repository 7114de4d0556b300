"""Other users, other host names and other versions of Slurm."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest

from slurmgate.lab import Lab, cache, programs
from tests.support.labs import can_unshare, eventually, job_state, ssh, submit

VISIT = """
import os, subprocess
from slurmgate.lab import Lab, network, processes

with Lab.up() as lab:
    command = "(setsid env -i sleep 600 >&- 2>&- & echo $!); pwd; srun -p compute-0 -N2 pwd"
    argv = ["ssh", "-F", lab.ssh_config, lab.ssh_host, command]
    stray, *folders = subprocess.check_output(argv, text=True).split()
    assert folders == [str(lab.home)] * 3, folders
    shut = "shut" + "/in" * 1200
    lab.run("sh", "-c", f"mkdir -p {shut}/last; chmod 0 {shut} shut")
    ours = [each for each in network.listeners() if 0 <= each.port - lab.jump_port < 128]
    print(lab.uid, *{str(each.address) for each in ours})
assert not processes.find(int(stray)) and not lab.directory.exists()
"""


@pytest.fixture
def filled_cache():
    """Fetch for a lab that will have no network, and that needs nss_wrapper though ours may not."""
    programs.locate(accounting=False, release=None, nss_wrapper=True, progress=print)


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.skipif(os.geteuid() != 0, reason="every other test runs as an ordinary user")
@pytest.mark.parametrize("fetch", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_an_ordinary_user_can_have_a_lab(fetch):
    with Lab.up() as outer:  # its account is the ordinary user
        if outer.run("python3", "-c", "import tomllib", check=False).returncode:
            pytest.skip("the system's Python is older than 3.11")
        ours = ("slurmgate.lab", "slurmgate.model", "slurmgate.agent")
        for package in (*ours, "attr", "attrs", "cattrs"):
            source = importlib.import_module(package).__path__[0]
            shutil.copytree(source, outer.home / package.replace(".", "/"))
        shutil.copy(importlib.import_module("typing_extensions").__file__, outer.home)
        (outer.home / "slurmgate/__init__.py").touch()
        store = outer.home / ".cache/slurmgate-lab"
        outer.run("mkdir", "-p", store)
        if not fetch:
            for entry in cache.location().glob("*"):
                if entry.is_dir():
                    (store / entry.name).symlink_to(entry)
        outer.run("chown", "-hR", outer.user, outer.home, admin=True)
        proxies = [f"{k}={v}" for k, v in os.environ.items() if k.lower().endswith("_proxy")]
        done = outer.run("env", *proxies, "python3", "-c", VISIT)
    assert done.stdout.split() == [str(outer.uid), "127.0.0.1"]


@pytest.mark.skipif(not can_unshare(), reason="needs namespaces")
@pytest.mark.parametrize("hosts", ["127.0.1.1 box", "192.0.2.1 box", ""])
@pytest.mark.usefixtures("filled_cache")
def test_the_lab_stays_on_loopback_wherever_the_host_name_points(tmp_path, hosts):
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}\n")
    script = (
        "ip link set lo up; ip address add 192.0.2.1/32 dev lo; hostname box;"
        'mount --bind "$0" /etc/hosts; exec "$@"'
    )
    argv = ["unshare", "-mun", "sh", "-ec", script, tmp_path / "hosts", sys.executable, "-c", VISIT]
    assert subprocess.check_output(argv, text=True).split()[1:] == ["127.0.0.1"]


@pytest.mark.skipif(not can_unshare(), reason="needs namespaces")
def test_a_listener_beyond_loopback_is_refused():
    code = (
        "import os, socket; from slurmgate.lab import network;"
        "server = socket.create_server(('0.0.0.0', 5000));"
        "network.require_loopback(network.Ports(12000), [os.getpid()])"
    )
    argv = ["unshare", "--net", sys.executable, "-c", code]
    complaint = subprocess.run(argv, capture_output=True, text=True).stderr
    assert "would listen on 0.0.0.0 port 5000" in complaint
    assert "/etc/hosts" in complaint


@pytest.mark.extended
@pytest.mark.parametrize("release", [None, "trixie", "forky"])
def test_accounting_remembers_jobs(release):
    with Lab.up(accounting=True, release=release) as lab:
        first = submit(lab, "true")
        second = submit(lab, "exit 3", "--account=ci", "--qos=low", "--gpus=1")
        query = f"sacct -nPX -j {first},{second} -o account,qos,state,exitcode".split()
        expected = ["ci|normal|COMPLETED|0:0", "ci|low|FAILED|3:0"]
        eventually(lambda: lab.run(*query).stdout.split() == expected)
        refusal = lab.run("sbatch", "--account=other", "--wrap", "true", check=False)
        assert "Invalid account" in refusal.stderr


@pytest.mark.extended
@pytest.mark.parametrize(("release", "version"), [("trixie", "24.11"), ("forky", "26.05")])
def test_a_release_brings_its_slurm(release, version):
    with Lab.up(release=release) as lab:
        assert f" {version}." in ssh(lab, "sinfo --version").stdout
        script = "srun sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES'"
        job = submit(lab, script, "--hold", "-pcompute-0", "-N2", "--gres=gpu:1", "-oout")
        lab.stop("slurmctld")
        lab.start("slurmctld")
        lab.run("scontrol", "release", job)
        eventually(lambda: job_state(lab, job) == "COMPLETED")
        assert sorted((lab.home / "out").read_text().splitlines()) == ["n2 0", "n3 0"]
