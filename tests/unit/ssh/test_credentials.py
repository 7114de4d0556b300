import json
import os
import subprocess
import sys
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.ssh.credentials import remove_credentials, write_credentials
from slurmgate.ssh.keys import ClientKey
from slurmgate.ssh.routes import load_route
from tests.support.ssh_keys import make_key, ssh_keygen

LOGIN = {"hostname": "login.example", "user": "ci"}
JUMP = {"hostname": "gw.example", "user": "guest", "port": 2222, "identity": "gateway"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {name: make_key(folder / name) for name in ("cluster", "gateway", "host")}


@pytest.fixture
def secrets(keys):
    return {
        "config": json.dumps({"login": LOGIN, "jumps": [JUMP]}),
        "key": keys["cluster"].private,
        "gateway_key": keys["gateway"].private,
        "known_hosts": f"login.example,[gw.example]:2222 {keys['host'].public}",
    }


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ssh"


def hops(folder, alias="ci-slurm-login"):
    route = load_route(folder / "config", alias)
    return [(h.user, h.address, *(k.public.line for k in h.client_keys)) for h in route.hops]


def test_the_folder_is_private_and_each_hop_has_its_own_key(folder, secrets, keys):
    write_credentials(folder, **secrets)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()} == dict.fromkeys(
        ["config", "ssh_key", "gateway_key", "known_hosts"], 0o600
    )
    assert hops(folder) == [
        ("guest", "gw.example:2222", keys["gateway"].public),
        ("ci", "login.example:22", keys["cluster"].public),
    ]


def test_the_openssh_form_keeps_its_aliases(folder, secrets, keys):
    config = """
        Host hpc other
          HostName login.example
          ProxyJump guest@gw:2222
          UserKnownHostsFile ~/.ssh/known_hosts
        Host g*
          HostName gw.example
          IdentityFile ~/.ssh/gateway_key
        Host *
          User ci
          Compression yes
    """
    write_credentials(folder, **secrets | {"config": config})
    assert (
        hops(folder, "hpc")
        == hops(folder, "other")
        == [
            ("guest", "gw.example:2222", keys["gateway"].public),
            ("ci", "login.example:22", keys["cluster"].public),
        ]
    )


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.strip(),
        lambda text: "\ufeff" + text,
        lambda text: textwrap.indent(text, " \t"),
        lambda text: text.replace("\n", "\\n"),
        lambda text: text.replace("\n", "\\r\\n"),
    ],
)
def test_pasted_values_are_written_clean(folder, secrets, keys, paste):
    pasted = {name: paste(secrets[name]) for name in ("config", "key", "gateway_key")}
    write_credentials(folder, **pasted, known_hosts=paste(f"# pins\n{secrets['known_hosts']}\n"))
    assert (folder / "ssh_key").read_text() == keys["cluster"].private
    assert keys["host"].public in ssh_keygen("-F", "login.example", "-f", folder / "known_hosts")


@pytest.mark.parametrize(("kind", "form"), [("rsa", "PEM"), ("rsa", "RFC4716"), ("ecdsa", "PKCS8")])
def test_other_key_forms_are_read_unless_encrypted(tmp_path, kind, form):
    options = ["-m", form, *(["-b", "2048"] if kind == "rsa" else [])]
    key = make_key(tmp_path / "key", kind, *options)
    assert ClientKey.parse(key.private, "KEY").public.fingerprint == key.fingerprint
    ssh_keygen("-p", "-N", "passphrase", "-a", "1", "-m", form, "-f", key.path)
    with pytest.raises(InputError, match="KEY is encrypted"):
        ClientKey.parse(key.private, "KEY")


