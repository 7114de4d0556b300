"""Read a ProxyCommand that only asks another `ssh` for a jump. The command is never run.

Many centres' guides spell ProxyJump this way. A command that could mean anything more is refused.
"""

import getopt
import re
from collections.abc import Sequence

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable
from slurmgate.ssh import options

_SSH = re.compile(r"(/usr(/local)?)?/bin/ssh|ssh(\.exe)?")
_FLAGS = "46AaCKkNqTvXxY" + "e:i:J:l:o:p:W:"  # the first group changes nothing about a jump
_TARGETS = ("%h:%p", "[%h]:%p")
_NETCAT = re.compile(r"(exec )?((/usr)?/bin/)?(nc|ncat|netcat)( -[qw] ?[0-9]+)* %h %p")
_QUIET = re.compile(r" 2> ?/dev/null$")
_PLAIN = re.compile(r"[\w%@:.,/~+\[\] -]+")  # nothing that a shell would act on
_DESTINATION = re.compile(r"(?:ssh://)?(?:(.+)@)?(\[.+\]|[^:,]+|[0-9a-fA-F:]+)(?::([0-9]+))?")
_FLAG_FOR = {"User": "-l", "Port": "-p", "IdentityFile": "-i", "ProxyJump": "-J"}


def as_jump(words: Sequence[str], where: str) -> tuple[str, ...]:
    """Return the value of ProxyJump that the command stands for, then the keys that it names."""
    program, *arguments = words[1:] if words[0] == "exec" and words[1:] else words
    if not _SSH.fullmatch(program):
        raise _refused(where, "it runs a program")
    try:
        before, rest = getopt.getopt(arguments, _FLAGS)
        after, command = getopt.getopt(rest[1:], _FLAGS)  # ssh takes flags after the host too
    except getopt.GetoptError as error:
        raise _refused(where, f"its -{printable(error.opt, 20)} is not understood") from None
    destination = _DESTINATION.fullmatch(rest[0][:1000]) if rest else None
    if destination is None:
        raise _refused(where, "it names no jump host")
    user, host, port = destination.groups()
    named = [(flag, value) for flag, value in (("-l", user), ("-p", port)) if value]
    flags = [_as_flag(*pair, where) for pair in (*before, *named, *after)]
    first = dict(reversed(flags))  # as in ssh, the first value counts
    remote = _QUIET.sub("", " ".join(["", *command])).strip()
    forwards = first.get("-W") in _TARGETS and not remote
    if not (forwards or ("-W" not in first and _NETCAT.fullmatch(remote))):
        raise _refused(where, "it does something other than forward to %h:%p")
    jump = f"[{host}]" if ":" in host and "[" not in host else host
    jump = f"{first['-l']}@{jump}" if "-l" in first else jump
    jump = f"{jump}:{first['-p']}" if "-p" in first else jump
    jump = f"{first['-J']},{jump}" if "-J" in first else jump
    values = (jump, *(value for flag, value in flags if flag == "-i"))
    if not all(map(_PLAIN.fullmatch, values)):
        raise _refused(where, "it needs a shell")
    return values


def _as_flag(flag: str, value: str, where: str) -> tuple[str, str]:
    """Check an `-o` like a line of the config, and return the flag that means the same."""
    if flag != "-o":
        return flag, value
    keyword, *values = re.split(r"\s*=\s*|\s+", value.strip(), maxsplit=1)
    name = options.checked_name(keyword, values, where)
    if name in _FLAG_FOR:
        return _FLAG_FOR[name], values[0]
    if options.is_followed(name):
        raise _refused(where, f"it sets {name}, which belongs in the jump host's own Host block")
    return flag, value


def _refused(where: str, reason: str) -> InputError:
    return InputError(
        f"{where}: ProxyCommand is refused, because {reason}. Use ProxyJump or "
        "'ssh -W %h:%p HOST', or use your own ssh by giving --ssh-host alone."
    )
