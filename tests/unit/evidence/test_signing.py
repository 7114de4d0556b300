"""The keys and the arguments that signing and verify accept."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from slurmgate import InputError
from slurmgate.evidence.keys import PublicKey, SigningKey
from slurmgate.evidence.verification import verify
from tests.support.ssh_keys import make_key

PEM = serialization.Encoding.PEM


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "signing-key")


@pytest.mark.parametrize(
    "paste", [str, lambda t: "\ufeff" + t.replace("\n", "\r\n"), lambda t: t.replace("\n", "\\n")]
)
def test_openssh_and_pem_keys_as_people_paste_them(key, paste):
    made = Ed25519PrivateKey.generate()
    pem = (
        made.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        made.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo),
    )
    for private, public in ((key.private, key.public + " a comment\n"), map(bytes.decode, pem)):
        signature = SigningKey(paste(private)).sign(b"message")
        parsed = PublicKey.parse(paste(public).encode(), "The key")
        assert parsed.verifies(b"message", signature)
        assert not parsed.verifies(b"massage", signature)


def test_the_wrong_kind_of_key_is_named(key, tmp_path):
    with pytest.raises(InputError, match="not an Ed25519"):
        SigningKey(make_key(tmp_path / "ecdsa", "ecdsa").private)
    with pytest.raises(InputError, match="is a public key"):
        SigningKey(key.public)
    with pytest.raises(InputError, match="is a private key"):
        verify(tmp_path, public_key=key.private)


@pytest.mark.parametrize(
    "wrong", [{"allow_unreviewed": "false"}, {"source_sha": 1}, {"output": None}, {"output": "\0"}]
)
def test_a_wrong_argument_is_bad_input(tmp_path, wrong):
    with pytest.raises(InputError):
        verify(**{"output": tmp_path, "allow_unsigned": True} | wrong)


def test_a_public_key_of_another_kind_or_of_none_is_named(tmp_path):
    for text in (make_key(tmp_path / "ecdsa", "ecdsa").public, "ssh-ed25519 AAAA"):
        with pytest.raises(InputError, match="not an Ed25519 public key"):
            verify(tmp_path, public_key=text)
