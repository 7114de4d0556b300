import contextlib
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.model.errors import RefusedError
from slurmgate.ssh.pins import entries_for, find_pins
from tests.support.ssh_keys import make_key, ssh_keygen

FIELDS = [
    "a",
    "A,b",
    "[a]:2222",
    "*.x,!bad.x",
    "[*.x]:2?22",
    "@cert-authority *.x",
    "@revoked *",
    "#a",
]
NAMES = ["a", "b", "ab", "[a]:2222", "[a]:22", "n.x", "bad.x", "[n.x]:2022", "x"]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return [make_key(folder / str(number)).public for number in range(len(FIELDS))]


@pytest.mark.parametrize("hashed", [False, True])
def test_lines_are_found_as_ssh_keygen_finds_them(keys, hashed, tmp_path):
    file = tmp_path / "known_hosts"
    file.write_text("".join(f"{f}\t{k} a comment\n\n" for f, k in zip(FIELDS, keys, strict=True)))
    if hashed:
        ssh_keygen("-H", "-f", file)
        assert "|1|" in file.read_text()
    for name in NAMES:
        found = subprocess.run(["ssh-keygen", "-F", name, "-f", file], capture_output=True).stdout
        ours = {entry.key.line for entry in entries_for(file.read_text(), name)}
        assert ours == {key for key in keys if key.encode() in found}, name


def pinned(text, port=2222, alias=None):
    return [key.line for key in find_pins(text, "FILE", "a", port, alias).keys]


def test_a_bare_name_serves_only_a_port_without_its_own_pin(keys):
    assert pinned(f"a {keys[0]}") == [keys[0]]
    assert pinned(f"a {keys[0]}\n[a]:2222 {keys[1]}") == [keys[1]]
    with pytest.raises(RefusedError, match="No host key is pinned for a in FILE"):
        pinned(f"[a]:2222 {keys[0]}", port=22)


def test_a_host_key_alias_replaces_name_and_port(keys):
    assert pinned(f"[a]:2222 {keys[0]}\nsite {keys[1]}", alias="site") == [keys[1]]


@pytest.mark.parametrize("field", ["a", "[a]:2222", "*"])
def test_a_revocation_beats_a_pin(keys, field):
    text = f"a {keys[0]}\n@revoked {field} {keys[0]}\n"
    with pytest.raises(RefusedError, match=r"SHA256:.* is revoked"):
        pinned(text)
    assert pinned(text + f"a {keys[1]}") == [keys[1]]


def test_a_line_cut_anywhere_pins_nothing_and_spoils_no_other(keys):
    line = f"a {keys[0]}"
    for length in range(1, len(line)):
        with pytest.raises(RefusedError, match="cut short"):
            pinned(line[:length])
        assert pinned(f"{line[:length]}\na {keys[1]}") == [keys[1]]


PIECES = ["a", " ", "\n", "|1|", "|", "@revoked", "*", "!", "[", "ssh-rsa", "AAAA", "=", "é"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_text_without_a_key_never_pins(text):
    with contextlib.suppress(RefusedError):
        pytest.fail(f"pinned {pinned(text)}")
