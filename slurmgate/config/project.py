"""Read slurmgate.toml, always from the controller commit and never from the candidate."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
from attrs import field, frozen

from slurmgate.config import approved, lanes, uncommitted
from slurmgate.config.paths import exclude_pattern
from slurmgate.model.clusters import CONNECTION_FIELDS, KINDS, PRIVATE, Cluster
from slurmgate.model.errors import InputError
from slurmgate.model.request import Invocation, Options, Request
from slurmgate.model.settings import Layer, Settings, boolean, choice, items, text
from slurmgate.model.text import decode, printable, suggestion
from slurmgate.source import AdmittedSource, ControllerCheckout, admit, open_controller

T = TypeVar("T")
C = TypeVar("C", bound=Cluster)

FILE = "slurmgate.toml"
MAX_CONFIG = 256 << 10
MAX_SCRIPT = 128 << 10


@frozen(kw_only=True)
class Suite(Options):
    """A [suites.NAME] table, as written."""

    extends: str | None = None
    needs: Sequence[str] | None = None
    on: Sequence[str] | None = None
    script: str | None = None
    workdir: str | None = None
    scratch: str | None = None
    exclude: Sequence[str] | None = None
    setup: str | Sequence[str] | None = None
    sbatch_args: Sequence[str] | None = None
    fallbacks: Sequence[Mapping[str, str] | str] | None = None
    artifacts: Sequence[str] | None = None
    secrets: Sequence[str] | None = None
    approved_secrets: Sequence[str] | None = None
    caches: Sequence[str] | None = None
    image: Mapping[str, object] | None = None
    git: bool | None = None
    confine: bool | None = None
    mounts: Sequence[str] | None = None
    reuse: str | bool | None = None
    tpu: Mapping[str, object] | None = None
    node_selector: Mapping[str, str] | None = None
    tolerations: Sequence[Mapping[str, object]] | None = None


@frozen
class _SourceTable:
    branches: Sequence[str] | None = None
    trust_own_branches: bool | None = None
    exclude: Sequence[str] | None = None


@frozen
class CacheTable:
    """A [caches.NAME] table, as written."""

    key_files: Sequence[str] | None = None
    build: str | None = None
    secrets: Sequence[str] | None = None


@frozen
class ProjectConfig:
    """The contents of slurmgate.toml."""

    branches: tuple[str, ...] = ()
    clusters: Mapping[str, Cluster] = field(factory=dict)
    suites: Mapping[str, Suite] = field(factory=dict)
    caches: Mapping[str, CacheTable] = field(factory=dict)
    exclude: tuple[str, ...] = ()
    trust_own_branches: bool = False


@frozen
class Project:
    """The controller's checkout and its slurmgate.toml."""

    checkout: ControllerCheckout
    config: ProjectConfig
    files_read: dict[str, bytes] = field(factory=dict, eq=False, repr=False)

    @classmethod
    def open(cls, request: Request, invocation: Invocation) -> "Project":
        checkout = open_controller(
            Path(request.controller_dir), request.controller_sha, invocation.ci_sha
        )
        data = checkout.read(FILE, MAX_CONFIG)
        if data is None:
            return cls(checkout, ProjectConfig())
        return cls(checkout, parse(data), {FILE: data})

    def admit(self, request: Request, invocation: Invocation) -> AdmittedSource:
        approval = approved.approval_in(request)
        if request.worktree:
            return uncommitted.admit(self.checkout, request, invocation)
        return admit(
            self.checkout,
            source_dir=None if request.source_dir is None else Path(request.source_dir),
            source_sha=request.source_sha,
            branches=self.config.branches,
            source_branch=request.source_branch,
            allow_unreviewed=request.allow_unreviewed,
            unreviewed_pipeline=invocation.unreviewed_pipeline,
            unreviewed_controller=invocation.pull_request_sign is not None,
            approval=approval,
        )

    def complete(self, cluster: C) -> C:
        return fill(cluster, self.config.clusters.get(cluster.backend))

    def suite(self, request: Request) -> tuple[str | None, Suite]:
        """Return the named suite, or the only one if the request has no command of its own."""
        suites, (name, *others) = self.config.suites, lanes.named(request.suite) or (None,)
        if others:
            raise lanes.SeveralSuitesError
        if name is None and request.command is None and len(suites) == 1:
            (name,) = suites
        if name is None:
            return None, Suite()
        if name not in suites:
            advice = (
                suggestion(name, suites)
                if suites
                else f"Write [suites.{name}] in that file at the repository's root, and commit it."
            )
            raise InputError(
                printable(f"There is no suite {name!r} in {FILE}{self._where}. {advice}")
            )
        return name, suites[name]

    def lane(self, request: Request) -> list[str]:
        """Return the named suites and all that they need, each after its needs."""
        names = lanes.named(request.suite)
        for name in names:
            self.suite(Request(suite=name))  # refuses an unknown one
        needs = {name: suite.needs or () for name, suite in self.config.suites.items()}
        return lanes.with_needs(names, needs)

    def read_text(self, path: str, limit: int = MAX_SCRIPT) -> str:
        data = self.checkout.read(path, limit)
        if data is None:
            raise InputError(printable(f"{FILE} names {path}, which does not exist{self._where}."))
        self.files_read[path] = data
        content = decode(data, path, limit)
        if not content.strip() or "\0" in content:
            raise InputError(printable(f"{path} is empty, or is not text."))
        return content

    @property
    def _where(self) -> str:
        return f" in the controller commit {self.checkout.sha[:12]}" if self.checkout.sha else ""


