"""Open one hop, using only that hop's keys and pins. This runs on the private asyncio loop."""

import contextlib
from collections.abc import Callable
from typing import Any

import attrs

from slurmgate.model.errors import RefusedError
from slurmgate.ssh import tcp
from slurmgate.ssh.keys import SshPublicKey
from slurmgate.ssh.loop import asyncssh
from slurmgate.ssh.pins import Pins
from slurmgate.ssh.prompts import EmptyPrompts
from slurmgate.ssh.routes import Hop

# How much the far side may send unread. This bounds memory and sets the speed on a long link.
WINDOW_BYTES = 4 * 1024 * 1024
PACKET_BYTES = 128 * 1024

_CIPHERS = (
    "aes128-gcm@openssh.com",
    "aes256-gcm@openssh.com",
    "chacha20-poly1305@openssh.com",
    "aes128-ctr",
    "aes192-ctr",
    "aes256-ctr",
)
SIGNATURES = {
    "ssh-ed25519": ("ssh-ed25519",),
    "ecdsa-sha2-nistp256": ("ecdsa-sha2-nistp256",),
    "ecdsa-sha2-nistp384": ("ecdsa-sha2-nistp384",),
    "ecdsa-sha2-nistp521": ("ecdsa-sha2-nistp521",),
    "ssh-rsa": ("rsa-sha2-512", "rsa-sha2-256"),
}


class _PinCheck(EmptyPrompts):
    """Checks the host key during the key exchange, before any client key is offered."""

    def __init__(self, pins: Pins) -> None:
        self._pins = pins
        self.presented: SshPublicKey | None = None

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        self.presented = public_key(key)
        return self.presented in self._pins.keys


class Dialer:
    """Opens a hop's transport: TCP, or a channel through the previous hop."""

    def __init__(self, via: asyncssh.SSHClientConnection | None) -> None:
        self._via = via

    async def create_connection(
        self, factory: Callable[[], Any], host: str, port: int
    ) -> tuple[Any, Any]:
        if self._via:
            return await self._via.create_connection(
                factory, host, port, window=WINDOW_BYTES, max_pktsize=PACKET_BYTES
            )
        return await tcp.connect(factory, host, port)


async def open_hop(
    hop: Hop, name: str, via: asyncssh.SSHClientConnection | None
) -> tuple[asyncssh.SSHClientConnection, str]:
    """Log in, and return the connection and the fingerprint of the host's key."""
    check = _PinCheck(hop.pins)
    try:
        connection = await asyncssh.connect(
            hop.hostname,
            hop.port,
            tunnel=Dialer(via),
            client_factory=lambda: check,
            # No plain key is listed, so that `check` sees each. None would turn checking off.
            known_hosts=([], _imported(hop.pins.authorities), _imported(hop.pins.revoked)),
            host_key_alias=hop.host_key_alias,
            server_host_key_algs=_host_key_algorithms(hop.pins),
            username=hop.user,
            client_keys=_key_pairs(hop),
            preferred_auth="publickey,keyboard-interactive",
            # Each of these would otherwise fall back on the user's files or environment.
            config=None,
            agent_path=None,
            pkcs11_provider=None,
            gss_host=None,
            x509_trusted_certs=None,
            x509_trusted_cert_paths=[],
            encryption_algs=_CIPHERS,
            compression_algs=["none"],
            utf8_decode_errors="replace",
            login_timeout=0,  # the caller has one deadline for the whole route
            keepalive_interval=15,
            keepalive_count_max=3,
        )
    except asyncssh.HostKeyNotVerifiable as error:
        if check.presented and hop.pins.keys and hop.pins.authorities:
            # As in OpenSSH, a valid certificate overrides a stale pin. Retry with certificates
            # only.
            by_authority = attrs.evolve(hop, pins=attrs.evolve(hop.pins, keys=()))
            with contextlib.suppress(RefusedError):
                return await open_hop(by_authority, name, via)
        raise _refusal(hop.pins, name, check.presented, error.reason) from None
    except asyncssh.PermissionDenied as error:
        raise check.refusal(hop.user, name) or error from None
    key = connection.get_server_host_key()
    assert key is not None  # only a GSSAPI exchange has none
    return connection, public_key(key).fingerprint


def _host_key_algorithms(pins: Pins) -> list[str]:
    """List the pinned key types first. The others let a refusal name the host's real key."""
    every = [name for names in SIGNATURES.values() for name in names]
    pinned = [name for key in pins.keys for name in SIGNATURES.get(key.kind, ())]
    certified = [f"{name}-cert-v01@openssh.com" for name in every if pins.authorities]
    return list(dict.fromkeys(sorted(pinned, key=every.index) + certified + every))


def _key_pairs(hop: Hop) -> list[asyncssh.SSHKeyPair]:
    pairs = []
    for key in hop.client_keys:
        private = asyncssh.import_private_key(key.private)
        certificate = key.certificate and asyncssh.import_certificate(key.certificate.line)
        pairs.append(
            asyncssh.load_keypairs([(private, certificate) if certificate else private])[0]
        )
    return pairs


def _imported(keys: tuple[SshPublicKey, ...]) -> list[asyncssh.SSHKey]:
    return [asyncssh.import_public_key(key.line) for key in keys]


def public_key(key: asyncssh.SSHKey) -> SshPublicKey:
    return SshPublicKey(key.get_algorithm(), key.public_data)


def _refusal(pins: Pins, name: str, presented: SshPublicKey | None, reason: str) -> RefusedError:
    if presented is None:
        problem = f"was not accepted: {reason}"
        if "revoked" in reason and len(pins.revoked) == 1:
            problem += f" ({pins.revoked[0].fingerprint})"
    else:
        pinned = [f"{key.kind} {key.fingerprint}" for key in pins.keys[:3]]
        problem = (
            f"is not the pinned one: it presented {presented.kind} {presented.fingerprint}, "
            f"and the pin is {' or '.join(pinned) or 'a certificate authority'}"
        )
    return RefusedError(
        f"The host key of {name} {problem}. "
        "Check the fingerprint with the site before you change known_hosts."
    )
