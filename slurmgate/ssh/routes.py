"""Load a route: every hop with its own keys and pins, all checked before anything connects."""

import os
import socket
from pathlib import Path

import attrs

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.text import decode, printable, suggestion
from slurmgate.ssh import hosts, patterns
from slurmgate.ssh.config import MAX_CONFIG_BYTES, Setting, SshConfig, parse_config
from slurmgate.ssh.hosts import HostConfig
from slurmgate.ssh.keys import MAX_KEY_BYTES, ClientKey, SshPublicKey
from slurmgate.ssh.pins import MAX_KNOWN_HOSTS_BYTES, Pins, find_pins


@attrs.frozen
class Hop:
    hostname: str
    port: int
    user: str
    client_keys: tuple[ClientKey, ...]
    pins: Pins
    host_key_alias: str | None = None

    @property
    def address(self) -> str:
        host = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{host}:{self.port}"


@attrs.frozen
class Route:
    hops: tuple[Hop, ...] = attrs.field(validator=attrs.validators.min_len(1))


def load_route(config: Path, alias: str) -> Route:
    """Load the route to `alias`. Only this file and the files that it names are read."""
    parsed = load_config(config)
    chain = hosts.resolve(parsed, alias)
    login = chain[-1]
    named = patterns.matches(login.alias, set(parsed.host_patterns) - {"*"})
    if parsed.aliases and not named and not (login.identities and login.known_hosts):
        raise InputError(
            f"{parsed.origin} has no Host {login.alias}. {suggestion(login.alias, parsed.aliases)}"
        )
    return Route(tuple(load_hop(host, parsed.origin) for host in chain))


def load_config(config: Path) -> SshConfig:
    text = _read(config, MAX_CONFIG_BYTES)
    if text is None:
        raise InputError(
            f"The SSH config {_shown(config)} does not exist. "
            "Check the path, or write it with 'slurmgate setup-ssh'."
        )
    return parse_config(text, _shown(config), own_path=config.resolve())


def direct_route(*, hostname: str, port: int, user: str, private_key: str, host_key: str) -> Route:
    """Build a one-hop route from values in memory. `host_key` is a `TYPE BASE64` line."""
    where = "The machine's address"
    pin = SshPublicKey.parse(host_key[:MAX_KEY_BYTES])
    if pin is None:
        raise InputError("The machine's host key is not a public key. Give it as 'TYPE BASE64'.")
    hop = Hop(
        hostname=hosts.checked_hostname(hostname, where),
        port=hosts.checked_port(port, where),
        user=hosts.checked_user(user, where),
        client_keys=(ClientKey.parse(private_key, "The machine's client key"),),
        pins=Pins(keys=(pin,)),
    )
    return Route((hop,))


def load_hop(host: HostConfig, origin: str) -> Hop:
    pins = _pins(host, origin)
    keys = _client_keys(host, origin)
    return Hop(host.hostname, host.port, host.user, keys, pins, host.host_key_alias)


def _pins(host: HostConfig, origin: str) -> Pins:
    paths = _paths(host, host.known_hosts)
    if not paths:
        raise RefusedError(
            f"No host key is pinned for {host.hostname}: {origin} gives {host.alias} no "
            "UserKnownHostsFile. Add one; your own known_hosts is not read unless it is named."
        )
    files = " or ".join(_shown(path) + ("" if path.exists() else " (missing)") for path in paths)
    return find_pins(read_known_hosts(host), files, host.hostname, host.port, host.host_key_alias)


def read_known_hosts(host: HostConfig) -> str:
    paths = _paths(host, host.known_hosts)
    # A stray byte in a comment must not hide the pins around it.
    return "\n".join(_read(path, MAX_KNOWN_HOSTS_BYTES, lenient=True) or "" for path in paths)


def _client_keys(host: HostConfig, origin: str) -> tuple[ClientKey, ...]:
    paths = _paths(host, host.identities)
    if not paths:
        raise InputError(
            f"{origin} gives {host.alias} no IdentityFile. "
            "Add one; your own keys and agent are not used."
        )
    named = {path: _read(path, MAX_KEY_BYTES) or "" for path in _paths(host, host.certificates)}
    keys: list[ClientKey] = []
    for path in paths:
        if (text := _read(path, MAX_KEY_BYTES)) is None:
            continue  # as OpenSSH does, so that one config can list keys for several machines
        key = ClientKey.parse(text, _shown(path))
        certificates = [*named.values(), _read(Path(f"{path}-cert.pub"), MAX_KEY_BYTES) or ""]
        keys += [attrs.evolve(key, certificate=c) for c in certificates if key.is_certified_by(c)]
        keys.append(key)
    if not keys:
        raise InputError(f"The key {_shown(paths[0])} does not exist. Correct that IdentityFile.")
    for path, certificate in named.items():
        if all(key.certificate != certificate for key in keys):
            raise InputError(
                f"{_shown(path)} is missing, or certifies none of the keys of {host.alias}. "
                "Correct that CertificateFile."
            )
    return tuple(dict.fromkeys(keys))


def _paths(host: HostConfig, settings: tuple[Setting, ...]) -> list[Path]:
    return [_path(host, value, setting.where) for setting in settings for value in setting.values]


def _path(host: HostConfig, value: str, where: str) -> Path:
    if "${" in value:
        raise InputError(f"{where}: environment variables are not expanded. Write the path out.")
    tokens = host.tokens | {
        "d": os.path.expanduser("~"),
        "i": str(os.getuid()),
        "l": socket.gethostname(),
        "L": socket.gethostname().partition(".")[0],
        "u": hosts.local_user(where) if "%u" in value else "",
    }
    return Path(os.path.expanduser(hosts.expand(value, tokens, where)))


def _read(path: Path, limit: int, *, lenient: bool = False) -> str | None:
    """The text of a file, or None if there is no such file."""
    try:
        # Opened without blocking, so that a FIFO with no writer reads as empty.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            data = file.read(limit + 1)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {_shown(path)}: {reason}. Check that path.") from None
    if lenient and len(data) <= limit and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode(errors="replace").encode()
    return decode(data, _shown(path), limit)


def _shown(path: Path) -> str:
    return printable(str(path), 300)
