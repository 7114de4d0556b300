"""Parse the text of an OpenSSH config. Nothing is run, expanded or read from disk."""

import itertools
import os
import pwd
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import attrs

from slurmgate.model.errors import InputError
from slurmgate.ssh import jumps, options, patterns
from slurmgate.ssh.blocks import Condition

MAX_CONFIG_BYTES = 64 * 1024

_LINE = re.compile(r"([^\s=]*)\s*=?\s*(.*)")
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[^\s"'])++""")
_PIECE = re.compile(r"""\\([\\"' ])|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")


@attrs.frozen
class Setting:
    name: str
    values: tuple[str, ...]
    where: str
    condition: Condition  # its Host or Match line


@attrs.frozen
class SshConfig:
    origin: str
    settings: tuple[Setting, ...]
    host_patterns: tuple[str, ...]

    @property
    def aliases(self) -> tuple[str, ...]:
        """The hosts that are named without a wildcard, in order."""
        return tuple(dict.fromkeys(filter(patterns.is_literal, self.host_patterns)))

    def all(self, alias: str, name: str, user: str | None = None) -> list[Setting]:
        """Return the settings of this name that apply to `[user@]alias`, in order."""
        return [setting for setting in self._applying(alias, user) if setting.name == name]

    def first(self, alias: str, name: str, user: str | None = None) -> Setting | None:
        return next(iter(self.all(alias, name, user)), None)

    def _applying(self, alias: str, user: str | None) -> Iterator[Setting]:
        """As in OpenSSH, a Match line sees the HostName and User that were set above it."""
        above = {"User": user} if user else {}

        def value_of(subject: str) -> str:
            if subject == "host":
                return above.get("HostName", "%h").replace("%h", alias).lower()
            if subject == "user" and "User" in above:
                return above["User"]
            if subject in ("user", "localuser"):
                return local_user(self.origin)
            return alias.lower() if subject == "originalhost" else alias

        for condition, settings in itertools.groupby(self.settings, lambda s: s.condition):
            for setting in settings if condition.holds(value_of) else ():
                above.setdefault(setting.name, setting.values[0])
                yield setting


def local_user(where: str) -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise InputError(f"{where}: this account has no name. Set User in the config.") from None


def parse_config(text: str, origin: str, own_path: Path | None = None) -> SshConfig:
    """Parse a config and check every line, even in blocks that the route will not use."""
    if "PRIVATE KEY-----" in text:
        raise InputError(f"{origin} holds a private key. It should hold the route to the cluster.")
    settings: list[Setting] = []
    host_patterns: list[str] = []
    match_patterns: list[str] = []
    condition = Condition()
    tolerated: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        where = f"{origin}, line {number}"
        if not (line := line.strip()) or line.startswith("#"):
            continue
        if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", line):
            raise InputError(f"{where}: there is a control character. Remove it.")
        keyword, rest = _LINE.findall(line)[0]
        if not options.is_known(keyword) and patterns.matches(keyword.lower(), tolerated):
            continue
        if own_path and line == proxy_command(own_path, jump := line.split()[-1]):
            keyword, rest = "ProxyJump", jump
        values = _words(rest, where)
        if keyword.lower() == "proxycommand" and len(values) > 1:
            # A ProxyJump, whose further values are the keys that the command gave the jump host.
            settings.append(Setting("ProxyJump", jumps.as_jump(values, where), where, condition))
            continue
        name = options.checked_name(keyword, values, where)
        if name == "Host":
            condition = Condition.of_host(values)
            host_patterns += values
        elif name == "Match":
            condition = Condition.of_match(values, where)
            match_patterns += condition.host_patterns
        elif name == "IgnoreUnknown":
            tolerated += ",".join(values).lower().split(",")
        else:
            # `ProxyCommand none` and ProxyJump compete for one setting.
            name = "ProxyJump" if name == "ProxyCommand" else name
            settings.append(Setting(name, values, where, condition))
    # Beside Host blocks, a Match line mostly names what they resolve to, which is no alias.
    if not any(map(patterns.is_literal, host_patterns)):
        host_patterns += match_patterns
    return SshConfig(origin, tuple(settings), tuple(host_patterns))


def proxy_command(own_path: Path, jump: str) -> str:
    """Return the ProxyCommand that stands for ProxyJump when the config's path needs quoting.

    OpenSSH turns ProxyJump into this very command, but forgets to quote the path. It is the one
    use of `-F` that `parse_config` accepts, and it is read as the jump it stands for, never run.
    """
    path = shlex.quote(str(own_path)).replace("%", "%%")
    return f"ProxyCommand ssh -F {path} -W '[%h]:%p' {jump}"


def _words(text: str, where: str) -> tuple[str, ...]:
    words = []
    while text and not text.startswith("#"):
        word = _WORD.match(text)
        if word is None or text[word.end() :].startswith(("'", '"')):
            raise InputError(f"{where}: a quote is not closed. Close it.")
        words.append(_PIECE.sub(_unquoted, word[0]))
        text = text[word.end() :].lstrip()
    return tuple(words)


def _unquoted(piece: re.Match[str]) -> str:
    return piece[1] or re.sub(r"""\\([\\"'])""", r"\1", piece[2] or piece[3] or "")
