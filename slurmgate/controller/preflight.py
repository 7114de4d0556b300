"""Checks what a run will need, and goes on after a failure where it can."""

import contextlib
from collections.abc import Iterator

from attrs import frozen

from slurmgate.agent import layout
from slurmgate.backends.base import Backend
from slurmgate.backends.site_checks import HasSiteChecks
from slurmgate.config import confinement
from slurmgate.controller import probe
from slurmgate.controller.context import Context
from slurmgate.controller.inspection import permanent_workspace
from slurmgate.model.clusters import Cluster, Machine
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.plan import Plan
from slurmgate.model.result import Check
from slurmgate.model.text import printable, size_text
from slurmgate.workspace.agent_client import Range, read_ranges
from slurmgate.workspace.folders import Workspace

_LEAST_FREE = 100 << 20
_NOT_NEEDED_BY_THE_PROBE = ("image", "shards")


@frozen
class _Root:
    free: int
    noexec: bool
    exposed: str | None


async def check(backend: Backend, asked: Plan, image: str | None) -> list[Check]:
    """Make the checks that need no job."""
    checks: list[Check] = []
    with _failure_as("confinement", checks):
        confinement.require_possible(asked)
    if backend.keeps_workspace:
        with _failure_as("connection", checks):
            workspace = await permanent_workspace(backend)
            checks += await _account(workspace)
            with _failure_as("remote root", checks):
                checks += await _root(workspace)
            if image:
                checks.append(await _image(workspace, image))
        if any(each.name == "connection" and not each.ok for each in checks):
            return checks
    with _failure_as("scheduler", checks):
        checks += await backend.preflight(asked.resources)
        if isinstance(backend, HasSiteChecks) and asked.shards > 1:
            checks += await backend.site_checks(asked.resources).shards(asked.shards)
    return checks


async def check_with_job(
    context: Context, cluster: Cluster, asked: Plan, image: str | None, queue_timeout: float
) -> list[Check]:
    """Make those checks, and then run one tiny job unless they show that it cannot work."""
    if not isinstance(cluster, Machine):
        raise InputError(
            f"The {cluster.backend} back end cannot honour --submit: it would have to acquire a "
            "machine for the job. Leave --submit out, or try `slurmgate run -- true`."
        )
    backend, plan = context.backend(cluster), probe.plan_for(asked, queue_timeout)
    backend.launch(plan)  # refuses the options that this back end cannot honour
    checks = await check(backend, asked, image)
    if any(not each.ok and each.name not in _NOT_NEEDED_BY_THE_PROBE for each in checks):
        return [*checks, Check("job", False, "none was submitted. Correct the above first.")]
    with _failure_as("job", checks):
        checks += await probe.submit(context, cluster, plan, asked)
    return checks


@contextlib.contextmanager
def _failure_as(name: str, checks: list[Check]) -> Iterator[None]:
    try:
        yield
    except SlurmgateError as error:
        checks.append(Check(name, False, str(error), error.exit_code))


async def _account(workspace: Workspace) -> list[Check]:
    connection = workspace.agent.connection
    hello = await connection.hello()
    return [
        *(
            Check("host key", True, f"{key.host} is pinned: {key.fingerprint}")
            for key in connection.host_keys
        ),
        Check("account", True, printable(f"uid {hello.uid} on {hello.host}")),
        Check("python", True, printable(f"{hello.version} at {hello.python}")),
    ]


async def _root(workspace: Workspace) -> list[Check]:
    root: _Root = await workspace.agent.ask(_Root, "inspect_root", workspace.root)
    # Sites often mount it noexec on login nodes alone, so only a job can tell.
    caveat = ", but mounted noexec here; a job fails if it is so on the nodes too" * root.noexec
    if root.exposed:  # usual in a project's space, and so for the team to weigh
        caveat += (
            f". Whoever else can write to {root.exposed} can replace a job's files; if you do not "
            "trust them all, choose another --remote-root"
        )
    enough = root.free >= _LEAST_FREE
    fix = "" if enough else ". Run `slurmgate gc`, or choose another --remote-root."
    return [
        Check("remote root", True, printable(f"{workspace.root} is writable{caveat}")),
        Check("free space", enough, f"{size_text(root.free)} is free{fix}"),
    ]


async def _image(workspace: Workspace, digest: str) -> Check:
    (start,) = await read_ranges(
        workspace.agent, [Range(layout.image(workspace.root, digest), 0, 1)]
    )
    if start is None:
        return Check(
            "image",
            False,
            f"no image {digest} is stored. Run once without --reuse-image-sha to build it.",
            3,
        )
    return Check("image", True, f"{digest} is stored")
