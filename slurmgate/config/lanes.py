"""`extends` and `needs`: how suites relate, and which of them a request runs. Pure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from slurmgate.model.errors import InputError
from slurmgate.model.lane_keys import MAX_SUITES, SUITE_NAME
from slurmgate.model.text import printable, suggestion

Table = Mapping[str, Any]

EVENTS = ("push", "pull_request")  # what a suite's `on` may list

_MERGED = ("env", "node_selector")  # entry by entry; any other key is replaced whole
_ONE_OF = (("command", "script"),)  # a suite that sets one inherits neither


class SeveralSuitesError(InputError):
    """The request is for a lane, and reached code that takes one suite."""

    def __init__(self) -> None:
        super().__init__("This takes one suite. Name only one.")


def with_inherited(tables: Mapping[str, Table], file: str) -> dict[str, Table]:
    """Fill in what each suite inherits, and refuse an unknown name or a cycle."""
    parents = {}
    for name, table in tables.items():
        if not isinstance(parent := table.get("extends"), str | None):
            raise InputError(printable(f"{file}: [suites.{name}] extends must name one suite."))
        parents[name] = [] if parent is None else [parent]
    whole: dict[str, Table] = {}
    for name in _in_order(parents, "extends", file):
        whole[name] = (
            _over(whole[parents[name][0]], tables[name]) if parents[name] else tables[name]
        )
    needs = {name: _needs(whole[name], name, file) for name in tables}
    _in_order(needs, "needs", file)
    return {name: {**whole[name], "needs": needs[name] or None} for name in tables}


def named(suite: str | Sequence[str] | None) -> tuple[str, ...]:
    """The suites that a request names, each once."""
    return (suite,) if isinstance(suite, str) else tuple(dict.fromkeys(suite or ()))


def with_needs(names: Iterable[str], needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the suites and all that they need. Each comes after its needs, whatever was typed."""
    chosen, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in chosen:
            chosen.add(name)
            pending += needs[name]
    _check_names(sorted(chosen))
    return list(TopologicalSorter({n: needs[n] for n in needs if n in chosen}).static_order())


def _over(parent: Table, own: Table) -> Table:
    dropped = {key for keys in _ONE_OF if own.keys() & keys for key in keys}
    table = {key: value for key, value in parent.items() if key not in dropped} | dict(own)
    for key in _MERGED:
        if isinstance(parent.get(key), Mapping) and isinstance(own.get(key), Mapping):
            table[key] = {**parent[key], **own[key]}
    return table


def _needs(table: Table, name: str, file: str) -> tuple[str, ...]:
    given = table.get("needs", [])
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
        raise InputError(
            printable(f'{file}: [suites.{name}] needs must list suites, as in needs = ["build"].')
        )
    return tuple(dict.fromkeys(names))


def _in_order(links: Mapping[str, Sequence[str]], key: str, file: str) -> list[str]:
    for name, others in links.items():
        for other in others:
            if other not in links:
                problem = f"{file}: [suites.{name}] {key} {other!r}, which is no suite."
                raise InputError(printable(f"{problem} {suggestion(other, links)}"))
    try:
        return list(TopologicalSorter(links).static_order())
    except CycleError as error:
        cycle = printable(f" {key} ".join(reversed(error.args[1])), 300)
        raise InputError(f"{file} has a cycle: {cycle}. Remove one of these.") from None


def _check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_SUITES:
        raise InputError(f"A lane has at most {MAX_SUITES} suites, not {len(names)}. Split it.")
    folded = [name.lower() for name in names]
    for name in names:
        if not re.fullmatch(SUITE_NAME, name) or folded.count(name.lower()) > 1:
            raise InputError(
                f"The suite {printable(repr(name), 80)} cannot be in a lane, where its name is a "
                "folder's. Use 1 to 64 letters, digits, -, _ or dots, begin with a letter or "
                "digit, and let no two names differ only in case."
            )
