import contextlib
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.ssh.config import parse_config
from slurmgate.ssh.hosts import resolve
from slurmgate.ssh.routes import direct_route, load_route
from tests.support.ssh_keys import make_key

AGREED = [
    "Host c\n HostName Login.Example\n User ci\n Port 2222",
    "hOsT=c\n\thostname = login\n USER=ci # the robot\n port\t022",
    'Host "c" d\n HostName "login"\n User \'ci\'\n IdentityFile "/a b/\\"key\\""',
    "Port 1\nHost c\n Port 2\n User one\nHost *\n User two\n HostName %h.example",
    "Host * !c\n User no\nHost ?\n User yes\nHost C\n Port 9",
    "Host !d\n User no\nHost [c]\n Port 9\nHost c*\n HostKeyAlias Cluster",
    "Host c\n IdentityFile /a\\ b\nHost *\n IdentityFile /c#d\n HostName ::1",
    "IgnoreUnknown Frob*\nFrobnicate yes\nHost c\n ServerAliveInterval 5\n ControlMaster auto",
]


def chain(text, alias="c"):
    return [(h.user, h.hostname, h.port) for h in resolve(parse_config(text, "cfg"), alias)]


@pytest.mark.parametrize("text", AGREED)
def test_a_config_means_what_it_means_to_openssh(text, tmp_path):
    (tmp_path / "config").write_text(text + "\n")
    shown = subprocess.check_output(["ssh", "-GT", "-F", tmp_path / "config", "c"], text=True)
    lines = [line.split(" ", 1) for line in shown.splitlines()]
    theirs = dict(lines)
    (host,) = resolve(parse_config(text, "cfg"), "c")
    assert (host.hostname, str(host.port), host.user, host.host_key_alias) == (
        theirs["hostname"],
        theirs["port"],
        theirs["user"],
        theirs.get("hostkeyalias"),
    )
    files = [value for name, value in lines if name == "identityfile" and value[0] != "~"]
    assert [setting.values[0] for setting in host.identities] == files


def test_every_option_that_openssh_prints_is_known():
    shown = subprocess.check_output(["ssh", "-GT", "-F", "/dev/null", "c"], text=True)
    for line in shown.splitlines():
        try:
            parse_config(line, "cfg")
        except InputError as error:
            assert "is refused" in str(error)


def test_only_the_first_jump_of_a_list_keeps_its_own_jump():
    text = """
        Host c
          ProxyJump a,ssh://me@b:2200,[::1]:7
        Host a
          ProxyJump outer
        Host b
          ProxyJump unused
          Port 1
        Host *
          User u
    """
    assert chain(text) == [
        ("u", "outer", 22), ("u", "a", 22), ("me", "b", 2200), ("u", "::1", 7), ("u", "c", 22)
    ]  # fmt: skip


@pytest.mark.parametrize("none", ["ProxyJump none", "ProxyCommand none"])
def test_a_jump_can_be_turned_off(none):
    assert len(chain(f"Host gw\n {none}\nHost *\n ProxyJump gw")) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ProxyCommand nc %h %p", "ProxyCommand is refused"),
        ("Host other\n proxycommand=ssh -F /x -W '[%h]:%p' gw", "line 2: ProxyCommand is refused"),
        ("Match exec true", "Match is refused"),
        ("Include other", "Include is refused"),
        ("LocalCommand true", "LocalCommand is refused"),
        ("KnownHostsCommand true", "KnownHostsCommand is refused"),
        ("PKCS11Provider x.so", "PKCS11Provider is refused"),
        ("StrictHostKeyChecking NO", "StrictHostKeyChecking NO is refused"),
        ('StrictHostKeyChecking "accept-new"', "accept-new is refused"),
        ("NoHostAuthenticationForLocalhost yes", "NoHostAuthenticationForLocalhost yes is"),
        ("UserKnownHostsFile none", "UserKnownHostsFile without a real file"),
        ("UserKnownHostsFile /dev/null", "UserKnownHostsFile without a real file"),
        ("IgnoreUnknown *\nProxyCommand x", "ProxyCommand is refused"),
        ("HostNmae x", "Did you mean HostName"),
        ("User", "User has no value"),
        ("User a b", "takes one value"),
        ('User "a', "quote is not closed"),
        ("User a\0", "control character"),
        ("User -oProxyCommand=x", "not a user name"),
        ("HostName a;b", "not a host name"),
        ("HostName a:22", "not a host name"),
        ("HostName %z", "%z is not understood"),
        ("Port 65536", "not a port"),
        ("ProxyJump gw", "loops back to gw"),
        ("Host c\n ProxyJump a\nHost a\n ProxyJump c", "loops back to c"),
        ("Host c\n ProxyJump a,,b", "not a host name"),
        ("Host c\n ProxyJump " + ",".join("abdefghij"), "more than 8 hops"),
    ],
)
def test_what_is_wrong_is_named(text, message):
    with pytest.raises(InputError, match=message):
        chain(text)


