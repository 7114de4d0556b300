"""Turn a request into a plan, with every check that needs no network, including the gate."""

import contextlib
import re
import secrets
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from attrs import evolve, field, frozen

from slurmgate.config import (
    approved,
    caches,
    confinement,
    directives,
    paths,
    provenance,
    resources,
    scratch,
    uncommitted,
    workload,
)
from slurmgate.config.directives import Directives
from slurmgate.config.lanes import SeveralSuitesError
from slurmgate.config.project import FILE, Project, Suite, suite_layer
from slurmgate.model.clusters import Cluster, Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.lane_keys import suite_key
from slurmgate.model.plan import Image, Limits, Plan, Provenance, Reports, Resources, Workload
from slurmgate.model.request import Invocation, Request
from slurmgate.model.result import Override, Source
from slurmgate.model.settings import Layer, Settings, any_text, boolean, flag, integer, items, text
from slurmgate.model.text import printable
from slurmgate.model.units import parse_duration, parse_size, parse_time_limit, parse_wait
from slurmgate.source import AdmittedSource, identity_of, list_tree
from slurmgate.source.gitdir import require_full_history
from slurmgate.source.repository import Repository

if TYPE_CHECKING:
    from slurmgate.workspace.staging import Tree

MAX_SHARDS = 1000
DEFAULT_LEASE = 600.0

_RUN_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,95}")
_OVERHEAD = 900  # for staging and collection, in the default controller timeout
_PULL_REQUEST = (
    "{} shows that this is a pull-request build, whose own commit and config are unreviewed. "
    "The run is recorded as unreviewed; pass --allow-unreviewed to say that you mean it."
)


@frozen(kw_only=True)
class Prepared:
    """A checked request: its plan, its admitted source and the secrets that the plan omits."""

    plan: Plan
    source: AdmittedSource
    cluster: Cluster
    warnings: tuple[str, ...] = ()
    secrets: Mapping[str, str] = field(factory=dict, repr=False)
    tree: "Tree | None" = field(default=None, repr=False)  # if the plan needed it to be read
    git_from: Repository | None = None  # the controller checkout, if the tree is to have a .git
    needs: tuple[str, ...] = ()


def is_run_key(key: object) -> bool:
    return isinstance(key, str) and bool(_RUN_KEY.fullmatch(key))


def checked_key(key: object) -> str:
    if not is_run_key(key):
        raise InputError(
            f"The run key {printable(repr(key), 120)} must be 1 to 96 letters, digits, - or _, "
            "and begin with a letter or digit."
        )
    return str(key)


def new_key() -> str:
    return time.strftime("run-%Y%m%d-%H%M%S-", time.gmtime()) + secrets.token_hex(4)


def prepare(
    cluster: Cluster, request: Request, invocation: Invocation, key: str, dry_run: bool = False
) -> Prepared:
    """Plan a single run. Raises SeveralSuitesError if the request is for a lane."""
    project = Project.open(request, invocation)
    if project.suite(request)[1].needs:
        raise SeveralSuitesError
    return _prepare(project, cluster, request, invocation, key, dry_run)


def prepare_lane(
    cluster: Cluster, request: Request, invocation: Invocation, key: str, dry_run: bool = False
) -> list[Prepared]:
    """Plan each suite of a lane. The source is admitted once, so all get the same work tree."""
    project, suites = Project.open(request, invocation), list[Prepared]()
    for name in project.lane(request):
        own, source = evolve(request, suite=name), suites[0].source if suites else None
        suites += [
            _prepare(project, cluster, own, invocation, suite_key(key, name), dry_run, source)
        ]
    return suites


