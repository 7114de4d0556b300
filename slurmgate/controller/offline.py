"""validate and --dry-run: all that can be said of a request without the cluster."""

import shlex

from attrs import evolve

from slurmgate import backends
from slurmgate.agent import layout
from slurmgate.agent.job import containers
from slurmgate.agent.jobspec import INPUTS_VARIABLE
from slurmgate.backends.base import Backend
from slurmgate.backends.connections import Connections
from slurmgate.config import paths, prepare
from slurmgate.config.lanes import SeveralSuitesError
from slurmgate.config.project import Project, ProjectConfig, suite_layer
from slurmgate.controller import pull_requests
from slurmgate.controller.lane import require_lanes
from slurmgate.model.clusters import Cluster
from slurmgate.model.request import Invocation, Request
from slurmgate.model.result import Source
from slurmgate.model.settings import Settings
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.source import list_tree
from slurmgate.workspace import jobfiles
from slurmgate.workspace.folders import DEFAULT_ROOT
from slurmgate.workspace.staging import Trees


def validate(request: Request, invocation: Invocation, cluster: Cluster) -> Source:
    """Check the commit at the gate, that all it needs is here, and the suite if one is named."""
    request = pull_requests.with_approval(request, invocation)
    if request.suite is not None:
        sources = [
            paths.with_listing(each.plan, list_tree(each.source, each.plan.exclude)).source
            for each in _prepare(cluster, request, invocation, "validate")
        ]
        return sources[0] if len(set(sources)) == 1 else evolve(sources[0], left_out=None)
    project = Project.open(request, invocation)
    source = project.admit(request, invocation)
    left_out = paths.left_out(list_tree(source, _needed_by_no_suite(project.config)))
    return evolve(source.recorded(), left_out=left_out)


def _prepare(
    cluster: Cluster, request: Request, invocation: Invocation, key: str
) -> list[prepare.Prepared]:
    try:
        return [prepare.prepare(cluster, request, invocation, key, dry_run=True)]
    except SeveralSuitesError:
        return prepare.prepare_lane(cluster, request, invocation, key, dry_run=True)


def _needed_by_no_suite(config: ProjectConfig) -> tuple[str, ...]:
    """The patterns under [source], and those that every suite has."""
    each = [
        paths.exclude(Settings([suite_layer(name, suite)]), config.exclude)
        for name, suite in config.suites.items()
    ] or [config.exclude]
    return tuple(pattern for pattern in each[0] if all(pattern in other for other in each))


async def dry_run(cluster: Cluster, request: Request, invocation: Invocation) -> str:
    """Show what would be submitted. Words in capitals stand for values that a real run picks."""
    request = pull_requests.with_approval(request, invocation)
    key = prepare.new_key() if request.run_key is None else prepare.checked_key(request.run_key)
    suites = _prepare(cluster, request, invocation, key)
    async with open_tasks() as unused:
        backend = backends.create(suites[0].cluster, Connections(unused))
    if len(suites) == 1:
        return await _describe(suites[0], backend)
    require_lanes(backend)
    parts = []
    for each in suites:
        inputs = f", with the artifacts of {', '.join(each.needs)} in ${INPUTS_VARIABLE}"
        parts += [f"# ===== The suite {each.plan.suite}{inputs if each.needs else ''}\n"]
        parts += [await _describe(each, backend)]
    return "\n".join(parts)


async def _describe(prepared: prepare.Prepared, backend: Backend) -> str:
    plan = prepared.plan
    tree = await Trees().read(prepared.source, plan.exclude, prepared.git_from)
    plan = paths.with_listing(plan, tree.listing)
    source, workdir = plan.source, plan.workload.workdir
    root = getattr(prepared.cluster, "remote_root", None) or DEFAULT_ROOT
    folder = layout.attempt(layout.run(root, plan.run_key), 1)
    launch = backend.launch(plan)
    if not backend.keeps_workspace:
        await tree.verify()  # as a run does before it rents a machine
    spec = jobfiles.job_spec(plan, launch, folder, "NONCE", 1)
    argv, variables = (
        spec.argv,
        {**spec.variables, **dict.fromkeys(plan.workload.secrets, "***")},
    )
    if image := spec.image:
        own = layout.scoped(root, spec.scope)
        places = containers.Places(
            layout.work(folder, 0, plan.shards), f"{own}/{layout.CACHE}", layout.scratch(folder, 0)
        )
        reference = image.name or layout.image(own, image.reuse or "SHA256")
        argv, _ = containers.enter(
            image,
            reference,
            places._replace(workdir=spec.workdir),
            f"{folder}/{layout.SCRIPT}",
            argv,
            variables,
            lambda path: path != "/dev/kfd",
        )
    where = printable(workdir) if workdir else "the root"
    on_node = f", which is built under {plan.scratch} on the node" if plan.scratch else ""
    files = jobfiles.job_files(plan, launch, spec, {})
    sections = [
        f"# The commit {source.sha}, admitted as {source.admission}",
        *([f"# Not staged: {source.left_out}"] if source.left_out else []),
        *(f"# {warning}" for warning in prepared.warnings),
        backend.describe(plan, folder),
        "# Variables\n"
        + "\n".join(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
        *(
            f"# The build of ${cache.variable}, if it is not found, from its key files alone: "
            f"{shlex.join(cache.key_files) or 'none'}\n{shlex.join(cache.setup + cache.argv)}"
            for cache in spec.caches
        ),
        f"# The workload, run in {where} of the tree{on_node}\n{shlex.join(spec.setup + argv)}",
        *(
            f"# {folder}/{name}\n{text.rstrip()}"
            for name, text in files.items()
            if name != layout.SPEC
        ),
    ]
    return "\n\n".join(sections) + "\n"
