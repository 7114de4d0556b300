"""Parse durations, time limits and sizes. Each ValueError says how to fix the value."""

import math
import re
from datetime import timedelta

Duration = str | float | timedelta
Size = str | int

_LONGEST = 366 * 86400
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile("".join(rf"(?:(\d{{1,9}}(?:\.\d{{1,9}})?) ?{u} ?)?" for u in _SECONDS), re.A)
_SLURM_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,9})(?::(\d{1,2}))?(?::(\d{1,2}))?", re.A)
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])i?)?b?", re.A)


def parse_duration(value: object) -> float:
    """Seconds, from `90s`, `1h30m`, a timedelta or a number of seconds."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif isinstance(value, str) and value.strip() == "0":
        seconds = 0
    else:
        match = _DURATION.fullmatch(value.strip().lower()) if isinstance(value, str) else None
        if not match or not any(match.groups()):
            raise ValueError("write a duration with its unit, such as 90s, 30m or 1h30m")
        parts = zip(match.groups(), _SECONDS.values(), strict=True)
        seconds = sum(float(number or 0) * unit for number, unit in parts)
    if not 0 <= seconds <= _LONGEST:
        raise ValueError("it must be between 0 and a year")
    return float(seconds)


def parse_wait(value: object) -> float:
    """A duration that is not zero."""
    if not (seconds := parse_duration(value)):
        raise ValueError("it must be longer than zero")
    return seconds


def parse_time_limit(value: object) -> float:
    """Parse a duration or a Slurm time. MM:SS is refused, as it is easily misread as HH:MM."""
    match = _SLURM_TIME.fullmatch(value.strip()) if isinstance(value, str) else None
    if match and match[1] is None and match[3] is not None and match[4] is None:
        first, second = int(match[2]), int(match[3])
        raise ValueError(
            f"Slurm reads this as {first} minutes and {second} seconds, not as hours and minutes. "
            f"Write {first}h{second}m or {first}m{second}s"
        )
    return parse_slurm_time(value) if match else parse_wait(value)


def parse_slurm_time(value: object) -> float:
    """Seconds, from M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, exactly as Slurm reads them."""
    match = _SLURM_TIME.fullmatch(str(value).strip())
    if not match:
        raise ValueError("write a finite time such as 04:00:00")
    days, *clock = (None if part is None else int(part) for part in match.groups())
    units = (3600, 60, 1) if days is not None or clock[2] is not None else (60, 1, 0)
    seconds = sum((part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return parse_wait((days or 0) * 86400 + seconds)


def parse_size(value: object, bare_unit: int = 1) -> int:
    """Bytes, from `512M`, `2GiB` or a bare number. Every prefix is binary, as in Slurm."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError("write a size such as 512M or 2G")
    unit = 1024 ** ("kmgt".index(match[2]) + 1) if match[2] else 1 if "b" in match[0] else bare_unit
    return math.ceil(float(match[1]) * unit) if "." in match[1] else int(match[1]) * unit


def hours_text(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.01 else "under 0.01"


def duration_text(seconds: float) -> str:
    if seconds < 9.95:
        return f"{round(max(seconds, 0), 1):g}s"
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)