def _prepare(
    project: Project,
    cluster: Cluster,
    request: Request,
    invocation: Invocation,
    key: str,
    dry_run: bool,
    source: AdmittedSource | None = None,
) -> Prepared:
    cluster = project.complete(cluster)
    _check_site(cluster)
    suite_name, suite = project.suite(request)
    settings, sbatch = _settings(project, cluster, request, suite_name, suite)
    work = workload.resolve(project, request, settings, suite_name)
    asked = resources.resolve(settings, sbatch, project)
    source = source or project.admit(request, invocation)
    exclude = paths.exclude(settings, project.config.exclude)
    if work.caches:
        caches.require_key_files(work.caches, list_tree(source, exclude))
    plan = Plan(
        run_key=key,
        backend=cluster.backend,
        suite=suite_name,
        source=source.recorded(),
        exclude=exclude,
        controller_sha=project.checkout.sha,
        workload=work,
    )
    plan = _with_settings(plan, settings, work, asked, request.detach)
    confinement.require_possible(plan)
    plan = evolve(plan, no_reuse=request.no_reuse and plan.reuse is not None)
    values = {} if dry_run else workload.secret_values(plan.workload.secrets, request, invocation)
    known = Provenance(
        overrides=_overrides(plan, project, cluster, request),
        withheld=provenance.holding_secrets(plan, values.values()),
        repository=identity_of(project.checkout.repository),
    )
    plan, warnings = evolve(plan, provenance=known), _warnings(project, request, sbatch)
    warnings += approved.secret_warnings(plan, work, request)
    warnings += approved.change_warnings(source, project.files_read)
    if invocation.pull_request_sign and not request.allow_unreviewed:
        warnings += (_PULL_REQUEST.format(invocation.pull_request_sign),)
    if git_from := project.checkout.repository if work.git else None:
        require_full_history(git_from)
    return Prepared(
        plan=plan,
        source=source,
        cluster=cluster,
        warnings=warnings,
        secrets=values,
        git_from=git_from,
        needs=tuple(suite.needs or ()),
    )


def _overrides(
    plan: Plan, project: Project, cluster: Cluster, request: Request
) -> tuple[Override, ...]:
    """Find what flags changed, by planning the suite again from slurmgate.toml alone."""
    if plan.suite is None:
        return ()
    bare, site = Request(suite=plan.suite), project.complete(type(cluster)())
    try:
        settings, sbatch = _settings(project, site, bare, *project.suite(bare))
        work = workload.resolve(project, bare, settings, plan.suite)
        own = _with_settings(plan, settings, work, resources.resolve(settings, sbatch, project))
    except InputError:
        return provenance.completions(plan, request)
    return provenance.overrides(plan, own)


def _with_settings(
    plan: Plan, settings: Settings, work: Workload, asked: Resources, detach: bool = False
) -> Plan:
    """Return `plan` with the same key and commit, and everything else from these arguments."""
    shards = settings.get("shards", integer(1, MAX_SHARDS), 1)
    retries = settings.get("retries", integer(0, 10), 0)
    time_limit = settings.get("time_limit", parse_time_limit, 3600.0)
    queue_timeout = settings.get("queue_timeout", parse_wait, 1800.0)
    resources.check_begin(asked, queue_timeout)
    longest = (queue_timeout + time_limit * shards + _OVERHEAD) * (retries + 1)
    plan = evolve(
        plan,
        workload=approved.with_allowed_secrets(work, settings, plan.source),
        resources=asked,
        reports=_reports(settings),
        limits=_limits(settings),
        shards=shards,
        max_parallel=settings.get("max_parallel", integer(1, MAX_SHARDS), None),
        fail_fast=settings.get("fail_fast", boolean, False),
        retries=retries,
        avoid_failed_nodes=settings.get("avoid_failed_nodes", boolean, False),
        keep_tree=settings.get("keep_tree", boolean, False),
        reuse=settings.get("reuse", _reuse, None),
        scratch=scratch.resolve(settings, asked),
        time_limit=time_limit,
        queue_timeout=queue_timeout,
        controller_timeout=settings.get("controller_timeout", parse_wait, longest),
        lease=None if detach else settings.get("lease", _lease, DEFAULT_LEASE),
    )
    return confinement.decide(plan, settings)