def suite_layer(name: str | None, suite: Suite) -> Layer:
    return Layer(suite, lambda key: f"{FILE}: [suites.{name}] {key}")


def fill(cluster: C, defaults: Cluster | None) -> C:
    """Return the cluster with each unset setting taken from `defaults`."""
    if type(defaults) is not type(cluster):
        return cluster
    open_names = (
        name for name, value in attrs.asdict(cluster, recurse=False).items() if value is None
    )
    return attrs.evolve(
        cluster, **{n: getattr(defaults, n) for n in open_names if n not in CONNECTION_FIELDS}
    )


def parse(data: bytes) -> ProjectConfig:
    content = decode(data, FILE, MAX_CONFIG)
    try:
        document = tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        advice = _toml_advice(content, str(error))
        raise InputError(printable(f"{FILE} is not valid TOML: {error}. {advice}")) from None
    check_keys(document, ["source", "suites", "caches", *KINDS], "at the top")
    source = from_table(_SourceTable, document.get("source", {}), "source")
    settings = Settings([Layer(source, lambda name: f"{FILE}: [source] {name}")])
    branches = settings.get("branches", items(text), None)
    if branches == ():
        raise InputError(f"{FILE}: [source] branches is empty. List a branch, or remove the key.")
    suites = _as_table(document.get("suites", {}), "suites")
    tables = {name: _as_table(table, f"suites.{name}") for name, table in suites.items()}
    for name, table in tables.items():
        _suite(table, name)  # so that a mistake is reported where it was made
    suites = lanes.with_inherited(tables, FILE)
    caches = _as_table(document.get("caches", {}), "caches")
    return ProjectConfig(
        branches=branches or (),
        trust_own_branches=settings.get("trust_own_branches", boolean, False),
        exclude=settings.get("exclude", items(exclude_pattern), ()),
        clusters={
            n: from_table(kind, document[n], n) for n, kind in KINDS.items() if n in document
        },
        suites={n: _suite(table, n) for n, table in suites.items()},
        caches={n: from_table(CacheTable, table, f"caches.{n}") for n, table in caches.items()},
    )


def _toml_advice(content: str, problem: str) -> str:
    """Suggest a fix for a TOML error. Name a pasted non-ASCII character, as it is hard to see."""
    if place := re.search(r"line (\d+), column (\d+)\)$", problem):
        found = content.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f"It has a {unicodedata.name(found, 'hidden character')} there. Type it again."
    return 'Correct it there; text needs straight quotes, as in time_limit = "30m".'


def _suite(table: object, name: str) -> Suite:
    suite = from_table(Suite, table, f"suites.{name}")
    # Slurm reads a bare number as minutes and the Python API as seconds, so require a unit.
    if isinstance(suite.time_limit, int | float):
        where = printable(f"{FILE}: [suites.{name}] time_limit")
        raise InputError(f'{where} needs a unit and quotes, such as "30m" or "04:00:00".')
    events = Settings([suite_layer(name, suite)]).get("on", items(choice(*lanes.EVENTS)), None)
    return attrs.evolve(suite, on=events)


def from_table(kind: type[T], value: object, name: str) -> T:
    table = _as_table(value, name)
    for key in table.keys() & set(CONNECTION_FIELDS):
        raise InputError(
            f"{FILE}: {key} cannot be set in a checkout. Pass --{key.replace('_', '-')}, or set "
            f"SLURMGATE_{key.upper()}."
        )
    fields = attrs.fields_dict(kind).values()  # type: ignore[arg-type]
    known = [f.name for f in fields if f.name not in CONNECTION_FIELDS and f.metadata != PRIVATE]
    check_keys(table, known, f"in [{name}]")
    return kind(**table)


def check_keys(table: Mapping[str, object], known: Sequence[str], where: str) -> None:
    for key in table:
        if key not in known:
            misplaced = key in attrs.fields_dict(Suite) and not where.startswith("in [suites.")
            advice = "It belongs under [suites.NAME]." if misplaced else suggestion(str(key), known)
            raise InputError(printable(f"{FILE} has an unknown key {key!r} {where}. {advice}"))


def _as_table(value: object, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(printable(f"{FILE}: {name} must be a table, written under [{name}]."))
    return value
