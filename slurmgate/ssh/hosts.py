"""Resolve an alias to the chain of hosts that leads to it, as OpenSSH does."""

import functools
import re
from collections.abc import Mapping

import attrs

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable
from slurmgate.ssh.config import Setting, SshConfig, local_user

MAX_HOPS = 8

# No leading dash, space, quote, wildcard or shell character: these go into config files and,
# through OpenSSH's ProxyJump, into a shell command.
_HOSTNAME = re.compile(r"[A-Za-z0-9_:][A-Za-z0-9_.:-]{0,252}")
_USER = re.compile(r"\w[\w.@+-]{0,127}")
_DESTINATION = re.compile(r"(?:ssh://)?(?:(.*)@)?(?:\[(.*)\]|([^:]*))(?::(.*))?")


@attrs.frozen
class HostConfig:
    """What a config says about one hop. The files that it names are not read yet."""

    alias: str
    hostname: str
    port: int
    user: str
    host_key_alias: str | None = None
    identities: tuple[Setting, ...] = ()
    certificates: tuple[Setting, ...] = ()
    known_hosts: tuple[Setting, ...] = ()
    jump: Setting | None = attrs.field(default=None, eq=False)

    @property
    def tokens(self) -> dict[str, str]:
        return {
            "h": self.hostname,
            "k": self.host_key_alias or self.alias,
            "n": self.alias,
            "p": str(self.port),
            "r": self.user,
        }


def resolve(config: SshConfig, destination: str) -> tuple[HostConfig, ...]:
    """Return the hosts on the way to `[user@]alias[:port]` in connection order, itself last."""
    chain: list[HostConfig] = []
    pending, where = [destination], "The SSH host"
    keys: list[Setting] = []
    while pending:
        host = _host(config, pending.pop(), where, keys)
        keys = []
        # In a list of jumps, each is reached through the one before it. So only the first one's own
        # ProxyJump counts.
        jump = None if pending else host.jump
        if jump and host in chain:
            raise InputError(
                f"{where}: the route loops back to {host.alias}. "
                "Give the first jump host 'ProxyJump none', above any 'Host *'."
            )
        chain.append(host)
        if jump and jump.values[0].lower() != "none":
            pending, where = expand(jump.values[0], host.tokens, jump.where).split(","), jump.where
            keys = [attrs.evolve(jump, name="IdentityFile", values=(k,)) for k in jump.values[1:]]
        if len(chain) > MAX_HOPS:
            raise InputError(f"{where}: the route has more than {MAX_HOPS} hops. Shorten it.")
    return tuple(reversed(chain))


def _host(config: SshConfig, destination: str, where: str, keys: list[Setting]) -> HostConfig:
    parts = _DESTINATION.fullmatch(destination[:1000])
    user, bracketed, plain, port = parts.groups() if parts else (None, None, destination, None)
    alias = checked_hostname(bracketed or plain or "", where)
    first = functools.partial(config.first, alias, user=user)
    every = functools.partial(config.all, alias, user=user)

    def value(name: str, given: str | None = None) -> tuple[str | None, str]:
        setting = first(name) if given is None else None
        return (setting.values[0], setting.where) if setting else (given, where)

    hostname, at = value("HostName")
    hostname = checked_hostname(expand(hostname or "%h", {"h": alias}, at), at).lower()
    port, port_at = value("Port", port)
    user, user_at = value("User", user)
    key_alias, at = value("HostKeyAlias")
    if key_alias and not re.fullmatch(r"[\w\[][\w.:@+\[\]-]{0,260}", key_alias):
        raise InputError(f"{at}: HostKeyAlias is not a host name. Use letters, digits and . - _")
    files = (first(name) for name in ("UserKnownHostsFile", "GlobalKnownHostsFile"))
    return HostConfig(
        alias=alias,
        hostname=hostname,
        port=22 if port is None else checked_port(port, port_at),
        user=checked_user(local_user(user_at) if user is None else user, user_at),
        host_key_alias=key_alias.lower() if key_alias else None,
        identities=_with_files(keys + every("IdentityFile")),
        certificates=_with_files(every("CertificateFile")),
        known_hosts=_with_files([setting for setting in files if setting]),
        jump=first("ProxyJump"),
    )


def _with_files(settings: list[Setting]) -> tuple[Setting, ...]:
    return tuple(s for s in settings if s.values[0].lower() not in ("none", "/dev/null"))


def expand(text: str, tokens: Mapping[str, str], where: str) -> str:
    """Replace OpenSSH's % tokens."""

    def replacement(token: re.Match[str]) -> str:
        if token[1] != "%" and token[1] not in tokens:
            known = ", ".join(f"%{letter}" for letter in sorted(tokens))
            raise InputError(
                f"{where}: {printable(token[0])} is not understood here. Use {known}, or %% for %."
            )
        return tokens.get(token[1], "%")

    return re.sub(r"%(.?)", replacement, text)


def checked_hostname(value: object, where: str) -> str:
    if not isinstance(value, str) or not _HOSTNAME.fullmatch(value) or value.count(":") == 1:
        raise InputError(
            f"{where}: {_shown(value)} is not a host name. "
            "Give a DNS name or an IP address, without a user or port."
        )
    return value


def checked_user(value: object, where: str) -> str:
    if not isinstance(value, str) or not _USER.fullmatch(value):
        raise InputError(
            f"{where}: {_shown(value)} is not a user name. Use letters, digits and . - _ @ +"
        )
    return value


def checked_port(value: object, where: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text := str(value)) or not 0 < int(text) < 65536:
        raise InputError(f"{where}: {_shown(value)} is not a port. Give a number from 1 to 65535.")
    return int(text)


def _shown(value: object) -> str:
    text = repr(value)
    return "a private key" if "PRIVATE KEY" in text else printable(text, 60)
