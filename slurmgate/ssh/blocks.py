"""Decide whether the lines under a `Host` or `Match` line apply. Nothing is run to find out."""

from collections.abc import Callable, Sequence
from typing import Self

import attrs

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable
from slurmgate.ssh import patterns

_HOSTS = ("host", "originalhost")
_CRITERIA = (*_HOSTS, "user", "localuser")


@attrs.frozen
class Criterion:
    subject: str  # one of _CRITERIA, "all", or "alias" for a Host line
    patterns: tuple[str, ...]
    negated: bool = False


@attrs.frozen(eq=False)
class Condition:
    """One `Host` or `Match` line. It holds if all of its criteria do."""

    criteria: tuple[Criterion, ...] = ()

    @classmethod
    def of_host(cls, words: Sequence[str]) -> Self:
        return cls((Criterion("alias", tuple(words)),))

    @classmethod
    def of_match(cls, words: Sequence[str], where: str) -> Self:
        criteria = []
        remaining = (part for word in words for part in word.split("=", 1) if part)
        for word in remaining:
            subject, negated = word.lower().removeprefix("!"), word.startswith("!")
            if subject not in (*_CRITERIA, "all"):
                why = "runs a program" if subject == "exec" else "is not understood"
                raise InputError(
                    f"{where}: Match is refused, because its {printable(subject, 20)} {why}. "
                    f"Use Host blocks, or Match with {', '.join(_CRITERIA)} or all."
                )
            if (listed := "*" if subject == "all" else next(remaining, None)) is None:
                raise InputError(f"{where}: Match {subject} has no pattern. Give it one.")
            listed = listed.lower() if subject in _HOSTS else listed
            criteria.append(Criterion(subject, tuple(listed.split(",")), negated))
        return cls(tuple(criteria))

    @property
    def host_patterns(self) -> list[str]:
        named = (c for c in self.criteria if c.subject in ("alias", *_HOSTS) and not c.negated)
        return [pattern for criterion in named for pattern in criterion.patterns]

    def holds(self, value_of: Callable[[str], str]) -> bool:
        return all(
            patterns.matches(value_of(c.subject), c.patterns) != c.negated for c in self.criteria
        )
