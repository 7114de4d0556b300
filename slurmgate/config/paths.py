"""The settings that name places in the tree: `exclude`, `workdir`, and what is collected."""

import functools
import glob
import posixpath
import stat

from attrs import evolve

from slurmgate.agent import globs
from slurmgate.model.errors import RefusedError
from slurmgate.model.plan import Plan
from slurmgate.model.result import LeftOut
from slurmgate.model.settings import Settings, items, text
from slurmgate.model.text import printable
from slurmgate.source import Listing

MAX_LENGTH = 1000
MAX_NAMED = 100
_MAX_NAME = 300


def exclude_pattern(value: object) -> str:
    pattern = text(value).strip()
    if pattern.startswith("!"):
        raise ValueError("nothing can be taken back with !; for a name with one, write ./!name")
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/") or len(pattern) > MAX_LENGTH:
        raise ValueError("a pattern must be relative to the tree's root and stay inside it")
    if globs.begin(pattern).is_match():
        raise ValueError("that would leave out the whole tree")
    return pattern


def exclude(settings: Settings, of_source: tuple[str, ...]) -> tuple[str, ...]:
    """The patterns under [source], and the suite's own."""
    return tuple(dict.fromkeys(of_source + settings.get("exclude", items(exclude_pattern), ())))


def workdir(settings: Settings) -> str | None:
    """The folder in its plainest spelling, or None for the tree's root."""
    return settings.get("workdir", _folder, "") or None


def _folder(value: object) -> str:
    folder = text(value).strip()
    if folder.startswith(("/", "~/")) or ".." in folder.split("/") or len(folder) > MAX_LENGTH:
        raise ValueError("it must be a folder of the tree, written from its root and without ..")
    return "/".join(name for name in folder.split("/") if name not in ("", "."))


def collected(settings: Settings, *names: str) -> tuple[str, ...]:
    """The patterns of the first of these settings that is set, as seen from the tree's root."""
    parse = items(functools.partial(_from_root, workdir(settings) or ""))
    return next((layer for name in names for layer in settings.each(name, parse)), ())


def _from_root(folder: str, value: object) -> str:
    pattern = rest = text(value).strip()
    while folder and rest.partition("/")[0] in (".", ".."):
        step, _, rest = rest.partition("/")
        folder, rest = posixpath.dirname(folder) if step == ".." else folder, rest.lstrip("/")
    if pattern.startswith(("/", "~/")) or ".." in rest.split("/") or len(pattern) > MAX_LENGTH:
        raise ValueError(
            "a pattern must be relative to the tree's root, or to workdir if that is set, and "
            "stay inside the tree"
        )
    return "/".join(filter(None, (glob.escape(folder), rest))) or "."


def with_listing(plan: Plan, listing: Listing) -> Plan:
    """Check the workdir, and name what is left out in the plan, whose digest then covers it."""
    if plan.workload.workdir:
        _require_folder(plan.workload.workdir, listing)
    return evolve(plan, source=evolve(plan.source, left_out=left_out(listing)))


def left_out(listing: Listing) -> LeftOut | None:
    paths = (each.path.decode(errors="backslashreplace") for each in listing.left_out[:MAX_NAMED])
    named = tuple(printable(path, _MAX_NAME) for path in paths)
    return LeftOut(len(listing.left_out), named) if named else None


def _require_folder(folder: str, listing: Listing) -> None:
    modes = {entry.path: int(entry.mode, 8) for entry in listing.entries}
    excluded, names = {entry.path for entry in listing.left_out}, folder.split("/")
    for path in ("/".join(names[: depth + 1]) for depth in range(len(names))):
        raw = path.encode(errors="surrogateescape")
        if raw in excluded:
            problem = "is left out by `exclude`. Narrow its patterns"
        elif raw not in modes:
            problem = "is not in the commit. Write the folder from the tree's root, and commit it"
        elif stat.S_ISLNK(modes[raw]):
            problem = "is a symbolic link. Name the folder that it leads to"
        elif stat.S_ISREG(modes[raw]):
            problem = "is a file. Name a folder"
        else:
            continue
        raise RefusedError(printable(f"The workdir '{folder}' cannot be used: '{path}' {problem}."))