def needs(project: Project | None, cluster: Cluster, request: Request) -> Plan:
    """Return what preflight checks for, as a plan with no key, commit or command."""
    suite_name, suite = project.suite(request) if project else (None, Suite())
    settings, sbatch = _settings(project, cluster, request, suite_name, suite)
    work = Workload(setup="\n".join(settings.get("setup", items(any_text), ())) or None)
    if suite.image is not None:  # it matters only that there is one
        work = evolve(work, image=Image(runtime="apptainer"))
    bare = Plan(run_key="", backend=cluster.backend, source=Source("", "", ""), workload=work)
    return _with_settings(bare, settings, work, resources.resolve(settings, sbatch, project))


def with_named_cluster(site: Cluster) -> Cluster:
    """Let a --clusters among the site's own sbatch options count for commands that have no run.

    Options that cannot be read are left for a run to refuse, since they must not prevent a cancel.
    """
    if isinstance(site, Slurm) and site.sbatch_args:
        with contextlib.suppress(InputError):
            return evolve(site, cluster=needs(None, site, Request()).resources.cluster)
    return site


def _check_site(cluster: Cluster) -> None:
    """Check the back end's settings now, so that a bad one is refused before a run is recorded."""
    settings = Settings.of_cluster(cluster)
    settings.each("remote_root", text)
    settings.each("bin_dir", text)
    settings.each("cache_size", parse_size)
    settings.each("poll_floor", parse_duration)


def _settings(
    project: Project | None,
    cluster: Cluster,
    request: Request,
    suite_name: str | None,
    suite: Suite,
) -> tuple[Settings, Directives]:
    own = [Layer(request, flag), suite_layer(suite_name, suite)]
    site = Settings.of_cluster(cluster).layers
    site_wide = Settings(site).get("sbatch_args", items(text), ())
    sbatch = directives.from_words(site_wide, f"[{cluster.backend}] sbatch_args")
    written = Settings(own).get("sbatch_args", items(text), ())
    later = directives.from_words(written, f"{FILE}: [suites.{suite_name}] sbatch_args")
    later += directives.from_words(Settings(own).get("sbatch_arg", items(text), ()), "--sbatch-arg")
    if project and (script := Settings(own).get("script", text, None)):
        ignore_pbs = "ignore-pbs" in dict((sbatch + later).options)
        sbatch += directives.from_script(project.read_text(script), script, ignore_pbs)
    sbatch += later
    return Settings([*own, resources.directive_layer(sbatch), *site]), sbatch


def _reports(settings: Settings) -> Reports:
    reports = Reports(
        artifacts=paths.collected(settings, "artifact", "artifacts"),
        junit=paths.collected(settings, "junit"),
        min_tests=settings.get("min_tests", integer(0, 10**9), 0),
        allow_skips=settings.get("allow_skips", boolean, True),
    )
    if not reports.junit and (reports.min_tests or not reports.allow_skips):
        raise InputError("min_tests and allow_skips are read from a report. Name one with junit.")
    return reports


def _limits(settings: Settings) -> Limits:
    default = Limits()
    return Limits(
        files=settings.get("max_files", integer(1, 100_000), default.files),
        file_size=settings.get("max_file_size", parse_size, default.file_size),
        total_size=settings.get("max_total_size", parse_size, default.total_size),
        log_size=settings.get("max_log_size", _log_size, default.log_size),
        disk_wait=settings.get("disk_wait", parse_duration, default.disk_wait),
    )


def _lease(value: object) -> float:
    if (seconds := parse_duration(value)) < 2:
        raise ValueError("it must be at least 2s; for no lease, use --detach")
    return seconds


def _reuse(value: object) -> float | None:
    if value is not False and not isinstance(value, str):
        raise ValueError('it must say how long a pass stands, such as "7d", or be false')
    return None if value is False else parse_duration(value) or None


def _log_size(value: object) -> int:
    if (size := parse_size(value)) < 1024:
        raise ValueError("it must be at least 1K")
    return size


def _warnings(project: Project, request: Request, sbatch: Directives) -> tuple[str, ...]:
    warnings = uncommitted.warnings(project.checkout, request)
    if sbatch.overridden:
        warnings.append(f"slurmgate sets {', '.join(dict.fromkeys(sbatch.overridden))} itself.")
    return tuple(warnings)
