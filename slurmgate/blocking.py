"""The sync API: each function is one call of the trio API, on a connection of its own."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import TypeVar

from slurmgate.bridge import Action, Bridge
from slurmgate.controller import arguments, offline
from slurmgate.model.clusters import Cluster, Slurm
from slurmgate.model.events import Notify
from slurmgate.model.request import Invocation, PathLike, Request
from slurmgate.model.result import Check, Result, Source, Status
from slurmgate.model.units import Duration

T = TypeVar("T")


def validate(request: Request) -> Source:
    """Check a commit at the gate, with no secrets. Only `pull_request` uses the network."""
    arguments.request(request)
    return offline.validate(request, Invocation(), Slurm())


def preflight(
    cluster: Cluster, request: Request | None = None, *, submit: bool = False
) -> Sequence[Check]:
    """Check what a run will need. Only with `submit` does it run a job, a tiny one."""
    return _call(cluster, lambda controller: controller.preflight(request, submit=submit))


def run(cluster: Cluster, request: Request, *, on_event: Notify | None = None) -> Result:
    """Run to the end. An exception in the calling thread, such as Ctrl-C, cancels the job."""
    return _call(cluster, lambda controller: controller.run(request, on_event=on_event))


def status(cluster: Cluster, run_key: str) -> Status:
    return _call(cluster, lambda controller: controller.status(run_key))


def resume(
    cluster: Cluster,
    run_key: str,
    *,
    output: PathLike | None = None,
    controller_timeout: Duration | None = None,
    wait: Duration | None = None,
    signing_key: str | bytes | None = None,
    on_event: Notify | None = None,
) -> Result:
    """Follow a run that is detached, or whose controller died, to its end.

    With `wait`, return by then with `still_going` set, and never cancel the run.
    """
    return _call(
        cluster,
        lambda controller: controller.resume(
            run_key,
            output=output,
            controller_timeout=controller_timeout,
            wait=wait,
            signing_key=signing_key,
            on_event=on_event,
        ),
    )


def finalize(
    cluster: Cluster,
    run_key: str,
    *,
    cancel_if_active: bool = False,
    deadline_seconds: float = 240,
    output: PathLike | None = None,
    signing_key: str | bytes | None = None,
    on_event: Notify | None = None,
) -> Result:
    """Collect a run's evidence. Raise InfrastructureError if its state cannot be confirmed."""
    return _call(
        cluster,
        lambda controller: controller.finalize(
            run_key,
            cancel_if_active=cancel_if_active,
            deadline_seconds=deadline_seconds,
            output=output,
            signing_key=signing_key,
            on_event=on_event,
        ),
    )


def _call(cluster: Cluster, action: Action[T]) -> T:
    bridge = Bridge(cluster)
    try:
        bridge.open().result()
        return bridge.call(action).ended.result()
    finally:
        _wait_shielded(bridge.close())


def _wait_shielded(closed: Future[None]) -> None:
    """Wait for the bridge to close, even through a second Ctrl-C. That takes seconds at most."""
    try:
        closed.result()
    except KeyboardInterrupt:
        _wait_shielded(closed)
        raise
