"""Exponential back-off for retries and polling."""

import itertools
from collections.abc import Iterator


def pause(tries: int, first: float, longest: float, factor: float = 2.0) -> float:
    """The seconds to wait after that many tries."""
    return min(first * factor ** min(tries - 1, 100), longest)


def pauses(first: float, longest: float, factor: float = 2.0) -> Iterator[float]:
    """The seconds to wait after each try, without end."""
    return (pause(tries, first, longest, factor) for tries in itertools.count(1))
