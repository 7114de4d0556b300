"""A login host with certificates, a Latin-1 banner, old algorithms and tight limits."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from slurmgate.lab import Lab
from slurmgate.model.errors import ConnectionLostError, RefusedError
from slurmgate.ssh.routes import load_route
from slurmgate.ssh.stream import open_stream
from tests.support.ssh_keys import make_key


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ca, other, user = (make_key(folder / name) for name in ("ca", "other", "user"))
        host = make_key(folder / "host", "rsa", "-b", "2048")
        (folder / "banner").write_bytes(b"Bienvenue \xe0 bord\n")
        settings = [
            f"HostKey {host.path}",
            f"HostCertificate {ca.certify(host, 'cluster', '-h')}",
            f"TrustedUserCAKeys {ca.path}.pub",
            f"Banner {folder}/banner",
            "KexAlgorithms diffie-hellman-group14-sha256",
            "Ciphers aes256-ctr",
            "RekeyLimit 1M",
            "MaxSessions 1",
            "MaxStartups 1",
        ]
        folder.chmod(0o755)
        host.path.chmod(0o644 if folder.owner() == "root" else 0o600)  # sshd is not run as root
        with Lab.up(sshd_config=settings) as lab:
            ca.certify(user, lab.user)
            yield SimpleNamespace(lab=lab, ca=ca, other=other, user=user, host=host)


def write_config(site, folder, pins, alias="cluster"):
    keys = {name: getattr(site, name).public for name in ("ca", "other", "host")}
    (folder / "pins").write_text(pins.format(**keys) + "\n")
    (folder / "config").write_text(
        f"HostName 127.0.0.1\nPort {site.lab.login_port}\nUser {site.lab.user}\n"
        f"HostKeyAlias {alias}\nIdentityFile {site.user.path}\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/pins\nStrictHostKeyChecking yes\nBatchMode yes\n"
        "KexAlgorithms diffie-hellman-group14-sha256\n"
    )
    return folder / "config"


async def connects(config):
    """Whether the host is trusted. The one slot may still be taken by the connection before."""
    while True:
        try:
            stream = await open_stream(load_route(config, "c"), "head -c 3000000 /dev/zero")
        except RefusedError:
            return False
        except ConnectionLostError:
            await trio.sleep(0.05)
        else:
            async with stream:
                assert sum([len(chunk) async for chunk in stream]) == 3000000
            return True


def openssh_connects(config):
    while True:
        done = subprocess.run(["ssh", "-nF", config, "c", "true"], capture_output=True)
        if b"_exchange_identification" not in done.stderr:
            assert done.returncode == 0 or b"verification failed" in done.stderr, done.stderr
            return done.returncode == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("pins", "alias", "trusted"),
    [
        ("cluster {host}", "cluster", True),
        ("@cert-authority clu* {ca}", "cluster", True),
        ("@cert-authority * {other}\ncluster {host}", "cluster", True),
        ("@cert-authority * {ca}\ncluster {other}", "cluster", True),
        ("@cert-authority * {ca}", "elsewhere", False),
        ("@cert-authority * {other}", "cluster", False),
        ("@cert-authority * {host}", "cluster", False),
        ("cluster {ca}", "cluster", False),
        ("@cert-authority * {ca}\n@revoked * {ca}", "cluster", False),
        ("@cert-authority * {ca}\n@revoked * {host}", "cluster", False),
    ],
)
def test_trust_agrees_with_openssh(site, tmp_path, pins, alias, trusted):
    config = write_config(site, tmp_path, pins, alias)
    assert openssh_connects(config) is trusted
    assert trio.run(connects, config) is trusted


async def test_a_drop_by_maxstartups_may_be_retried(site, tmp_path):
    route = load_route(write_config(site, tmp_path, "cluster {host}"), "c")
    while True:
        with socket.create_connection(("127.0.0.1", site.lab.login_port)) as occupant:
            if occupant.recv(4) == b"SSH-":
                with pytest.raises(ConnectionLostError, match="login host"):
                    await open_stream(route, "true")
                return


async def test_a_jump_that_cannot_reach_the_login_host_may_be_retried(site):
    site.lab.stop("sshd-login")
    try:
        with pytest.raises(ConnectionLostError, match="from the hop before it: Connection refused"):
            await open_stream(load_route(site.lab.ssh_config, site.lab.ssh_host), "true")
    finally:
        site.lab.start("sshd-login")


def test_a_runner_whose_uid_has_no_name_can_connect(lab, tmp_path):
    code = (
        "import pwd, sys, slurmgate\n"
        "def nameless(uid): raise KeyError(uid)\n"
        "pwd.getpwuid = nameless\n"
        "cluster = slurmgate.Slurm(ssh_config=sys.argv[1], ssh_host='ci-slurm-login')\n"
        "print([check.detail for check in slurmgate.preflight(cluster) if not check.ok])"
    )
    bare = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    argv = [sys.executable, "-c", code, lab.ssh_config]

    assert subprocess.check_output(argv, env=bare | {"HOME": str(tmp_path)}) == b"[]\n"
