"""Logins by certificate, on a real sshd that trusts a real authority and no bare key."""

import json
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import trio

import slurmgate
from slurmgate.model.errors import ConnectionLostError, InfrastructureError, RefusedError
from slurmgate.ssh.certificates import Certificate
from slurmgate.ssh.login import Login
from slurmgate.ssh.renewal import Renewal
from tests.support.ci_scripts import SCRIPTS, call, step_variables
from tests.support.command import Command
from tests.support.labs import eventually
from tests.support.outcomes import side_file
from tests.support.relay import Relay
from tests.support.site import Site
from tests.support.ssh_keys import KeyFile, make_key, ssh_keygen

PASSPHRASE = "correct horse $taple"
EXPIRED = "20200101Z:20200102Z"


@pytest.fixture(scope="module")
def authority():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield make_key(Path(folder, "ca"))


@pytest.fixture(scope="module")
def centre(make_lab, authority):
    with make_lab(sshd_config=[f"TrustedUserCAKeys {authority.path}.pub"]) as lab:
        yield lab


class Account(Site):
    """A runner whose key the centre knows only through certificates. It connects by a relay."""

    def __init__(self, lab, folder, authority, relay):
        super().__init__(lab, folder)
        self.authority, self.relay = authority, relay
        self.own = make_key(folder / "id")
        self.ssh_config = folder / "ssh/config"
        self.renewals = folder / "renewals"
        self.renewals.touch()

    def set_up(self, **variables):
        host = {"hostname": "127.0.0.1", "user": self.lab.user}
        jump = host | {"port": self.relay.port, "identity": "gateway"}
        route = {"login": host | {"port": self.lab.login_port}, "jumps": [jump]}
        pins = self.lab.known_hosts.read_text()
        secrets = self.lab.ci_secrets | {
            "SLURM_SSH_CONFIG": json.dumps(route),
            "SLURM_SSH_KEY": self.own.private,
            "SLURM_KNOWN_HOSTS": pins.replace(f":{self.lab.jump_port} ", f":{self.relay.port} "),
        }
        return self.cli("setup-ssh", "--directory", self.folder / "ssh", env=secrets | variables)

    def certificate(self, validity="+1h", principal=None):
        return self.authority.certify(self.own, principal or self.lab.user, "-V", validity)

    def renew(self, validity):
        """A command for --ssh-renew, which also keeps each certificate that it gets."""
        return (
            f"ssh-keygen -q -s {self.authority.path} -I ci -n {self.lab.user} -V {validity} "
            f'"$SLURMGATE_KEY_FILE" && cat "$SLURMGATE_CERTIFICATE_FILE" >>{self.renewals}'
        )

    @property
    def issued(self):
        return [Certificate.find(line) for line in self.renewals.read_text().splitlines()]

    def login(self, renew=None, warn=pytest.fail):
        return Login(self.ssh_config, self.lab.ssh_host, None, renew and Renewal(renew, warn))


@pytest.fixture
def account(centre, authority, tmp_path):
    with Relay(centre.jump_port) as relay, Account(centre, tmp_path, authority, relay) as made:
        yield made


def connect(login):
    async def whoami():
        async with await login.open("id -un") as stream:
            return b"".join([chunk async for chunk in stream]).decode().strip()

    return trio.run(whoami)


def outlive(certificate):
    time.sleep(max(0, certificate.valid_before + 0.5 - time.time()))


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
@pytest.mark.parametrize("place", ["own variable", "after the key"])
def test_setup_ssh_writes_a_certificate_that_both_clients_use(account, kind, place):
    account.own = make_key(account.folder / kind, kind, *(["-b", "2048"] if kind == "rsa" else []))
    certificate = account.certificate().read_text()
    if place == "own variable":
        account.set_up(SLURM_SSH_CERTIFICATE=certificate)
    else:
        account.set_up(SLURM_SSH_KEY=account.own.private + certificate)

    assert connect(account.login()) == account.lab.user
    subprocess.run(["ssh", "-nF", account.ssh_config, account.lab.ssh_host, "true"], check=True)


