"""ProxyCommand and Match, as centres' guides write them."""

import random
import subprocess

import pytest

from slurmgate.model.errors import InputError
from slurmgate.ssh.config import parse_config
from slurmgate.ssh.hosts import resolve
from slurmgate.ssh.route_forms import parse_blocks

GATE = [("u", "gate", 22)]


def jumps(command):
    config = parse_config(f"Host c\n ProxyCommand {command}\nHost *\n User u", "cfg")
    return [(h.user, h.hostname, h.port) for h in resolve(config, "c")[:-1]]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ssh -W %h:%p gate", GATE),
        ("ssh gate -W %h:%p", GATE),
        ("exec /usr/bin/ssh -qaxW '[%h]:%p' gate 2>/dev/null", GATE),
        ('ssh.exe -Y -W"%h:%p" %r@gate', GATE),
        ("ssh -o ForwardAgent=yes -o 'BatchMode yes' -e none gate -W %h:%p", GATE),
        ("ssh -q gate nc %h %p", GATE),
        ("ssh gate 'exec netcat -w 120 %h %p' 2> /dev/null", GATE),
        ("ssh -l me -p 2200 other@gate -W %h:%p", [("me", "gate", 2200)]),
        ("ssh me@gate -l other -oPort=7 -W %h:%p", [("me", "gate", 7)]),
        ("ssh -W %h:%p ssh://me@gate:7", [("me", "gate", 7)]),
        ("ssh -p 7 -W %h:%p ::1", [("u", "::1", 7)]),
        ("ssh -J outer -W %h:%p gate", [("u", "outer", 22), *GATE]),
    ],
)
def test_a_proxy_command_that_only_jumps_is_a_jump(command, expected):
    assert jumps(command) == expected


@pytest.mark.parametrize(
    "command",
    [
        "ssh gate",
        "ssh -W %h:%p",
        "ssh -W elsewhere:22 gate",
        "ssh -W %h:%p gate; true",
        "ssh -W %h:%p gate | tee log",
        "ssh -W %h:%p $(hostname)",
        "ssh -W %h:%p -l `id` gate",
        "ssh -W %h:%p -F other gate",
        "ssh -W %h:%p -o StrictHostKeyChecking=no gate",
        "ssh -W %h:%p -o UserKnownHostsFile=other gate",
        "ssh -W %h:%p -o 'ProxyCommand=nc %h %p' gate",
        "ssh gate nc -x proxy %h %p",
        "./ssh -W %h:%p gate",
        "sshpass ssh -W %h:%p gate",
    ],
)
def test_any_other_is_refused_with_its_line(command):
    with pytest.raises(InputError, match=r"cfg, line 2: .* is refused"):
        jumps(command)


@pytest.mark.parametrize("line", ["host c exec true", "!EXEC false", "exec=true", "final", "host"])
def test_a_match_that_cannot_be_decided_is_refused(line):
    with pytest.raises(InputError, match="line 1: Match"):
        parse_config(f"Match {line}", "cfg")


@pytest.mark.parametrize("seed", range(40))
def test_match_means_what_it_means_to_openssh(seed, tmp_path):
    pick = random.Random(seed).choice
    criteria = [
        *(f"host {names}" for names in ("c", "C", "*.example", "d,c.example", "*,!c", "login")),
        *("!host c", "originalhost c", "!originalhost d", "user ann", "user b*", "localuser *"),
    ]
    values = ["HostName %h.example", "HostName Login", "User ann", "User bob"]
    lines = []
    for number in range(6):
        match = f"Match {pick(criteria)} {pick(['', pick(criteria)])}".strip()
        lines += [pick([match, match, match, "Match all", "Host c", "Host d"])]
        lines += [pick(values), f"IdentityFile /key{number}"]
    text, destination = "\n".join(lines) + "\n", pick(["c", "c", "d", "bob@c"])
    (tmp_path / "config").write_text(text)

    shown = subprocess.check_output(["ssh", "-GTF", tmp_path / "config", destination], text=True)

    theirs = [line.split(" ", 1) for line in shown.splitlines()]
    (host,) = resolve(parse_config(text, "cfg"), destination)
    assert (host.hostname, host.user) == (dict(theirs)["hostname"], dict(theirs)["user"])
    keys = [value for name, value in theirs if name == "identityfile" and value[0] == "/"]
    assert [setting.values[0] for setting in host.identities] == keys


def test_setup_ssh_takes_both_keywords():
    blocks = parse_blocks(
        "Match host hpc\n HostName login.example\n"
        " ProxyCommand ssh -i ~/.ssh/gateway_key -W %h:%p gate.example\n"
        "Match host *.example\n User ci\n"
    )
    assert [(b.hostname, b.user, b.key_files, b.jump) for b in blocks.values()] == [
        ("gate.example", "ci", ("gateway_key",), None),
        ("login.example", "ci", ("ssh_key",), "hpc-jump-1"),
    ]
