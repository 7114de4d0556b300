"""Parse SSH public keys, and private keys as people paste them. No message shows a private key."""

import base64
import contextlib
import hashlib
import re
import textwrap
from typing import Self

import attrs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from slurmgate.model.clusters import PASSPHRASE_VARIABLE
from slurmgate.model.errors import InputError
from slurmgate.model.settings import byte_size
from slurmgate.ssh.certificates import Certificate

MAX_KEY_BYTES = 32 * 1024

_ARMOUR = re.compile(r"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY)-----(.*?)-----END \1-----", re.DOTALL)
_PUBLIC = re.compile(r"\b(ssh|ecdsa|sk)-[\w@.-]{1,60}\s+AAAA|BEGIN [A-Z2 ]{0,9}PUBLIC KEY")
_PEM_CIPHER = re.compile(r"Proc-Type:4,ENCRYPTEDDEK-Info:(AES[\w-]+,\w{32}|DES[\w-]+,\w{16})")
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
    certificate: Certificate | None = None

    @classmethod
    def parse(cls, text: str, origin: str, passphrase: str | None = None) -> Self:
        """Read a private key, whatever a clipboard or a CI form did to its white space."""
        label, body = _unwrapped(text, origin)
        armoured = _armoured(label, body)
        if "ENCRYPTED" in label or _PEM_CIPHER.match(body):
            return cls.parse(_decrypted(armoured, origin, passphrase), origin)
        native = label == "OPENSSH PRIVATE KEY"
        load = serialization.load_ssh_private_key if native else serialization.load_pem_private_key
        try:
            key = load(armoured.encode(), None)
        except _UNREADABLE as error:
            if native and re.search("password|encrypted|cipher", str(error), re.IGNORECASE):
                return cls.parse(_decrypted(armoured, origin, passphrase), origin)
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

    def certified(self, certificate: Certificate) -> Self:
        return attrs.evolve(self, certificate=certificate)


def _armoured(label: str, body: str) -> str:
    headers = []
    if cipher := _PEM_CIPHER.match(body):
        headers = ["Proc-Type: 4,ENCRYPTED", f"DEK-Info: {cipher[1]}", ""]
        body = body[cipher.end() :]
    lines = [*headers, *textwrap.wrap(body, 70)]
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----", ""])


def _decrypted(armoured: str, origin: str, passphrase: str | None) -> str:
    if not passphrase:
        raise InputError(f"{origin} is encrypted. Put its passphrase in {PASSPHRASE_VARIABLE}.")
    from slurmgate.ssh.loop import asyncssh  # it knows every cipher that ssh-keygen does

    # A secret that was stored from a file or with `echo` ends in a line break.
    for attempt in dict.fromkeys((passphrase, passphrase.rstrip("\r\n"))):
        with contextlib.suppress(*_UNREADABLE):
            key = asyncssh.import_private_key(armoured, attempt.encode(errors="surrogateescape"))
            return key.export_private_key("openssh").decode()
    raise InputError(
        f"{PASSPHRASE_VARIABLE} does not decrypt {origin}. Check the passphrase, and that the key "
        "was copied whole."
    )


def _unwrapped(text: str, origin: str) -> tuple[str, str]:
    if byte_size(text) > MAX_KEY_BYTES:
        raise InputError(f"{origin} is larger than 32 KiB. It should hold one private key.")
    if found := _ARMOUR.search(text):
        return found[1], re.sub(r"\\[rn]|\s", "", found[2])
    if _PUBLIC.search(text):
        raise InputError(f"{origin} is a public key. Give the private one: the file without .pub.")
    if text.lstrip().startswith("PuTTY-"):
        raise InputError(f"{origin} is a PuTTY key. Export it from PuTTYgen as an OpenSSH key.")
    raise InputError(
        f"{origin} is not a whole private key. Give the key itself, from its BEGIN to its END line."
    )


def _unusable(origin: str) -> InputError:
    return InputError(
        f"{origin} is damaged, or is not an Ed25519, ECDSA or RSA key. "
        "Copy it again, or make a new one with: ssh-keygen -t ed25519 -N ''"
    )