def test_an_encrypted_key_runs_a_job_and_its_passphrase_goes_nowhere(account):
    account.set_up(SLURM_SSH_CERTIFICATE=account.certificate().read_text())
    ssh_keygen("-p", "-a", "1", "-N", PASSPHRASE, "-f", account.folder / "ssh/ssh_key")
    assert "SLURM_SSH_KEY_PASSPHRASE" in account.run("true", expect=2, key="none").stderr
    (account.folder / "ssh/ssh_key-cert.pub").unlink()
    seen = account.folder / "seen"
    renew = f'env >{seen}; cp {account.own.path}-cert.pub "$SLURMGATE_CERTIFICATE_FILE"'

    done = account.run("env", "--ssh-renew", renew, env={"SLURM_SSH_KEY_PASSPHRASE": PASSPHRASE})

    written = [path for path in account.folder.rglob("*") if path.is_file()]
    written += [path for path in account.root.rglob("*") if path.is_file()]
    assert seen in written
    assert [path for path in written if PASSPHRASE.encode() in path.read_bytes()] == []
    assert PASSPHRASE not in done.text
    cluster = account.cluster(ssh_key_passphrase=PASSPHRASE)
    assert PASSPHRASE not in repr(cluster)
    assert [check.detail for check in slurmgate.preflight(cluster) if not check.ok] == []


@pytest.mark.parametrize(
    ("validity", "principal", "cause"),
    [
        (EXPIRED, None, "its certificate expired at 2020-01-02 00:00:00 UTC"),
        ("20900101Z:20900102Z", None, "not valid before 2090-01-01"),
        ("always:forever", "someone", "with a certificate for someone"),
    ],
)
def test_a_rejected_certificate_is_named_as_the_cause(account, validity, principal, cause):
    account.set_up(SLURM_SSH_CERTIFICATE=account.certificate(validity, principal).read_text())
    stderr = account.run("true", expect=7).stderr
    assert cause in stderr
    assert "authorized_keys" not in stderr


def test_each_connection_reads_the_key_and_certificate_again(account):
    account.set_up(SLURM_SSH_CERTIFICATE=account.certificate().read_text())
    login, key = account.login(), account.folder / "ssh/ssh_key"
    connect(login)

    shutil.copy(account.certificate(EXPIRED), f"{key}-cert.pub")
    with pytest.raises(InfrastructureError, match="expired"):
        connect(login)

    account.own = make_key(account.folder / "next")
    shutil.copy(account.own.path, key)
    shutil.copy(account.certificate(), f"{key}-cert.pub")
    assert connect(login) == account.lab.user


@pytest.mark.parametrize("name", ["ssh_key", "ssh_key-cert.pub"])
def test_a_half_written_file_does_not_lock_a_run_out(account, name):
    account.set_up(SLURM_SSH_CERTIFICATE=account.certificate().read_text())
    login, path = account.login(), account.folder / "ssh" / name
    connect(login)
    path.write_text(path.read_text()[:90])
    assert connect(login) == account.lab.user


@pytest.mark.parametrize(("held", "renewals"), [(None, 1), (EXPIRED, 1), ("+20s", 1), ("+1h", 0)])
def test_renewal_runs_only_when_it_is_due(account, held, renewals):
    account.set_up(SLURM_SSH_CERTIFICATE=account.certificate(held).read_text() if held else "")
    login = account.login(account.renew("+1h"))
    assert [connect(login), connect(login)] == [account.lab.user] * 2
    assert len(account.issued) == renewals
    account.cli("cleanup-ssh", "--directory", account.folder / "ssh")
    assert not (account.folder / "ssh").exists()


def test_renewal_may_write_the_key_too(account):
    account.set_up()
    (account.folder / "ssh/ssh_key").unlink()
    renew = f'ssh-keygen -q -t ed25519 -N "" -f "$SLURMGATE_KEY_FILE" && {account.renew("+1h")}'
    assert connect(account.login(renew)) == account.lab.user


def test_controllers_that_share_a_config_renew_once(account):
    account.set_up()

    async def log_in():
        await (await account.login(f"sleep 0.3; {account.renew('+1h')}").open("true")).aclose()

    async def together():
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(log_in)

    trio.run(together)
    assert len(account.issued) == 1


def test_renewal_cannot_change_the_pins(account):
    account.set_up()
    pins = account.folder / "ssh/known_hosts"
    right = pins.read_text()
    pins.write_text(right.replace(" ".join(right.split()[-2:]), account.own.public))
    login = account.login(f"{account.renew('+1h')}; printf %s {shlex.quote(right)} >{pins}")
    with pytest.raises(RefusedError, match="not the pinned one"):
        connect(login)


