"""Load a route: every hop with its own keys and pins, all checked before anything connects."""

from pathlib import Path

import attrs

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.text import suggestion
from slurmgate.ssh import files, hosts, patterns
from slurmgate.ssh.config import MAX_CONFIG_BYTES, SshConfig, parse_config
from slurmgate.ssh.hosts import HostConfig
from slurmgate.ssh.identities import KeyFiles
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
    chain, origin = load_hosts(config, alias)
    return Route(tuple(load_hop(host, origin) for host in chain))


def load_hosts(config: Path, alias: str) -> tuple[tuple[HostConfig, ...], str]:
    """Return the hosts on the way to `alias`, and the config's name for messages."""
    parsed = load_config(config)
    chain = hosts.resolve(parsed, alias)
    login = chain[-1]
    named = patterns.matches(login.alias, set(parsed.host_patterns) - {"*"})
    if parsed.aliases and not named and not (login.identities and login.known_hosts):
        raise InputError(
            f"{parsed.origin} has no Host {login.alias}. {suggestion(login.alias, parsed.aliases)}"
        )
    return chain, parsed.origin


def load_config(config: Path) -> SshConfig:
    text = files.read(config, MAX_CONFIG_BYTES)
    if text is None:
        raise InputError(
            f"The SSH config {files.shown(config)} does not exist. "
            "Check the path, or write it with 'slurmgate setup-ssh'."
        )
    return parse_config(text, files.shown(config), own_path=config.resolve())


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


def load_hop(host: HostConfig, origin: str, passphrase: str | None = None) -> Hop:
    hop = pinned_hop(host, origin)
    return attrs.evolve(hop, client_keys=KeyFiles.of(host, origin).read(passphrase))


def pinned_hop(host: HostConfig, origin: str) -> Hop:
    """Return the hop with its pins, and no client key yet."""
    return Hop(host.hostname, host.port, host.user, (), _pins(host, origin), host.host_key_alias)


def _pins(host: HostConfig, origin: str) -> Pins:
    paths = files.paths(host, host.known_hosts)
    if not paths:
        raise RefusedError(
            f"No host key is pinned for {host.hostname}: {origin} gives {host.alias} no "
            "UserKnownHostsFile. Add one; your own known_hosts is not read unless it is named."
        )
    names = " or ".join(
        files.shown(path) + ("" if path.exists() else " (missing)") for path in paths
    )
    return find_pins(read_known_hosts(host), names, host.hostname, host.port, host.host_key_alias)


def read_known_hosts(host: HostConfig) -> str:
    paths = files.paths(host, host.known_hosts)
    # A stray byte in a comment must not hide the pins around it.
    return "\n".join(files.read(path, MAX_KNOWN_HOSTS_BYTES, lenient=True) or "" for path in paths)
