"""Exponential back-off for retries and polling, and the pause that a server asks for."""

import itertools
import math
from collections.abc import Iterator

_LONGEST_RETRY_AFTER = 3600.0


def pause(tries: int, first: float, longest: float, factor: float = 2.0) -> float:
    """The seconds to wait after that many tries."""
    return min(first * factor ** min(tries - 1, 100), longest)


def pauses(first: float, longest: float, factor: float = 2.0) -> Iterator[float]:
    """The seconds to wait after each try, without end."""
    return (pause(tries, first, longest, factor) for tries in itertools.count(1))


def retry_after(header: str, now: float) -> float:
    """Parse a Retry-After header, a number or a date, into seconds."""
    try:
        seconds = float(header)
    except ValueError:
        date = http_date(header)
        seconds = 1.0 if date is None else date - now
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER) if math.isfinite(seconds) else 1.0


def http_date(header: str) -> float | None:
    import email.utils  # slow to load, and few commands need it

    try:
        return email.utils.parsedate_to_datetime(header).timestamp()
    except (ValueError, OverflowError):
        return None
