"""The very first connection of a run stalls."""

import pytest

import slurmgate
from tests.support.relay import Relay, relayed_config


@pytest.mark.extended
def test_a_stalled_first_connection_gets_a_second_try(site):
    with Relay(site.lab.jump_port) as relay:
        site.ssh_config = relayed_config(site.lab, relay, site.folder)
        relay.stall_after(100, "down")
        result = slurmgate.run(site.cluster(), site.request("true"))

    assert result.passed, result.reason
    assert relay.fired == 1
