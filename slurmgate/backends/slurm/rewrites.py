"""Compares the options given to sbatch with the job that `scontrol show job` describes. Pure."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence

from attrs import frozen

from slurmgate.model.result import Check
from slurmgate.model.text import printable
from slurmgate.model.units import parse_size, parse_slurm_time

_FREE_TEXT = re.compile(r"(?m)^(?:JobId=\d+ |\s+)(JobName|Comment|WorkDir)=(.*)$")
_WORD = re.compile(r"(?<!\S)([A-Z][\w/]*)=(\S*)")
_UNKNOWN_JOB = "A run knows its job by this, and could lose it if sbatch's reply were lost."
_LESS = "A run would not get what it asks for."


def _same(asked: str, shown: str) -> bool:
    return asked == shown


def _same_name(asked: str, shown: str) -> bool:
    return asked.lower() == shown.lower()


def _among(asked: str, shown: str) -> bool:
    """A queued job shows every partition that it may start in, and a running one only its own."""
    return bool(set(asked.split(",")) & set(shown.split(",")))


def _seconds(text: str) -> float:
    return float("inf") if text == "UNLIMITED" else parse_slurm_time(text)


def _bytes(text: str) -> float:
    return parse_size(text, bare_unit=1 << 20)


def _gres(text: str) -> dict[str, int]:
    """Count each kind in `gpu:h100:2`, `gres:gpu:2` or `gres/gpu=2`, by name and with its type."""
    counts: dict[str, int] = {}
    for item in text.split(","):
        parts = re.split("[:=]", re.sub("^gres[:/]", "", item).lower())
        count = parse_size(parts.pop()) if re.fullmatch(r"\d+[kmgt]?", parts[-1]) else 1
        for kind in {":".join(parts[:1]), ":".join(parts)}:
            counts[kind] = counts.get(kind, 0) + count
    return counts


def _has_gres(asked: str, shown: str) -> bool:
    return all(_gres(shown).get(kind, 0) >= count for kind, count in _gres(asked).items())


@frozen
class _Option:
    field: str
    same: Callable[[str, str], bool] = _same
    enough: Callable[[str, str], bool] = lambda _asked, _shown: True
    harm: str = _LESS  # if it is not enough


def _amount(field: str, parse: Callable[[str], float]) -> _Option:
    return _Option(field, lambda a, s: parse(a) == parse(s), lambda a, s: parse(a) <= parse(s))


_OPTIONS = {
    "time": _amount("TimeLimit", _seconds),
    "nodes": _amount("NumNodes", lambda text: int(text.partition("-")[0])),
    "cpus-per-task": _amount("CPUs/Task", int),
    "mem": _amount("MinMemoryNode", _bytes),
    "gres": _Option("TresPerNode", lambda a, s: _gres(a) == _gres(s), _has_gres),
    "partition": _Option("Partition", _among),
    "account": _Option("Account", _same_name),
    "qos": _Option("QOS", _same_name),
    "constraint": _Option("Features"),
    "requeue": _Option("Requeue"),
    "comment": _Option("Comment"),
    "job-name": _Option("JobName", _same, lambda asked, shown: asked in shown, _UNKNOWN_JOB),
    "chdir": _Option("WorkDir", _same, _same, _UNKNOWN_JOB),
}


def parse_job(output: str) -> dict[str, str]:
    """The fields of one job. Text that looks like a field inside a comment or a name is not one."""
    free = _FREE_TEXT.findall(output)[::-1]
    words = _WORD.findall(_FREE_TEXT.sub("", output))[::-1]
    return {name: value.strip() for name, value in (*words, *free) if value != "(null)"}


def compare(argv: Sequence[str], job: Mapping[str, str]) -> list[Check]:
    """One check for each option that differs. It fails only if the difference would harm a run."""
    words = ("--requeue=0" if word == "--no-requeue" else word for word in argv)
    asked = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    checks = []
    for name, option in _OPTIONS.items():
        value, shown = asked.get(name), job.get(option.field, "")
        if value is None or _holds(option.same, value, shown):
            continue
        ok = _holds(option.enough, value, shown)
        given = "--no-requeue" if name == "requeue" else f"--{name}={printable(value, 200)}"
        became = f"{option.field}={printable(shown, 200)}" if shown else f"no {option.field}"
        detail = f"asked for {given}, but the site made it {became}"
        fix = "" if ok else f". {option.harm} Ask the site which rule does this."
        checks.append(Check("rewritten", ok, detail + fix))
    return checks


def _holds(test: Callable[[str, str], bool], asked: str, shown: str) -> bool:
    with contextlib.suppress(ValueError):
        return test(asked, shown)
    return asked == shown
