"""`pin`: ask each hop of a route for its host keys. It logs in only to hops that are pinned."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import attrs

from slurmgate.model.clusters import PASSPHRASE_VARIABLE
from slurmgate.model.errors import InputError, RefusedError, SlurmgateError
from slurmgate.ssh import credentials, failures, handshake, hosts, loop, routes
from slurmgate.ssh.config import MAX_CONFIG_BYTES, SshConfig, parse_config
from slurmgate.ssh.keys import ClientKey, SshPublicKey
from slurmgate.ssh.loop import asyncssh
from slurmgate.ssh.pins import Pins, entries_for, find_pins
from slurmgate.ssh.route_forms import Block, parse_blocks
from slurmgate.ssh.routes import Hop

_SECONDS_PER_STEP = 20
_KEY_VARIABLES = {"ssh_key": "SLURM_SSH_KEY", "gateway_key": "SLURM_GATEWAY_SSH_KEY"}


@attrs.frozen
class ScanTarget:
    """A hop that may have neither a pin nor a client key yet."""

    hostname: str
    port: int
    host_key_alias: str | None
    known_hosts: str = attrs.field(repr=False)
    as_hop: Callable[[], Hop]  # reads the client keys, which only a jump host needs

    @property
    def name(self) -> str:
        """The host's name as known_hosts spells it."""
        plain = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        return self.host_key_alias or plain

    @property
    def pins(self) -> Pins:
        with contextlib.suppress(RefusedError):
            return find_pins(self.known_hosts, "", self.hostname, self.port, self.host_key_alias)
        entries = [e for n in (self.name, self.hostname) for e in entries_for(self.known_hosts, n)]
        return Pins((), revoked=tuple(e.key for e in entries if e.marker == "@revoked" and e.key))


@attrs.frozen
class ScanResult:
    """The keys that one hop presented, and the keys that are pinned for it."""

    name: str
    keys: tuple[SshPublicKey, ...]
    pins: Pins

    def status(self, key: SshPublicKey) -> str:
        if key in self.pins.revoked:
            return "REVOKED"
        return "pinned" if key in self.pins.keys else "not pinned"

    @property
    def contradicts_pins(self) -> bool:
        trusted = self.pins.authorities or set(self.keys) & set(self.pins.keys)
        return bool(self.pins.keys and not trusted) or set(self.keys) <= set(self.pins.revoked)


async def scan(targets: Sequence[ScanTarget], show: Callable[[ScanResult], None]) -> None:
    """Show each hop's host keys in turn. Raise RefusedError at a hop that cannot be trusted."""
    opened: list[asyncssh.SSHClientConnection] = []
    try:
        for target, following in zip(targets, [*targets[1:], None], strict=True):
            via = opened[-1] if opened else None
            seen = ScanResult(target.name, await loop.run(_host_keys(target, via)), target.pins)
            show(seen)
            if seen.contradicts_pins:
                raise RefusedError(
                    f"The keys of {target.name} are revoked or are not the pinned ones. "
                    "Ask the site whether they changed, before you change the pin."
                )
            if following is None:
                return
            if not (seen.pins.keys or seen.pins.authorities):
                raise RefusedError(
                    f"{following.name} lies behind {target.name}, which is not pinned. Pin that "
                    "first: check its fingerprint, add its line to the known hosts, and repeat."
                )
            opened.append(await loop.run(_log_in(target.as_hop(), via)))
    finally:
        for connection in reversed(opened):
            loop.call_soon(connection.abort)


