"""pin, against the lab's jump and login hosts."""

import pytest
import trio

from slurmgate import InputError, RefusedError
from slurmgate.ssh import handshake
from slurmgate.ssh.keyscan import find_targets, scan
from slurmgate.ssh.routes import load_route
from tests.support.ssh_keys import make_key, ssh_keygen


@pytest.fixture
def logins(monkeypatch):
    """The port of each hop that is logged in to."""
    ports, real = [], handshake.open_hop

    def counted(hop, *rest):
        ports.append(hop.port)
        return real(hop, *rest)

    monkeypatch.setattr(handshake, "open_hop", counted)
    return ports


def look(host, variables, seen):
    trio.run(scan, find_targets(host, None, variables), seen.append)
    return seen


def lines(sightings):
    return "".join(f"{s.name} {key.line}\n" for s in sightings for key in s.keys)


def test_a_route_is_pinned_hop_by_hop(lab, logins):
    variables, first = dict(lab.ci_secrets, SLURM_KNOWN_HOSTS=""), []
    with pytest.raises(RefusedError, match="Pin that first"):
        look(lab.ssh_host, variables, first)
    assert (len(first), logins) == (1, [])

    jump, login = look(lab.ssh_host, variables | {"SLURM_KNOWN_HOSTS": lines(first)}, [])
    assert logins == [lab.jump_port]
    assert jump.status(jump.keys[0]) == "pinned"
    assert login.status(login.keys[0]) == "not pinned"
    assert load_route(lab.ssh_config, lab.ssh_host).hops[1].pins.keys[0] in login.keys


def test_a_jump_with_another_or_a_revoked_key_is_not_logged_in_to(lab, logins, tmp_path):
    [jump] = look(f"127.0.0.1:{lab.jump_port}", {}, [])
    name = find_targets(lab.ssh_host, None, lab.ci_secrets)[0].name
    revoked = "".join(f"@revoked {name} {key.line}\n" for key in jump.keys)
    for known_hosts in (f"{name} {make_key(tmp_path / 'other').public}", revoked):
        with pytest.raises(RefusedError, match="revoked or are not the pinned"):
            look(lab.ssh_host, dict(lab.ci_secrets, SLURM_KNOWN_HOSTS=known_hosts), [])
    assert not logins


def test_openssh_reads_the_lines_and_agrees_on_the_fingerprints(site, tmp_path):
    shown = site.cli("pin", "--ssh-config", site.ssh_config, site.lab.ssh_host).stdout
    (tmp_path / "shown").write_text(shown)
    theirs = [line.split()[1] for line in ssh_keygen("-lf", tmp_path / "shown").splitlines()]
    assert theirs == [line.split()[3] for line in shown.splitlines() if line.startswith("#")]
    assert shown.count("(pinned)") >= 2


@pytest.mark.parametrize("host", ["", "a b", "-oX", "host:0", "host:ssh"])
def test_a_bad_host_is_refused_before_any_connection(host):
    with pytest.raises(InputError):
        find_targets(host, None, {})
