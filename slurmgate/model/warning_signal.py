"""sbatch's `--signal`: a warning that Slurm sends a job shortly before its time limit."""

import contextlib
import re
from collections.abc import Sequence

from attrs import evolve, frozen

_NAMES = "HUP|INT|QUIT|ABRT|KILL|ALRM|TERM|CHLD|USR1|USR2|URG|CONT|STOP|TSTP|TTIN|TTOU|XCPU"
_WRITTEN = re.compile(
    rf"(R?B?R?):?(?:(?:SIG)?({_NAMES})|([1-9]|[1-5][0-9]|6[0-4]))(?:@([0-9]{{1,5}}))?"
)
MOST_SECONDS = 65535


@frozen
class WarningSignal:
    signal: str  # a name without SIG, or a number
    seconds: int  # before the time limit
    to_script: bool  # else it goes to the script's job steps


def parse(value: str) -> WarningSignal:
    match = _WRITTEN.fullmatch(value.upper())
    if not match or int(match[4] or 0) > MOST_SECONDS:
        raise ValueError("write a signal and the seconds before the limit, such as B:TERM@60")
    flags, name, number, seconds = match.groups()
    return WarningSignal(name or number, int(seconds or 60), "B" in flags)


def among(sbatch_args: Sequence[str]) -> WarningSignal | None:
    """Return the warning that a plan's options ask for.

    As in sbatch, the last `--signal` counts, but the B of an earlier one stays.
    """
    asked = []
    for name, _, value in (word.partition("=") for word in sbatch_args):
        if name == "--signal":
            with contextlib.suppress(ValueError):  # an earlier release stored it unchecked
                asked.append(parse(value))
    return evolve(asked[-1], to_script=any(each.to_script for each in asked)) if asked else None
