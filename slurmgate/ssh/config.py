"""Parse the text of an OpenSSH config. Nothing is run, expanded or read from disk."""

import re
import shlex
from pathlib import Path

import attrs

from slurmgate.model.errors import InputError
from slurmgate.ssh import options, patterns

MAX_CONFIG_BYTES = 64 * 1024

_LINE = re.compile(r"([^\s=]*)\s*=?\s*(.*)")
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[^\s"'])++""")
_PIECE = re.compile(r"""\\([\\"' ])|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")


@attrs.frozen
class Setting:
    name: str
    values: tuple[str, ...]
    where: str
    hosts: tuple[str, ...]  # the patterns of its Host line


@attrs.frozen
class SshConfig:
    origin: str
    settings: tuple[Setting, ...]
    host_patterns: tuple[str, ...]

    @property
    def aliases(self) -> tuple[str, ...]:
        """The hosts that are named without a wildcard, in order."""
        return tuple(dict.fromkeys(filter(patterns.is_literal, self.host_patterns)))

    def all(self, alias: str, name: str) -> list[Setting]:
        return [s for s in self.settings if s.name == name and patterns.matches(alias, s.hosts)]

    def first(self, alias: str, name: str) -> Setting | None:
        return next(iter(self.all(alias, name)), None)


def parse_config(text: str, origin: str, own_path: Path | None = None) -> SshConfig:
    """Parse a config and check every line, even in blocks that the route will not use."""
    if "PRIVATE KEY-----" in text:
        raise InputError(f"{origin} holds a private key. It should hold the route to the cluster.")
    settings: list[Setting] = []
    host_patterns: list[str] = []
    hosts: tuple[str, ...] = ("*",)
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
        name = options.checked_name(keyword, values, where)
        if name == "Host":
            hosts = values
            host_patterns += values
        elif name == "IgnoreUnknown":
            tolerated += ",".join(values).lower().split(",")
        else:
            # `ProxyCommand none` and ProxyJump compete for one setting.
            name = "ProxyJump" if name == "ProxyCommand" else name
            settings.append(Setting(name, values, where, hosts))
    return SshConfig(origin, tuple(settings), tuple(host_patterns))


def proxy_command(own_path: Path, jump: str) -> str:
    """Return the ProxyCommand that stands for ProxyJump when the config's path needs quoting.

    OpenSSH turns ProxyJump into this very command, but forgets to quote the path. It is the one
    ProxyCommand that `parse_config` accepts, and it is read as the jump it stands for, never run.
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
