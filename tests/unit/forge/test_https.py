"""The token goes only to a forge whose certificate is trusted and is for its name."""

import contextlib
import os
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from slurmgate.model.errors import InfrastructureError, InputError
from tests.support.forges import github as fake

OWN_NAME, OTHER_NAME = x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("a.example")


@pytest.fixture(autouse=True)
def _no_proxy_or_extra_authority(monkeypatch):
    for name in os.environ:
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@contextlib.contextmanager
def forge_certified_for(name, folder):
    """Yields the forge, and the file with its self-signed certificate."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    private, subject = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=forge")
    valid = (datetime.now(UTC) + timedelta(days=days) for days in (-1, 1))
    draft = x509.CertificateBuilder(subject, subject, private.public_key(), 1, *valid)
    signed = draft.add_extension(x509.SubjectAlternativeName([name]), False).sign(private, None)
    certificate.write_bytes(signed.public_bytes(Encoding.PEM))
    key.write_bytes(private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with fake.running(tls) as github:
        github.propose("a1" * 20)
        yield github, certificate


def test_a_centres_own_authority_can_be_named(tmp_path, monkeypatch):
    with forge_certified_for(OWN_NAME, tmp_path) as (github, certificate):
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with github.connect() as client:
            assert client.pull_request(1).number == 1


@pytest.mark.parametrize(("name", "trusted"), [(OWN_NAME, False), (OTHER_NAME, True)])
def test_an_unknown_authority_or_another_name_gets_no_request(tmp_path, monkeypatch, name, trusted):
    with forge_certified_for(name, tmp_path) as (github, certificate):
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        refused = pytest.raises(InfrastructureError, match="CERTIFICATE_VERIFY_FAILED")
        with github.connect(patience=0) as client, refused:
            client.pull_request(1)
        assert github.requests == []


def test_a_missing_file_of_authorities_is_named(tmp_path, monkeypatch):
    with forge_certified_for(OWN_NAME, tmp_path) as (github, _):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        with pytest.raises(InputError, match="SSL_CERT_FILE"), github.connect():
            pass