WORDS = [
    "Host",
    "HostName",
    "User",
    "Port",
    "ProxyJump",
    "HostKeyAlias",
    "c",
    "*",
    "!",
    "%",
    "%h",
    "@",
    ":",
    ",",
    "[",
    "]",
    "=",
    "#",
    "\\",
    '"',
    "'",
    "2",
    "é",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([*WORDS, " ", " ", "\n", "\t", "\x85"])).map("".join) | st.text())
def test_any_text_gives_a_route_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert chain(text)


@pytest.fixture
def key(tmp_path):
    key = make_key(tmp_path / "key")
    (tmp_path / "pins").write_bytes(b"# caf\xe9\r\n" + f"c {key.public}\r\n".encode())
    return key


def load(tmp_path, text, alias="c"):
    (tmp_path / "config").write_text(text.replace("DIR", str(tmp_path)))
    return load_route(tmp_path / "config", alias)


def test_paths_take_a_tilde_and_tokens(tmp_path, key, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    key.path.rename(tmp_path / "u@c%22")
    text = "\ufeffUser u\r\nIdentityFile ~/gone\r\nIdentityFile ~/%r@%h%%%p\r\n"
    (hop,) = load(tmp_path, text + "UserKnownHostsFile %d/gone %d/pins").hops
    assert [k.public.line for k in hop.client_keys] == [key.public]
    assert [k.line for k in hop.pins.keys] == [key.public]
    assert "PRIVATE" not in repr(hop)


def test_the_users_own_files_never_count(tmp_path, key, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"c,gw {key.public}\n")
    (tmp_path / ".ssh/id_ed25519").write_text(key.private)
    with pytest.raises(InputError, match="no IdentityFile"):
        load(tmp_path, "UserKnownHostsFile DIR/pins")
    with pytest.raises(RefusedError, match="No host key is pinned for gw"):
        load(tmp_path, "IdentityFile DIR/key\nHost c\n ProxyJump gw\n UserKnownHostsFile DIR/pins")


def test_unusable_files_are_named(tmp_path, key):
    os.mkfifo(tmp_path / "fifo")
    for line, message in [
        ("IdentityFile DIR/gone", "gone does not exist"),
        ("IdentityFile DIR", "Is a directory"),
        ("IdentityFile DIR/fifo", "not a whole private key"),
        ("IdentityFile /dev/zero", "larger than 32 KiB"),
        ("IdentityFile ${HOME}/key", "not expanded"),
        ("IdentityFile DIR/key\nCertificateFile DIR/key.pub", "certifies none"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, f"UserKnownHostsFile DIR/pins\n{line}")
    with pytest.raises(InputError, match="setup-ssh"):
        load_route(tmp_path / "gone", "c")


def test_a_mistyped_alias_gets_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"no Host clustr\. Did you mean 'cluster'"):
        load(tmp_path, "Host cluster\n User u", "clustr")


def test_a_route_from_memory_is_checked(key):
    good = {"hostname": "h", "port": 22, "user": "u", "private_key": key.private}
    assert direct_route(**good, host_key=key.public).hops[0].address == "h:22"
    with pytest.raises(InputError, match="not a public key"):
        direct_route(**good, host_key=key.public[:-8])
