"""Parse `sbatch_args` and `#SBATCH` lines as sbatch does, and refuse the unsafe options."""

import contextlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from attrs import frozen

from slurmgate.config import exports, other_schedulers, script_lines
from slurmgate.model import warning_signal
from slurmgate.model.errors import InputError
from slurmgate.model.text import printable

Option = tuple[str, str | None]  # by its full name, and with its value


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
    """chdir deadline error input job-name no-requeue open-mode output parsable
    quiet requeue time-min verbose"""
)
_REFUSED = {  # by name, or by name=value
    "cluster-constraint": "a run goes to one cluster; name it with --clusters",
    "clusters?=(all|.*,.*)": "a run goes to one cluster; name just that one",
    "container|container-.*": "use the suite's image table instead",
    "export-file|get-user-env": "use --export, or the suite's env or setup, instead",
    "uid|gid": "a job must belong to the account that connects",
    "external|hold|test-only|help|usage|version": "no job would run",
    "wait|wrap": "slurmgate submits its own wrapper and watches it",
    "dependency=.*singleton.*": "every run has a name of its own; use the CI's concurrency group",
    "(nodefile|bbf)=[^/].*": "sbatch does not run in the tree, so give a full path on the cluster",
}
_READERS: dict[str, Callable[[str], object]] = {
    "export": exports.parse,
    "signal": warning_signal.parse,
}


@frozen
class Directives:
    options: tuple[Option, ...] = ()
    overridden: tuple[str, ...] = ()

    def __add__(self, later: "Directives") -> "Directives":
        return Directives(self.options + later.options, self.overridden + later.overridden)

    def value(self, name: str) -> str | None:
        return dict(self.options).get(name)

    @property
    def export(self) -> exports.Export:
        return exports.parse(self.value("export") or "ALL")


def from_script(script: str, origin: str, ignore_pbs: bool = False) -> Directives:
    """Parse a script's `#SBATCH` lines, and then its `#BSUB` or `#PBS` lines, which beat them."""
    with _naming(origin):
        options = list(_options(deque(script_lines.header_words(script))))
        if not ignore_pbs and "ignore-pbs" not in dict(options):
            words = other_schedulers.translated(script, dict(options).get("export"))
            options += _options(deque(words))
        return _checked(options)


def from_words(words: Sequence[str], origin: str) -> Directives:
    """Parse a list of options, in which one string may hold an option and its value."""
    with _naming(origin):
        return _checked(_options(deque(words), joined=True))


@contextlib.contextmanager
def _naming(origin: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(printable(f"{origin}: {error}.")) from None


def _checked(given: Iterable[Option]) -> Directives:
    options, overridden = [], []
    for name, value in given:
        if name in _OVERRIDDEN:
            overridden.append(f"--{name}")
            continue
        for pattern, advice in _REFUSED.items():
            option = f"{name}={value}" if "=" in pattern else name
            if re.fullmatch(pattern, option, re.IGNORECASE):
                raise ValueError(f"--{option[:80]} is refused: {advice}")
        if name == "array":
            raise ValueError(f"--array is refused: {_shards_instead(value or '')}")
        if name in _READERS:
            try:
                _READERS[name](value or "")
            except ValueError as error:
                raise ValueError(f"--{name} cannot be read: {error}") from None
        options.append((name, value))
    return Directives(tuple(options), tuple(overridden))


def _shards_instead(array: str) -> str:
    indices, _, at_once = array.partition("%")
    number = "([0-9]{1,7})"
    spans = [re.fullmatch(f"{number}(?:-{number}(?::{number})?)?", i) for i in indices.split(",")]
    if not all(spans):
        return "set shards in the suite instead, to the number of tasks"
    count = sum(
        len(range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1) or 1))
        for span in filter(None, spans)
    )
    limit = f" and `max_parallel = {at_once}`" if re.fullmatch(number, at_once) else ""
    return (
        f"take it out, and set `shards = {count}`{limit} in the suite. "
        f"$SLURMGATE_JOB_SHARD then counts from 0 to {max(count - 1, 0)}"
    )


def _options(words: deque[str], joined: bool = False) -> Iterator[Option]:
    while words:
        word = words.popleft()
        if word.lower() in ("hetjob", "packjob", ":"):
            raise ValueError("hetjob is refused: a run is one ordinary job")
        if joined and (match := re.fullmatch(r"(?s)(--[A-Za-z][\w-]*|-[A-Za-z]) +(.+)", word)):
            words.extendleft((match[2], match[1]))
        elif match := re.fullmatch(r"--([A-Za-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name = _full_name(match[1])
            separate = match[2] is None and _takes_next(name, words)
            yield name, _next_value(name, words) if separate else match[2]
        elif re.match(r"-[A-Za-z]", word):
            yield from _short_options(word[1:], words)
        else:
            raise ValueError(f"{word[:80]!r} is not an option; write options as --name=value")


def _takes_next(name: str, words: deque[str]) -> bool:
    """Whether the next word is this option's value.

    After an option of a site's plugin or of a newer Slurm, a word that is no option can be nothing
    else.
    """
    if name in _WITH_VALUE | _WITHOUT_VALUE:
        return name in _WITH_VALUE
    return bool(words) and not re.match(r"(?i)--?[a-z]|(hetjob|packjob|:)$", words[0])


def _short_options(letters: str, words: deque[str]) -> Iterator[Option]:
    for at, letter in enumerate(letters, start=1):
        if letter not in _SHORT:
            raise ValueError(f"sbatch has no option -{letter}")
        if (name := _SHORT[letter]) in _WITH_VALUE:
            yield name, letters[at:] or _next_value(name, words)
            return
        if name == "no-kill" and letters[at:]:  # the one letter whose value is optional
            yield name, letters[at:]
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