def test_a_pem_key_that_openssh_cannot_read_is_converted(folder, secrets, keys):
    pem = serialization.load_ssh_private_key(secrets["key"].encode(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_credentials(folder, **secrets | {"key": pem.decode()})
    assert ssh_keygen("-yf", folder / "ssh_key").strip() == keys["cluster"].public


def login(**changes):
    return json.dumps({"login": LOGIN | changes})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("config", " ", "SLURM_SSH_CONFIG is empty"),
        ("config", "{", "SLURM_SSH_CONFIG is not valid JSON"),
        pytest.param("config", "[" * 60000, "too deep", id="deep"),
        pytest.param("config", "#" * 70000, "larger than 64 KiB", id="large"),
        ("config", "[]", "not a JSON object"),
        ("config", "{}", "has no 'login'"),
        ("config", '{"login": 1, "login": 2}', "twice"),
        ("config", '{"login": {}, "jumps": {}}', "make jumps a list"),
        ("config", login(hostnme="a"), "Did you mean 'hostname'"),
        ("config", login(hostname="a\nProxyCommand x"), "not a host name"),
        ("config", login(hostname="-oProxyCommand=x"), "not a host name"),
        ("config", login(user="a\n"), "not a user name"),
        ("config", login(user="$(id)"), "not a user name"),
        ("config", login(port=True), "not a port"),
        ("config", login(identity=[]), "'cluster' or 'gateway'"),
        ("config", "Host a\n ProxyCommand x", "SLURM_SSH_CONFIG, line 2: ProxyCommand"),
        ("config", "Host a\n IdentityFile ~/.ssh/id_rsa", "neither key"),
        ("config", "Host *\n User a", "names 0 hosts"),
        ("config", lambda key: key.private, "SLURM_SSH_CONFIG holds a private key"),
        ("key", "", "SLURM_SSH_KEY is empty"),
        ("key", lambda key: key.public, "SLURM_SSH_KEY is a public key"),
        ("key", lambda key: key.private[:200], "SLURM_SSH_KEY is not a whole"),
        ("key", lambda key: key.private[:150] + key.private[200:], "SLURM_SSH_KEY is damaged"),
        ("gateway_key", None, "SLURM_GATEWAY_SSH_KEY is empty"),
        ("gateway_key", "x", "SLURM_GATEWAY_SSH_KEY is not"),
        ("known_hosts", "", "SLURM_KNOWN_HOSTS is empty"),
        ("known_hosts", lambda key: key.private, "SLURM_KNOWN_HOSTS holds a private key"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(folder, secrets, keys, name, value, message):
    value = value(keys["cluster"]) if callable(value) else value
    with pytest.raises(InputError, match=message) as caught:
        write_credentials(folder, **secrets | {name: value})
    assert not folder.exists()
    assert not any(line[:20] in str(caught.value) for line in secrets["key"].splitlines()[1:-1])


def test_an_unpinned_jump_is_refused(folder, secrets, keys):
    with pytest.raises(RefusedError, match=r"\[gw.example\]:2222 in SLURM_KNOWN_HOSTS"):
        write_credentials(folder, **secrets | {"known_hosts": f"login* {keys['host'].public}"})
    assert not folder.exists()


def test_a_second_setup_leaves_no_stale_key(folder, secrets):
    write_credentials(folder, **secrets)
    write_credentials(folder, **secrets | {"config": login(), "gateway_key": ""})
    assert sorted(os.listdir(folder)) == ["config", "known_hosts", "ssh_key"]
    assert len(hops(folder)) == 1


@pytest.mark.parametrize("name", ["config", "ssh_key", "known_hosts"])
def test_files_of_others_are_neither_overwritten_nor_removed(folder, secrets, name):
    folder.mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(InputError, match="not written by setup-ssh"):
        write_credentials(folder, **secrets)
    remove_credentials(folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {name: "mine"}


def test_symbolic_links_are_not_followed(tmp_path, folder, secrets):
    write_credentials(folder, **secrets)
    (tmp_path / "link").symlink_to(folder)
    with pytest.raises(InputError, match="symbolic link"):
        write_credentials(tmp_path / "link", **secrets)
    with pytest.raises(InputError, match="symbolic link"):
        remove_credentials(tmp_path / "link")
    (folder / "ssh_key").unlink()
    (folder / "ssh_key").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="not written by setup-ssh"):
        write_credentials(folder, **secrets)
    assert not (tmp_path / "elsewhere").exists()


def test_a_shared_folder_keeps_its_mode(folder, secrets):
    folder.mkdir()
    folder.chmod(0o1777)
    with pytest.raises(InputError, match="is shared"):
        write_credentials(folder, **secrets)
    assert folder.stat().st_mode & 0o7777 == 0o1777


def test_cleanup_removes_only_what_was_written(folder, secrets):
    write_credentials(folder, **secrets | {"config": login(), "gateway_key": None})
    (folder / "gateway_key").write_text("mine")
    (folder / "config").unlink()
    remove_credentials(folder)
    assert os.listdir(folder) == ["gateway_key"]


def test_cleanup_can_be_repeated_and_does_not_load_asyncssh(folder, secrets):
    write_credentials(folder, **secrets)
    program = """
        import pathlib, sys
        from slurmgate.ssh import credentials, openssh
        for _ in range(2):
            credentials.remove_credentials(pathlib.Path(sys.argv[1]))
        assert "asyncssh" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program), folder], check=True)
    assert not folder.exists()


@pytest.mark.parametrize(
    "options",
    [
        ["ed25519", "-a", "1"],
        ["ed25519", "-a", "1", "-Z", "chacha20-poly1305@openssh.com"],
        ["ed25519", "-a", "1", "-Z", "aes128-ctr"],
        ["ecdsa", "-m", "PEM"],
        ["ecdsa", "-m", "PKCS8"],
    ],
)
def test_an_encrypted_key_is_written_ready_for_use(tmp_path, folder, secrets, options):
    key = make_key(tmp_path / "key", *options, passphrase="sésame ouvre")
    secrets["key"] = key.private.replace("\n", "\\n")
    with pytest.raises(InputError, match="PASSPHRASE does not decrypt SLURM_SSH_KEY") as wrong:
        write_credentials(folder, **secrets, passphrase="open barley")
    assert "barley" not in str(wrong.value)
    assert not folder.exists()

    write_credentials(folder, **secrets, passphrase="sésame ouvre\n")

    assert ssh_keygen("-yf", folder / "ssh_key").split()[:2] == key.public.split()


def test_a_certificate_must_be_a_whole_one_for_this_user_key(folder, secrets, keys):
    authority = keys["host"]
    whole = authority.certify(keys["cluster"], "ci").read_text()
    for certificate, words in [
        (authority.certify(keys["gateway"], "ci").read_text(), "for another key"),
        (authority.certify(keys["cluster"], "ci", "-h").read_text(), "no whole user certificate"),
        (whole[:200], "no whole user certificate"),
        (keys["cluster"].public, "no whole user certificate"),
    ]:
        with pytest.raises(InputError, match=words):
            write_credentials(folder, **secrets, certificate=certificate)

    write_credentials(folder, **secrets, certificate=whole)
    assert (folder / "ssh_key-cert.pub").read_text().split() == whole.split()[:2]
    write_credentials(folder, **secrets)
    assert not (folder / "ssh_key-cert.pub").exists()
