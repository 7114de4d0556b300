"""Parse SSH public keys, and private keys as people paste them. No message shows a private key."""

import base64
import hashlib
import re
import textwrap
from typing import Self

import attrs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from slurmgate.model.errors import InputError
from slurmgate.model.settings import byte_size

MAX_KEY_BYTES = 32 * 1024

_ARMOUR = re.compile(r"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY)-----(.*?)-----END \1-----", re.DOTALL)
_PUBLIC = re.compile(r"\b(ssh|ecdsa|sk)-[\w@.-]{1,60}\s+AAAA|BEGIN [A-Z2 ]{0,9}PUBLIC KEY")
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, NotImplementedError)
_USABLE = (ed25519.Ed25519PrivateKey, ec.EllipticCurvePrivateKey, rsa.RSAPrivateKey)


@attrs.frozen
class SshPublicKey:
    kind: str
    blob: bytes = attrs.field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse a `TYPE BASE64 [comment]` line. Return None if it holds no usable key."""
        try:
            kind, encoded = text.split()[:2]
            if kind == "ssh-dss" or "-cert-" in kind:
                return None
            serialization.load_ssh_public_key(f"{kind} {encoded}".encode())
            return cls(kind, base64.b64decode(encoded, validate=True))
        except _UNREADABLE:
            return None

    @property
    def line(self) -> str:
        return f"{self.kind} {base64.b64encode(self.blob).decode()}"

    @property
    def fingerprint(self) -> str:
        digest = base64.b64encode(hashlib.sha256(self.blob).digest())
        return "SHA256:" + digest.decode().rstrip("=")


@attrs.frozen
class ClientKey:
    private: str = attrs.field(repr=False)  # in the form that OpenSSH reads
    public: SshPublicKey
    certificate: str | None = attrs.field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str, origin: str) -> Self:
        """Read a private key, whatever a clipboard or a CI form did to its white space."""
        label, body = _unwrapped(text, origin)
        armoured = "\n".join(
            [f"-----BEGIN {label}-----", *textwrap.wrap(body, 70), f"-----END {label}-----", ""]
        )
        native = label == "OPENSSH PRIVATE KEY"
        load = serialization.load_ssh_private_key if native else serialization.load_pem_private_key
        try:
            key = load(armoured.encode(), None)
        except _UNREADABLE as error:
            if re.search("password|encrypted", str(error), re.IGNORECASE):
                raise _encrypted(origin) from None
            raise _unusable(origin) from None
        if not isinstance(key, _USABLE):
            raise _unusable(origin)
        try:
            if not native:  # OpenSSH cannot read every PEM key that cryptography can
                armoured = key.private_bytes(
                    serialization.Encoding.PEM,
                    serialization.PrivateFormat.OpenSSH,
                    serialization.NoEncryption(),
                ).decode()
            kind, encoded = (
                key.public_key()
                .public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
                .split()
            )
        except _UNREADABLE:
            raise _unusable(origin) from None
        return cls(armoured, SshPublicKey(kind.decode(), base64.b64decode(encoded)))

    def is_certified_by(self, certificate: str) -> bool:
        try:
            identity = serialization.load_ssh_public_identity(certificate.strip().encode())
            if not isinstance(identity, serialization.SSHCertificate):
                return False
            certified = identity.public_key().public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            )
        except _UNREADABLE:
            return False
        return certified.decode() == self.public.line


def _unwrapped(text: str, origin: str) -> tuple[str, str]:
    if byte_size(text) > MAX_KEY_BYTES:
        raise InputError(f"{origin} is larger than 32 KiB. It should hold one private key.")
    if found := _ARMOUR.search(text):
        if "ENCRYPTED" in found[1] or "Proc-Type:" in found[2]:
            raise _encrypted(origin)
        return found[1], re.sub(r"\\[rn]|\s", "", found[2])
    if _PUBLIC.search(text):
        raise InputError(f"{origin} is a public key. Give the private one: the file without .pub.")
    if text.lstrip().startswith("PuTTY-"):
        raise InputError(f"{origin} is a PuTTY key. Export it from PuTTYgen as an OpenSSH key.")
    raise InputError(
        f"{origin} is not a whole private key. Give the key itself, from its BEGIN to its END line."
    )


def _encrypted(origin: str) -> InputError:
    return InputError(
        f"{origin} is encrypted, and CI cannot type a passphrase. "
        "Make a key for CI with: ssh-keygen -t ed25519 -N ''"
    )


def _unusable(origin: str) -> InputError:
    return InputError(
        f"{origin} is damaged, or is not an Ed25519, ECDSA or RSA key. "
        "Copy it again, or make a new one with: ssh-keygen -t ed25519 -N ''"
    )