async def _host_keys(
    target: ScanTarget, via: asyncssh.SSHClientConnection | None
) -> tuple[SshPublicKey, ...]:
    """Fetch the host's keys, with one key exchange for each type. No user name is sent."""
    keys: list[SshPublicKey] = []
    wanted = dict(handshake.SIGNATURES)
    nobody = asyncssh.SSHClientConnectionOptions(
        config=None, username="nobody", client_keys=None, agent_path=None, known_hosts=None
    )
    while wanted:
        async with _explained(Hop(target.hostname, target.port, "", (), target.pins)):
            try:
                key = await asyncssh.get_server_host_key(
                    target.hostname,
                    target.port,
                    tunnel=handshake.Dialer(via),  # type: ignore[arg-type]
                    server_host_key_algs=[name for names in wanted.values() for name in names],
                    config=None,
                    options=nobody,
                )
            except (asyncssh.KeyExchangeFailed, asyncssh.ConnectionLost, ConnectionResetError):
                if keys:  # it has none of the remaining types, and may say so by hanging up
                    break
                raise
        assert key is not None  # only a GSSAPI exchange has none
        keys.append(handshake.public_key(key))
        if not wanted.pop(keys[-1].kind, None):
            break
    return tuple(keys)


async def _log_in(
    hop: Hop, via: asyncssh.SSHClientConnection | None
) -> asyncssh.SSHClientConnection:
    async with _explained(hop):
        connection, _ = await handshake.open_hop(hop, f"jump host {hop.address}", via)
    return connection


@contextlib.asynccontextmanager
async def _explained(hop: Hop) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_SECONDS_PER_STEP):
            yield
    except SlurmgateError:
        raise
    except Exception as error:
        raise failures.explain_hop(error, hop, f"host {hop.address}") from error


def find_targets(
    host: str, ssh_config: Path | None, variables: Mapping[str, str]
) -> list[ScanTarget]:
    """Return the hops to `host`: from a config file, the CI's variables, or its address alone.

    `variables` are those that setup-ssh reads. Any of them may be missing.
    """
    if ssh_config:
        return _by_config(
            routes.load_config(ssh_config), host, "", variables.get(PASSPHRASE_VARIABLE)
        )
    pasted = variables.get("SLURM_KNOWN_HOSTS", "")
    known_hosts = credentials.tidy_known_hosts(pasted) if pasted.strip() else ""
    if (route := variables.get("SLURM_SSH_CONFIG", "")).strip():
        blocks = parse_blocks(credentials.pasted(route, "SLURM_SSH_CONFIG", MAX_CONFIG_BYTES))
        by_hostname = [alias for alias, block in blocks.items() if block.hostname == host.lower()]
        if alias := host if host in blocks else next(reversed(by_hostname), None):
            return _by_blocks(blocks, alias, known_hosts, variables)
    address = f"[{host}]" if host.count(":") > 1 and "[" not in host else host
    return _by_config(parse_config("User nobody", "HOST"), address, known_hosts)


def _by_config(
    config: SshConfig, destination: str, known_hosts: str, passphrase: str | None = None
) -> list[ScanTarget]:
    return [
        ScanTarget(
            host.hostname,
            host.port,
            host.host_key_alias,
            known_hosts or routes.read_known_hosts(host),
            partial(routes.load_hop, host, config.origin, passphrase),
        )
        for host in hosts.resolve(config, destination)
    ]


def _by_blocks(
    blocks: Mapping[str, Block], alias: str, known_hosts: str, variables: Mapping[str, str]
) -> list[ScanTarget]:
    block = blocks[alias]
    address = block.hostname, block.port, block.host_key_alias

    def as_hop() -> routes.Hop:
        pins = find_pins(known_hosts, "SLURM_KNOWN_HOSTS", *address)
        keys = tuple(_client_key(_KEY_VARIABLES[name], variables) for name in block.key_files)
        return routes.Hop(block.hostname, block.port, block.user, keys, pins, block.host_key_alias)

    before = _by_blocks(blocks, block.jump, known_hosts, variables) if block.jump else []
    return [*before, ScanTarget(*address, known_hosts, as_hop)]


def _client_key(name: str, variables: Mapping[str, str]) -> ClientKey:
    if not variables.get(name, "").strip():
        raise InputError(f"Passing through the jump host needs its key. Set {name}.")
    certificate = variables.get("SLURM_SSH_CERTIFICATE", "") if name == "SLURM_SSH_KEY" else ""
    passphrase = variables.get(PASSPHRASE_VARIABLE)
    return credentials.pasted_key(variables[name], name, passphrase, certificate)
