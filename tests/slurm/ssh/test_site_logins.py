"""What centres put in the way of a login: PAM steps, forced commands and their config snippets."""

import contextlib
import os
import pwd
import socket
import subprocess

import pytest

from tests.support.labs import eventually
from tests.support.ssh_keys import make_key


@contextlib.contextmanager
def second_sshd(site, folder, *settings, pam=None):
    """Send the site's connections to a copy of the lab's login server that has these settings."""
    lab = site.lab
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    usual = (lab.directory / "sshd/login.conf").read_text()
    usual = usual.replace(f":{lab.login_port}\n", f":{port}\n")
    (folder / "sshd.conf").write_text("\n".join([*settings, usual]))
    sshd = os.readlink(f"/proc/{lab.pid('sshd-login')}/exe")
    argv = [sshd, "-D", "-e", "-f", folder / "sshd.conf"]
    if pam:  # its rules are seen in a mount namespace of its own, and nowhere else
        (folder / "pam.d").mkdir()
        rest = "account required pam_permit.so\nsession required pam_permit.so\n"
        (folder / "pam.d/sshd").write_text(f"{pam}\n{rest}")
        mount = f'mount --bind {folder}/pam.d /etc/pam.d && exec "$@"'
        argv = ["unshare", "--map-current-user", "--keep-caps", "-m", "sh", "-c", mount, "-", *argv]
    account = {"user": lab.uid, "group": pwd.getpwuid(lab.uid).pw_gid, "extra_groups": []}
    log = site.folder / "sshd.log"
    site.ssh_config = site.folder / "config"
    site.ssh_config.write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {lab.user}\nIdentityFile {lab.cluster_key}\n"
        f"HostKeyAlias [127.0.0.1]:{lab.login_port}\nUserKnownHostsFile {lab.known_hosts}\n"
        "IdentitiesOnly yes\n"
    )
    with log.open("w") as stderr:
        server = subprocess.Popen(argv, stderr=stderr, **(account if os.geteuid() == 0 else {}))
    try:
        eventually(lambda: "listening" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield log
    finally:
        server.terminate()
        server.wait()


PAM = ("UsePAM yes", "KbdInteractiveAuthentication yes")
BOTH = (*PAM, "AuthenticationMethods publickey,keyboard-interactive")
NOTICE = "auth optional pam_echo.so Maintenance on Friday"
PASSWORD = "auth required pam_exec.so expose_authtok /bin/false"


def openssh_logs_in(site):
    argv = ["ssh", "-nF", site.ssh_config, site.lab.ssh_host, "true"]
    return subprocess.run(argv, start_new_session=True, capture_output=True).returncode == 0


@pytest.mark.parametrize("before", ["", NOTICE])
def test_a_key_and_then_a_step_with_no_prompts(site, open_folder, before):
    with second_sshd(site, open_folder, *BOTH, pam=f"{before}\nauth required pam_permit.so") as log:
        site.run("true")
        assert "Accepted keyboard-interactive/pam" in log.read_text()
        assert openssh_logs_in(site)


@pytest.mark.parametrize(
    ("pam", "cause"),
    [
        (PASSWORD, "needs a person: it asks 'Password:'"),
        ("auth required pam_deny.so", "at its keyboard-interactive step"),
    ],
)
def test_a_step_that_asks_or_refuses_is_named(site, open_folder, pam, cause):
    with second_sshd(site, open_folder, *BOTH, pam=pam):
        stderr = site.run("true", expect=7).stderr
    assert cause in stderr
    assert "authorized_keys" not in stderr


def test_a_rejected_key_is_not_followed_by_a_password_attempt(site, open_folder):
    with second_sshd(site, open_folder, *PAM, "LogLevel DEBUG1", pam=PASSWORD) as log:
        stranger = str(make_key(site.folder / "stranger").path)
        text = site.ssh_config.read_text()
        site.ssh_config.write_text(text.replace(str(site.lab.cluster_key), stranger))
        assert "authorized_keys" in site.run("true", expect=7).stderr
        assert "method publickey" in log.read_text()
        assert "method keyboard-interactive" not in log.read_text()


@pytest.mark.parametrize(
    ("forced", "words"),
    [
        ('echo "Rejected by policy: $SSH_ORIGINAL_COMMAND"; exit 1', "Rejected by policy: sh -c"),
        ("echo Only rsync is allowed", "Only rsync is allowed"),
        ("internal-sftp", "sftp connections only"),
    ],
)
def test_a_forced_command_is_named_by_run_and_preflight(site, open_folder, forced, words):
    with second_sshd(site, open_folder, f"ForceCommand {forced}"):
        said = [site.run("true", expect=7), site.cli("preflight", *site.connection, expect=7)]
    for command in said:
        assert words in " ".join(command.text.split())
        assert "forced command" in " ".join(command.text.split())


def test_a_centres_snippet_is_followed_and_nothing_is_run(site):
    lab, ran = site.lab, site.folder / "ran"
    site.ssh_config = site.folder / "config"
    site.ssh_config.write_text(
        f"Host {lab.ssh_host}\n HostName 127.0.0.1\n Port {lab.login_port}\n"
        f" IdentityFile {lab.cluster_key}\n"
        f" ProxyCommand ssh -q -i {lab.gateway_key} -p {lab.jump_port} -W %h:%p %r@127.0.0.1\n"
        f"Match host 127.0.0.*\n User {lab.user}\n UserKnownHostsFile {lab.known_hosts}\n"
    )
    (site.folder / "bin").mkdir()
    (site.folder / "bin/ssh").write_text(f"#!/bin/sh\ntouch {ran}\n")
    (site.folder / "bin/ssh").chmod(0o755)

    site.run("true", env={"PATH": f"{site.folder}/bin:{os.environ['PATH']}"})

    assert not ran.exists()
    assert f"127.0.0.1:{lab.jump_port}" in (site.output / "result.json").read_text()
