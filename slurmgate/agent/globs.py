"""Path patterns, used by both ends: `*`, `?` and `[...]` within a name, `**` across folders.

A pattern that matches a folder matches everything in it.
"""

import fnmatch
import functools
import re
from typing import List, NamedTuple, Set


def is_literal(pattern: str) -> bool:
    return not any(character in pattern for character in "*?[")


def matches(pattern: str, path: str) -> bool:
    return functools.reduce(PartialMatch.after, path.split("/"), begin(pattern)).is_match()


class PartialMatch(NamedTuple):
    """How much of a pattern a path has matched. It tracks every way, so it never backtracks."""

    parts: List[str]
    positions: Set[int]  # none if nothing at or below the path can match

    def after(self, name: str) -> "PartialMatch":
        following = set()
        for at in self.positions:
            if at == len(self.parts) or self.parts[at] == "**":
                following.add(at)
            elif _name_matches(self.parts[at], name):
                following.add(at + 1)
        return PartialMatch(self.parts, _skip_stars(self.parts, following))

    def is_match(self) -> bool:
        return len(self.parts) in self.positions


def begin(pattern: str) -> PartialMatch:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    return PartialMatch(parts, _skip_stars(parts, {0}))


def _name_matches(part: str, name: str) -> bool:
    try:
        return name == part or fnmatch.fnmatchcase(name, part)
    except re.error:  # older Pythons refuse a backward range, as in the name `[gpu-1]`
        return False


def _skip_stars(parts: List[str], positions: Set[int]) -> Set[int]:
    for at, part in enumerate(parts):
        if part == "**" and at in positions:
            positions.add(at + 1)
    return positions
