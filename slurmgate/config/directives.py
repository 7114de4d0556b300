"""Parse `sbatch_args` and `#SBATCH` lines as sbatch does, and refuse the unsafe options."""

import re
import shlex
from collections import deque
from collections.abc import Iterator, Sequence

from attrs import frozen

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHORT = {
    pair[0]: pair[2:]
    for pair in _words(
        """a:array A:account b:begin B:extra-node-info c:cpus-per-task C:constraint d:dependency
        D:chdir e:error F:nodefile G:gpus h:help H:hold i:input J:job-name k:no-kill L:licenses
        m:distribution M:clusters n:ntasks N:nodes o:output O:overcommit p:partition q:qos Q:quiet
        s:oversubscribe S:core-spec t:time v:verbose V:version w:nodelist W:wait x:exclude"""
    )
}
_WITHOUT_VALUE = _words(
    """consolidate-segments contiguous exclusive external get-user-env help hold ignore-pbs nice
    no-kill no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot
    requeue spread-job spread-segments stepmgr test-only usage use-min-nodes verbose version
    wait"""
)
_WITH_VALUE = frozenset(_SHORT.values()) - _WITHOUT_VALUE | _words(
    """acctg-freq batch bb bbf cluster cluster-constraint comment container container-id
    cores-per-socket cpu-freq cpus-per-gpu deadline delay-boot export export-file extra gid
    gpu-bind gpu-freq gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint
    kill-on-invalid-dep mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus
    network ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode power prefer
    priority profile reservation segment signal sockets-per-node switches tasks-per-node
    thread-spec threads-per-core time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey
    wrap"""
)
_OVERRIDDEN = _words(
    """chdir deadline error ignore-pbs input job-name no-requeue open-mode output parsable
    quiet requeue time-min verbose"""
)
_REFUSED = {  # by name, or by name=value
    "array": "use shards instead",
    "cluster-constraint": "a run goes to one cluster; name it with --clusters",
    "clusters?=(all|.*,.*)": "a run goes to one cluster; name just that one",
    "container|container-.*": "use the suite's image table instead",
    "export|export-file|get-user-env": "it would break srun in the job; use env or setup instead",
    "uid|gid": "a job must belong to the account that connects",
    "external|hold|test-only|help|usage|version": "no job would run",
    "wait|wrap": "slurmgate submits its own wrapper and watches it",
    "dependency=.*singleton.*": "every run has a name of its own; use the CI's concurrency group",
    "signal=R?BR?:(?!(SIG)?USR[12]|1[02](@|$)).*": "only USR1 and USR2 reach the workload that way",
    "(nodefile|bbf)=[^/].*": "sbatch does not run in the tree, so give a full path on the cluster",
}


@frozen
class Directives:
    options: tuple[tuple[str, str | None], ...] = ()  # by their full names, in order
    overridden: tuple[str, ...] = ()

    def __add__(self, later: "Directives") -> "Directives":
        return Directives(self.options + later.options, self.overridden + later.overridden)

    def value(self, name: str) -> str | None:
        return dict(self.options).get(name)


def from_script(script: str, origin: str) -> Directives:
    """Parse a script's `#SBATCH` lines. As in sbatch, they end at the first command."""
    words: list[str] = []
    for number, line in enumerate(script.split("\n"), start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if re.match(r"#SBATCH\s", line):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise InputError(printable(f"{origin}, line {number}: {error}.")) from None
    return from_words(words, origin)


def from_words(words: Sequence[str], origin: str) -> Directives:
    options, overridden = [], []
    try:
        for name, value in _options(deque(words)):
            if name in _OVERRIDDEN or (name, (value or "").upper()) == ("export", "ALL"):
                overridden.append(f"--{name}")
                continue
            for pattern, advice in _REFUSED.items():
                option = f"{name}={value}" if "=" in pattern else name
                if re.fullmatch(pattern, option, re.IGNORECASE):
                    raise ValueError(f"--{option[:80]} is refused: {advice}")
            options.append((name, value))
    except ValueError as error:
        raise InputError(printable(f"{origin}: {error}.")) from None
    return Directives(tuple(options), tuple(overridden))


def _options(words: deque[str]) -> Iterator[tuple[str, str | None]]:
    while words:
        word = words.popleft()
        if word in ("hetjob", "packjob", ":"):
            raise ValueError("hetjob is refused: a run is one ordinary job")
        if match := re.fullmatch(r"(--[A-Za-z][\w-]*|-[A-Za-z]) +(.+)", word, re.DOTALL):
            words.extendleft((match[2], match[1]))  # an option and its value in one string
        elif match := re.fullmatch(r"--([A-Za-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name = _full_name(match[1])
            yield (
                name,
                _next_value(name, words) if match[2] is None and name in _WITH_VALUE else match[2],
            )
        elif re.match(r"-[A-Za-z]", word):
            yield from _short_options(word[1:], words)
        else:
            raise ValueError(f"{word!r} is not an option; write options as --name=value")


def _short_options(letters: str, words: deque[str]) -> Iterator[tuple[str, str | None]]:
    for at, letter in enumerate(letters, start=1):
        if letter not in _SHORT:
            raise ValueError(f"sbatch has no option -{letter}")
        if (name := _SHORT[letter]) in _WITH_VALUE:
            yield name, letters[at:] or _next_value(name, words)
            return
        yield name, None


def _full_name(name: str) -> str:
    """Expand a unique prefix, as sbatch does. An unknown name is kept: a plugin may define it."""
    known = _WITH_VALUE | _WITHOUT_VALUE
    longer = sorted(option for option in known if option.startswith(name))
    if name not in known and len(longer) > 1:
        raise ValueError(f"--{name} could be any of --{', --'.join(longer)}; write it in full")
    return longer[0] if longer and name not in known else name


def _next_value(name: str, words: deque[str]) -> str:
    if not words:
        raise ValueError(f"--{name} needs a value")
    return words.popleft()
