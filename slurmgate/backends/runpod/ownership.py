"""Which pods are ours, and the keys that reach them.

A pod is ours only if its name and the marker in its environment agree, and the marker was sealed
with this API key. The seal and both SSH keys are derived from the API key and the marker's salt, so
any machine with the API key has them, and none of them leads back to it.
"""

import hmac
import secrets
from collections.abc import Collection, Sequence

from attrs import field, frozen
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from slurmgate.backends import ephemeral
from slurmgate.backends.runpod.pods import Pod
from slurmgate.model.plan import Plan

PREFIX = "slurmgate-"


def pod_name(key: str) -> str:
    return PREFIX + key


@frozen
class PodMarker:
    key: str
    digest: str
    attempt: int
    salt: str  # new for each create, so it also tells which call made a pod
    latest_end: int  # in seconds since 1970

    @classmethod
    def new(cls, plan: Plan, attempt: int, now: float) -> "PodMarker":
        salt = secrets.token_hex(16)
        return cls(plan.run_key, plan.digest, attempt, salt, ephemeral.latest_end(plan, now))

    def sealed(self, api_key: str) -> str:
        text = f"1:{self.key}:{self.digest}:{self.attempt}:{self.salt}:{self.latest_end}"
        return f"{text}:{_derive(api_key, self.salt, f'seal {text}').hex()}"


@frozen
class OwnPod:
    pod: Pod
    marker: PodMarker

    @property
    def id(self) -> str:
        return self.pod.id


@frozen
class KeyPair:
    private: str = field(repr=False)
    public: str


def recognise(pod: Pod, api_key: str) -> OwnPod | None:
    if len(pod.marker) > 512 or not pod.marker.isascii():
        return None
    try:
        _, key, digest, attempt, salt, latest_end, _ = pod.marker.split(":")
        marker = PodMarker(key, digest, int(attempt), salt, int(latest_end))
    except ValueError:
        return None
    genuine = hmac.compare_digest(marker.sealed(api_key), pod.marker)
    return OwnPod(pod, marker) if genuine and pod.name == pod_name(key) else None


def pod_to_keep(pods: Sequence[OwnPod], in_use: Collection[str] = ()) -> OwnPod:
    """Pick one of a run's pods. Controllers that see the same pods pick the same one."""
    return min(
        pods,
        key=lambda own: (-own.marker.attempt, own.id not in in_use, own.pod.created_at, own.id),
    )


def client_key(api_key: str, marker: PodMarker) -> KeyPair:
    return _key_pair(_derive(api_key, marker.salt, "client key"))


def host_key(api_key: str, marker: PodMarker) -> KeyPair:
    return _key_pair(_derive(api_key, marker.salt, "host key"))


def _derive(api_key: str, salt: str, purpose: str) -> bytes:
    info = f"slurmgate runpod {purpose}".encode()
    return HKDF(SHA256(), 32, salt.encode(), info).derive(api_key.encode())


def _key_pair(seed: bytes) -> KeyPair:
    key = Ed25519PrivateKey.from_private_bytes(seed)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return KeyPair(private.decode(), public.decode())
