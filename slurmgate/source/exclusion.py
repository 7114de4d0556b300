"""Decide, a name at a time, which entries of a tree the `exclude` patterns leave out."""

import glob
import json
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from slurmgate.agent import globs
from slurmgate.model.text import printable

_begin = lru_cache(maxsize=4096)(globs.begin)


class Exclusion(NamedTuple):
    """The patterns that can still match in one folder, each with how far it has got."""

    pending: tuple[tuple[str, frozenset[int]], ...]

    @classmethod
    def of(cls, patterns: Iterable[str]) -> "Exclusion":
        return cls(tuple((pattern, frozenset(_begin(pattern).positions)) for pattern in patterns))

    def after(self, name: bytes) -> "Exclusion | None":
        """Return what applies below the entry `name`, or None if the entry is left out."""
        if not self.pending:
            return self
        text, pending = name.decode(errors="surrogateescape"), []
        for pattern, positions in self.pending:
            match = globs.PartialMatch(_begin(pattern).parts, set(positions)).after(text)
            if match.is_match():
                return None
            if match.positions:
                pending.append((pattern, frozenset(match.positions)))
        return Exclusion(tuple(pending))


def advice_to_exclude(path: bytes) -> str:
    pattern = json.dumps(glob.escape(os.fsdecode(path)), ensure_ascii=False)
    return printable(f"If the run does not need it, add `exclude = [{pattern}]` to slurmgate.toml.")
