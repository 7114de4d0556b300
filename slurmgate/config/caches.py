"""Work out a suite's caches from the [caches.NAME] tables of slurmgate.toml."""

import re
from collections.abc import Sequence

from slurmgate.agent import globs, jobspec, manifest
from slurmgate.config.project import FILE, Project
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Cache
from slurmgate.model.settings import Layer, Settings, items, text
from slurmgate.model.text import printable, suggestion
from slurmgate.source import Listing, identity_of

MAX_CACHES = 16

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")


def resolve(project: Project, settings: Settings, secrets: Sequence[str]) -> tuple[Cache, ...]:
    names = dict.fromkeys(settings.get("caches", items(text), ()))
    if len(names) > MAX_CACHES:
        raise InputError(f"{FILE}: a suite has more than {MAX_CACHES} caches. Merge some.")
    caches = tuple(_cache(project, name, secrets) for name in names)
    variables = list(map(jobspec.cache_variable, names))
    for variable in (each for each in variables if variables.count(each) > 1):
        raise InputError(f"{FILE}: two caches would both be {variable}. Rename one.")
    return caches


def require_key_files(caches: Sequence[Cache], listing: Listing) -> None:
    """Refuse a pattern that matches nothing: the cache would outlive the file that was meant."""
    paths = [
        entry.path.decode(errors="surrogateescape")
        for entry in listing.entries
        if not manifest.is_folder(entry.mode)
    ]
    for cache in caches:
        for pattern in cache.key_files:
            if not any(globs.matches(pattern, path) for path in paths):
                raise InputError(
                    printable(
                        f"{FILE}: [caches.{cache.name}] key_files has {pattern!r}, which matches "
                        "no file of the commit. Write it from the repository's root, commit the "
                        "file, and do not exclude it."
                    )
                )


def _cache(project: Project, name: str, secrets: Sequence[str]) -> Cache:
    tables, where = project.config.caches, printable(f"{FILE}: [caches.{name}]", 100)
    if name not in tables:
        advice = suggestion(name, tables) if tables else "Write that table, with a build."
        raise InputError(printable(f"{where} does not exist, but a suite names it. {advice}"))
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{where} needs a name of 1 to 32 lowercase letters, digits, - or _ that begins with "
            "a letter."
        )
    table = Settings([Layer(tables[name], lambda key: f"{where} {key}")])
    if (build := table.get("build", text, None)) is None:
        raise InputError(f"{where} needs build, the shell lines that fill its folder.")
    if (key_files := table.get("key_files", items(_pattern), None)) is None:
        raise InputError(f"{where} needs key_files, the files that its build reads, or else [].")
    wanted = sorted(set(table.get("secrets", items(text), ())))
    for secret in set(wanted) - set(secrets):
        raise InputError(printable(f"{where} wants {secret}. Add it to the suite's secrets too."))
    return Cache(
        name=name,
        key_files=key_files,
        build=build,
        secrets=tuple(wanted),
        repository=identity_of(project.checkout.repository),
    )


def _pattern(value: object) -> str:
    pattern = text(value).strip()
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/") or len(pattern) > 1000:
        raise ValueError("a pattern must be relative to the tree's root and stay inside it")
    return pattern
