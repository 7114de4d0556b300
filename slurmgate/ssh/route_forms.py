"""Parse SLURM_SSH_CONFIG, as JSON or as Host blocks, and write one strict config from it.

The written config is made from checked values alone. No line of the input is copied into it.
"""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import attrs

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable, suggestion
from slurmgate.ssh import hosts
from slurmgate.ssh.config import parse_config, proxy_command
from slurmgate.ssh.folder import CERTIFICATE_FILES

LOGIN_ALIAS = "ci-slurm-login"
MAX_ALIASES = 64

_VARIABLE = "SLURM_SSH_CONFIG"
_KEY_FILES = {"cluster": "ssh_key", "gateway": "gateway_key"}
_EVERY_HOP = (
    "GlobalKnownHostsFile /dev/null",
    "StrictHostKeyChecking yes",
    "UpdateHostKeys no",
    "CheckHostIP no",
    "IdentitiesOnly yes",
    "IdentityAgent none",
    "PreferredAuthentications publickey",
    "BatchMode yes",
    "ForwardAgent no",
    "ConnectTimeout 20",
    "ServerAliveInterval 15",
)


@attrs.frozen
class Block:
    """One Host block of the written config."""

    hostname: str
    port: int
    user: str
    key_files: tuple[str, ...]
    host_key_alias: str | None = None
    jump: str | None = None


def parse_blocks(text: str) -> dict[str, Block]:
    """Parse JSON or OpenSSH Host blocks, and return the blocks by alias."""
    return _from_json(text) if text.lstrip().startswith(("{", "[")) else _from_openssh(text)


def render(blocks: Mapping[str, Block], folder: Path) -> str:
    lines = []
    for alias, block in blocks.items():
        settings = [f"HostName {block.hostname}", f"Port {block.port}", f"User {block.user}"]
        settings += [f"IdentityFile {_quoted(folder / name)}" for name in block.key_files]
        if block.host_key_alias:
            settings.append(f"HostKeyAlias {block.host_key_alias}")
        if block.jump and shlex.quote(str(folder)) == str(folder) and "%" not in str(folder):
            settings.append(f"ProxyJump {block.jump}")
        elif block.jump:
            settings.append(proxy_command(folder / "config", block.jump))
        lines += [f"Host {alias}", *(f"  {setting}" for setting in settings), ""]
    common = [f"UserKnownHostsFile {_quoted(folder / 'known_hosts')}", *_EVERY_HOP]
    return "\n".join([*lines, "Host *", *(f"  {setting}" for setting in common), ""])


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _from_json(text: str) -> dict[str, Block]:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{_VARIABLE} is not valid JSON: {error.msg} at line {error.lineno}, "
            f"column {error.colno}. Correct it there."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{_VARIABLE} is too deep or has a huge number. Give a route.") from None
    route = _fields(document, _VARIABLE, required=("login",), optional=("jumps",))
    jumps = route.get("jumps", [])
    if not isinstance(jumps, list) or len(jumps) >= hosts.MAX_HOPS:
        raise InputError(f"{_VARIABLE}: make jumps a list of at most {hosts.MAX_HOPS - 1} hosts.")
    blocks, previous = {}, None
    for index, jump in enumerate(jumps):
        alias = f"ci-slurm-jump-{index + 1}"
        blocks[alias] = _json_block(jump, f"{_VARIABLE}, jumps[{index}]", previous)
        previous = alias
    return blocks | {LOGIN_ALIAS: _json_block(route["login"], f"{_VARIABLE}, login", previous)}


def _json_block(value: object, where: str, jump: str | None) -> Block:
    host = _fields(value, where, required=("hostname", "user"), optional=("port", "identity"))
    identity = host.get("identity", "cluster")
    if not isinstance(identity, str) or identity not in _KEY_FILES:
        raise InputError(f"{where}: identity is not known. Use 'cluster' or 'gateway'.")
    return Block(
        hostname=hosts.checked_hostname(host["hostname"], f"{where}.hostname").lower(),
        port=hosts.checked_port(host.get("port", 22), f"{where}.port"),
        user=hosts.checked_user(host["user"], f"{where}.user"),
        key_files=(_KEY_FILES[identity],),
        jump=jump,
    )


def _fields(
    value: object, where: str, *, required: tuple[str, ...], optional: tuple[str, ...]
) -> dict[str, object]:
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a JSON object. Give one with {' and '.join(required)}.")
    for name in value:
        if name not in required + optional:
            hint = suggestion(name, required + optional)
            raise InputError(f"{where}: '{printable(name, 30)}' is not a known field. {hint}")
    for name in required:
        if name not in value:
            raise InputError(f"{where} has no '{name}'. Add it.")
    return value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, value in pairs:
        if name in fields:
            raise InputError(f"{_VARIABLE} gives '{printable(name, 30)}' twice. Keep one.")
        fields[name] = value
    return fields


def _from_openssh(text: str) -> dict[str, Block]:
    config = parse_config(text, _VARIABLE)
    aliases = [hosts.checked_hostname(alias, _VARIABLE) for alias in config.aliases]
    by_pattern = config.first(LOGIN_ALIAS, "HostName")
    if LOGIN_ALIAS not in aliases and by_pattern and "%" not in by_pattern.values[0]:
        aliases.append(LOGIN_ALIAS)
    if not 0 < len(aliases) <= MAX_ALIASES:
        raise InputError(
            f"{_VARIABLE} names {len(aliases)} hosts. Give from 1 to {MAX_ALIASES} blocks "
            f"without wildcards, such as 'Host {LOGIN_ALIAS}', or the JSON form."
        )
    chains = {alias: hosts.resolve(config, alias) for alias in aliases}
    names = {chain: alias for alias, chain in chains.items()}
    blocks: dict[str, Block] = {}
    for alias, chain in chains.items():
        previous = None
        for length, host in enumerate(chain, start=1):
            # A jump such as user@gateway:2222 has no block of its own yet.
            name = names.get(chain[:length], f"{alias}-jump-{length}")
            while chain[:length] not in names and (name in chains or name in blocks):
                name += "_"
            blocks[name] = Block(
                host.hostname, host.port, host.user, _key_files(host), host.host_key_alias, previous
            )
            previous = name
    return blocks


def _key_files(host: hosts.HostConfig) -> tuple[str, ...]:
    for certificate in host.certificates:  # the written config needs no line for either
        if PurePosixPath(certificate.values[0]).name not in CERTIFICATE_FILES.values():
            raise InputError(
                f"{certificate.where}: this CertificateFile belongs to neither key. Remove the "
                "line, and put the certificate in SLURM_SSH_CERTIFICATE."
            )
    names = []
    for identity in host.identities:
        names.append(PurePosixPath(identity.values[0]).name)
        if names[-1] not in _KEY_FILES.values():
            raise InputError(
                f"{identity.where}: this IdentityFile is neither key. End its path in ssh_key "
                "(for SLURM_SSH_KEY) or gateway_key (for SLURM_GATEWAY_SSH_KEY)."
            )
    return tuple(dict.fromkeys(names)) or ("ssh_key",)
