"""The arguments that we give ssh, and what is made of its errors."""

import pytest

from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    InputError,
)
from slurmgate.ssh.openssh import explain_failure, ssh_command


@pytest.mark.parametrize(
    ("stderr", "expected"),
    [
        ("ssh: Could not resolve hostname h: Name or service not known", InfrastructureError),
        ("Could not resolve hostname h: Temporary failure in name resolution", ConnectionLostError),
        ("u@gw: Permission denied (publickey).\nConnection closed by UNKNOWN", InfrastructureError),
        ("kex_exchange_identification: read: Connection reset by peer", ConnectionLostError),
        ("Timeout, server h not responding.", ConnectionLostError),
        ("sh: python3: not found\x1b[2J", InfrastructureError),
        ("", ConnectionLostError),
    ],
)
def test_other_failures_are_sorted(stderr, expected):
    error = explain_failure("h", stderr)
    assert type(error) is expected
    assert str(error).isprintable()


@pytest.mark.parametrize("host", ["", "-oProxyCommand=x", "u@-h", "a b", "a\n", "$(id)"])
def test_a_host_cannot_be_an_option(host):
    with pytest.raises(InputError, match="not an SSH host"):
        ssh_command(host, "true")