def test_a_failed_renewal_is_an_outage_once_a_login_has_worked(account, monkeypatch):
    monkeypatch.setattr("slurmgate.ssh.login.ABOUT_TO_EXPIRE", 7200)
    account.set_up(SLURM_SSH_CERTIFICATE=account.certificate("+1h").read_text())
    warnings = []
    login = account.login("echo the authority is down >&2; exit 4", warnings.append)
    assert connect(login) == account.lab.user
    assert "still valid" in warnings[0]

    shutil.copy(account.certificate(EXPIRED), account.folder / "ssh/ssh_key-cert.pub")
    with pytest.raises(ConnectionLostError, match="exited 4: the authority is down"):
        connect(login)


def test_renewal_runs_nothing_from_the_checkout(account):
    account.set_up()
    ran = account.folder / "ran"
    account.repo.commit({"renew": f"#!/bin/sh\ntouch {ran}\n"})
    (account.repo.path / "renew").chmod(0o755)
    path = {"PATH": ":.:/usr/bin:/bin"}

    done = account.run("true", "--ssh-renew", "./renew || sh renew || renew", expect=7, env=path)

    assert "exited 127" in done.stderr
    assert "absolute paths" in done.stderr
    assert not ran.exists()
    assert account.jobs() == []


def test_your_own_ssh_is_renewed_for_too(account):
    account.set_up()
    wrapper = account.folder / "bin/ssh"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {account.ssh_config} "$@"\n')
    wrapper.chmod(0o755)
    key = KeyFile(account.folder / "ssh/ssh_key")
    renew = f"ssh-keygen -s {account.authority.path} -I ci -n {account.lab.user} {key.path}"
    flags = ["--ssh-host", account.lab.ssh_host, "--remote-root", account.root]
    account.cli("list", *flags, "--ssh-renew", renew, env={"PATH": f"{wrapper.parent}:/usr/bin"})


def test_a_bare_finalize_renews_and_cancels(account):
    account.set_up()
    account.run("sleep 600", "--detach", "--ssh-renew", account.renew("+1h"))
    shutil.copy(account.certificate(EXPIRED), account.folder / "ssh/ssh_key-cert.pub")

    account.cli("finalize", "--cancel-if-active", expect=None)

    assert account.result()["outcome"] == "cancelled"
    assert len(account.issued) == 2
    assert account.live_jobs() == []


def test_the_actions_clean_up_renews_after_its_run_step_was_killed(account):
    variables = step_variables(account.folder) | {
        "ACTION_SSH_RENEW": account.renew("+1h"),
        "ACTION_OUTPUT": str(account.output),
        "ACTION_ARGUMENTS": f"--remote-root {account.root} -- sh -c 'echo ready; sleep 600'",
    }
    folder = Path(variables["ACTION_HOME"], "ssh")
    ssh_keygen("-p", "-a", "1", "-N", PASSPHRASE, "-f", account.own.path)
    secrets = {"SLURM_SSH_KEY": account.own.private, "SLURM_SSH_KEY_PASSPHRASE": PASSPHRASE}
    account.cli("setup-ssh", "--directory", folder, env=account.lab.ci_secrets | secrets)
    step = Command(["bash", SCRIPTS / "action/run.sh"], account.repo.path, variables, folder.parent)
    try:
        step.wait_for("ready\n")
    finally:
        step.kill()
    shutil.copy(account.certificate(EXPIRED), folder / "ssh_key-cert.pub")
    del variables["ACTION_SSH_RENEW"]

    finalize = ("finalize", "--cancel-if-active")
    done = call("action/slurmgate.sh", *finalize, env=variables, cwd=account.repo.path)

    assert done.returncode == 0, done.stderr
    assert [job["state"] for job in account.jobs()] == ["CANCELLED"]


@pytest.mark.extended
def test_a_run_outlives_three_certificates_and_dropped_connections(account):
    account.set_up()
    release = side_file(account, "release")
    script = f"echo started; until [ -e {release} ]; do sleep 0.2; done; echo finished"
    run = account.start(script, "--ssh-renew", account.renew("+10s")).wait_for("started\n")

    for _ in range(3):
        count = len(account.issued)
        outlive(account.issued[-1])
        account.relay.reset()
        eventually(lambda count=count: len(account.issued) > count)
    release.touch()
    run.wait(0)

    assert len(account.issued) >= 4
    assert account.log().split() == ["started", "finished"]
    assert len(account.jobs()) == 1

    count = len(account.issued)
    outlive(account.issued[-1])
    account.finalize(output=account.folder / "later")  # with the route, but no --ssh-renew
    assert account.result(account.folder / "later")["outcome"] == "passed"
    assert len(account.issued) > count
