"""Parse Ed25519 keys as people paste them, and sign and verify with them."""

import base64
import hashlib

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from slurmgate.model.errors import InputError
from slurmgate.model.text import decode
from slurmgate.ssh.keys import MAX_KEY_BYTES, ClientKey

_PLAN = b"slurmgate plan v1 "  # no DSSE message begins like this
_MAKE_ONE = "Make one with: ssh-keygen -t ed25519 -N '' -f signing-key"


class SigningKey:
    def __init__(self, text: str | bytes) -> None:
        origin = "The signing key"
        pasted = decode(text, origin, MAX_KEY_BYTES) if isinstance(text, bytes) else text
        key = serialization.load_ssh_private_key(
            ClientKey.parse(pasted, origin).private.encode(), None
        )
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(f"{origin} is not an Ed25519 key. {_MAKE_ONE}")
        self._key = key
        self.public = PublicKey(key.public_key())

    def sign(self, message: bytes) -> str:
        return base64.b64encode(self._key.sign(message)).decode()

    def vouch_for(self, plan_digest: str) -> str:
        return self.sign(_PLAN + plan_digest.encode())

    def has_vouched_for(self, plan_digest: str, signature: str | None) -> bool:
        return self.public.verifies(_PLAN + plan_digest.encode(), signature or "")


class PublicKey:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self._key = key

    @classmethod
    def parse(cls, data: bytes, origin: str) -> "PublicKey":
        text = decode(data, origin, MAX_KEY_BYTES).replace("\\n", "\n").strip()
        if "PRIVATE KEY" in text:
            raise InputError(f"{origin} is a private key. Give the public one, the file with .pub.")
        pem = text.startswith("-----")
        load = serialization.load_pem_public_key if pem else serialization.load_ssh_public_key
        tidy = (
            "\n".join(filter(None, map(str.strip, text.splitlines())))
            if pem
            else " ".join(text.split()[:2])
        )
        try:
            key = load(tidy.encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise InputError(f"{origin} is not an Ed25519 public key in OpenSSH or PEM form.")
        return cls(key)

    @property
    def fingerprint(self) -> str:
        """As `ssh-keygen -l` shows it."""
        line = self._key.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")

    def verifies(self, message: bytes, signature: str) -> bool:
        try:
            self._key.verify(decode_base64(signature), message)
        except (InvalidSignature, ValueError):
            return False
        return True


def decode_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64. DSSE allows both."""
    standard = text.replace("-", "+").replace("_", "/")
    return base64.b64decode(standard + "=" * (-len(standard) % 4), validate=True)
