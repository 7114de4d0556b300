"""The real ssh, with the folder that setup-ssh writes and with the arguments that we give it."""

import socket
import subprocess

import pytest

from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    RefusedError,
)
from slurmgate.ssh.credentials import write_credentials
from slurmgate.ssh.openssh import explain_failure, ssh_command
from slurmgate.ssh.routes import load_route

UNHELPFUL = """
StrictHostKeyChecking no
NoHostAuthenticationForLocalhost yes
RequestTTY force
RemoteCommand false
SessionType none
StdinNull yes
LogLevel QUIET
ForwardAgent yes
"""


def run(command):
    return subprocess.run(command, input="~.\n", capture_output=True, text=True, timeout=60)


def own_ssh(lab, folder, first_lines, command="true"):
    (folder / "config").write_text(f"{first_lines}\n{UNHELPFUL}\n{lab.ssh_config.read_text()}")
    ssh, *arguments = ssh_command("ci-slurm-direct", command)
    return run([ssh, "-F", folder / "config", *arguments])


@pytest.mark.parametrize("name", ["plain", "with space", "100%h", 'l\'été "q" \\ #$x'])
def test_openssh_can_use_the_written_folder_and_pins_each_hop(lab, tmp_path, name):
    folder, secrets = tmp_path / name, lab.ci_secrets
    write_credentials(
        folder,
        config=secrets["SLURM_SSH_CONFIG"],
        key=secrets["SLURM_SSH_KEY"],
        known_hosts=secrets["SLURM_KNOWN_HOSTS"],
        gateway_key=secrets["SLURM_GATEWAY_SSH_KEY"],
    )
    assert load_route(folder / "config", lab.ssh_host) == load_route(lab.ssh_config, lab.ssh_host)
    command = ["ssh", "-F", folder / "config", lab.ssh_host, "echo hi"]
    assert run(command).stdout == "hi\n"
    for only_pin in secrets["SLURM_KNOWN_HOSTS"].splitlines():
        (folder / "known_hosts").write_text(only_pin + "\n")
        assert type(explain_failure("host", run(command).stderr)) is RefusedError


def test_an_unhelpful_config_still_gives_a_plain_byte_stream(lab, tmp_path):
    done = own_ssh(lab, tmp_path, "", 'cat; test -t 0 || echo "plain$SSH_AUTH_SOCK"')
    assert (done.returncode, done.stdout) == (0, "~.\nplain\n")


def test_the_users_own_proxy_command_is_used(lab, tmp_path):
    proxy = f"touch {tmp_path}/used && ssh -F {lab.ssh_config} -W %h:%p ci-slurm-jump"
    assert own_ssh(lab, tmp_path, f"ProxyCommand sh -c '{proxy}'").returncode == 0
    assert (tmp_path / "used").exists()


def test_real_failures_are_sorted_and_keep_their_words(lab, tmp_path):
    jump_key = lab.known_hosts.read_text().splitlines()[0].split(" ", 1)[1]
    (tmp_path / "wrong").write_text(f"[127.0.0.1]:{lab.login_port} {jump_key}\n")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for line, expected, words in [
            ("UserKnownHostsFile /dev/null", RefusedError, "No ED25519 host key is known"),
            (f"UserKnownHostsFile {tmp_path}/wrong", RefusedError, "SHA256:"),
            ("User x_x", InfrastructureError, "Permission denied"),
            (f"Port {unused.getsockname()[1]}", ConnectionLostError, "Connection refused"),
            ("Port none", InfrastructureError, "Bad port"),
        ]:
            error = explain_failure("hpc", own_ssh(lab, tmp_path, line).stderr)
            assert (type(error), words in str(error)) == (expected, True), error
