"""Find the host keys that a known_hosts text trusts for one host."""

import base64
import hmac

import attrs

from slurmgate.model.errors import RefusedError
from slurmgate.ssh import patterns
from slurmgate.ssh.keys import SshPublicKey

MAX_KNOWN_HOSTS_BYTES = 4 * 1024 * 1024

_PLAIN, _AUTHORITY, _REVOKED = "", "@cert-authority", "@revoked"


@attrs.frozen
class Pins:
    """The keys that are trusted for one host. No revoked key is among `keys` or `authorities`."""

    keys: tuple[SshPublicKey, ...]
    authorities: tuple[SshPublicKey, ...] = ()
    revoked: tuple[SshPublicKey, ...] = ()


@attrs.frozen
class KnownHost:
    marker: str
    key: SshPublicKey | None  # None where the line is cut short or damaged


def entries_for(known_hosts: str, name: str) -> list[KnownHost]:
    """Return the lines that apply to a name, as `ssh-keygen -F` finds them."""
    entries = []
    for line in known_hosts.split("\n"):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else _PLAIN
        if words and marker in (_PLAIN, _AUTHORITY, _REVOKED) and _names(words[0], name):
            entries.append(KnownHost(marker, SshPublicKey.parse(" ".join(words[1:]))))
    return entries


def find_pins(known_hosts: str, origin: str, hostname: str, port: int, alias: str | None) -> Pins:
    """Return the pins of one hop. Raise RefusedError if it has none."""
    name = alias or (hostname if port == 22 else f"[{hostname}]:{port}")
    exact = entries_for(known_hosts, name)
    # As in OpenSSH, a port with no pin of its own uses the pin of the bare host name.
    bare = [] if alias or port == 22 else entries_for(known_hosts, hostname)
    revoked = _keys(exact + bare, _REVOKED)
    keys = _keys(exact, _PLAIN) or _keys(bare, _PLAIN)
    authorities = _keys(exact, _AUTHORITY) or _keys(bare, _AUTHORITY)
    pins = Pins(
        keys=tuple(key for key in keys if key not in revoked),
        authorities=tuple(key for key in authorities if key not in revoked),
        revoked=revoked,
    )
    if pins.keys or pins.authorities:
        return pins
    if keys or authorities:
        problem = f"The host key of {name} ({(keys + authorities)[0].fingerprint}) is revoked in"
    elif any(entry.key is None for entry in exact + bare):
        problem = f"The pinned host key of {name} is cut short or damaged in"
    else:
        problem = f"No host key is pinned for {name} in"
    raise RefusedError(
        f"{problem} {origin}. Add the line '{name} TYPE KEY' with the host's current key, "
        "after checking its fingerprint with the site."
    )


def _keys(entries: list[KnownHost], marker: str) -> tuple[SshPublicKey, ...]:
    return tuple(dict.fromkeys(e.key for e in entries if e.marker == marker and e.key))


def _names(field: str, name: str) -> bool:
    if field.startswith("#"):
        return False
    if not field.startswith("|1|"):
        return patterns.matches(name, field.lower().split(","))
    try:
        salt, digest = (base64.b64decode(part, validate=True) for part in field[3:].split("|"))
    except ValueError:
        return False
    return hmac.digest(salt, name.encode(), "sha1") == digest
