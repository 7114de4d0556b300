"""Deletes our workloads and clusters, right after reading their marker, and confirms it."""

import contextlib
import time

import trio

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.ephemeral import try_each
from slurmgate.backends.kubectl import Kubectl
from slurmgate.backends.xpk import commands, ownership, workloads
from slurmgate.backends.xpk.cloud import Cloud, GkeCluster, failure
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.workloads import XpkWorkload
from slurmgate.model import backoff
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.result import Removal

_WORKLOAD_TIMEOUT = 300.0
_CLUSTER_TIMEOUT = 1800.0
_WORKLOAD_TIMEOUT_IN_OWN_CLUSTER = 20.0
_TIME_FOR_XPK = 60.0
_TRIES = 3


async def release(cloud: Cloud, key: str, request: str | None) -> bool:
    """Delete what one request made, or any request if None. Return whether there was anything."""
    name = ownership.name_of(key)

    def is_ours(marker: XpkMarker | None) -> bool:
        return marker is not None and marker.key == key and request in (None, marker.request)

    async def clear(cluster: GkeCluster) -> bool:
        kubectl = await cloud.kubectl(cluster)
        ours = [each for each in await workloads.workloads(kubectl, name) if is_ours(each.marker)]
        for workload in ours:
            await _delete_workload(kubectl, workload)
        return bool(ours)

    if (cluster := await cloud.cluster(cloud.settings.cluster or name)) is None:
        return False
    if cloud.settings.cluster:
        return await clear(cluster)
    if not is_ours(cluster.marker):
        return False
    # Trouble with its workload must not keep a whole cluster alive.
    if cluster.is_reachable and not _is_hurried():
        with (
            contextlib.suppress(InfrastructureError),
            trio.move_on_after(_WORKLOAD_TIMEOUT_IN_OWN_CLUSTER),
        ):
            await clear(cluster)
    await _delete_cluster(cloud, cluster)
    return True


async def remove_leaks(cloud: Cloud, dry_run: bool) -> list[Removal]:
    """Delete unused workloads and clusters. One failure does not stop the rest."""
    removals: list[Removal] = []

    async def sweep(cluster: GkeCluster) -> None:
        if cluster.name == cloud.settings.cluster:
            removals.extend(await _remove_workloads(await cloud.kubectl(cluster), dry_run))
        elif cluster.marker and await _is_unused(cloud, cluster, cluster.marker):
            if not dry_run:
                await _delete_cluster(cloud, cluster)
            removals.append(Removal("cluster", _title(cluster.marker)))

    if failures := await try_each(await cloud.clusters(), sweep):
        raise InfrastructureError(" ".join(str(error) for _, error in failures))
    return sorted(removals, key=lambda removal: removal.name)


async def _remove_workloads(kubectl: Kubectl, dry_run: bool) -> list[Removal]:
    removals = []
    for workload in await workloads.workloads(kubectl):
        if workload.marker and await _is_over(kubectl, workload, workload.marker):
            if not dry_run:
                await _delete_workload(kubectl, workload)
            removals.append(Removal("workload", _title(workload.marker)))
    return removals


def _title(marker: XpkMarker) -> str:
    return f"{marker.name} ({marker.key})"


async def _is_over(kubectl: Kubectl, workload: XpkWorkload, marker: XpkMarker) -> bool:
    if time.time() > marker.latest_end:
        return True
    return workloads.ending(workload, await workloads.pods(kubectl, marker)) is not None


async def _is_unused(cloud: Cloud, cluster: GkeCluster, marker: XpkMarker) -> bool:
    """Whether the cluster can go. Its workload decides, since a repeated run ends later."""
    with contextlib.suppress(InfrastructureError):
        if cluster.is_reachable:
            kubectl = await cloud.kubectl(cluster)
            for workload in await workloads.workloads(kubectl, marker.name):
                if workload.marker:
                    return await _is_over(kubectl, workload, workload.marker)
    return time.time() > marker.latest_end


async def _delete_workload(kubectl: Kubectl, workload: XpkWorkload) -> None:
    """Delete by UID. `xpk workload delete` would hit whatever has the name by then."""
    marker, pauses = workload.marker, backoff.pauses(0.15, 5.0, 1.5)
    assert marker
    with trio.move_on_after(_WORKLOAD_TIMEOUT):
        while True:
            with contextlib.suppress(UnansweredError):
                await kubectl.delete_exactly("jobsets", workload.jobset)
                left = [each.marker for each in await workloads.workloads(kubectl, marker.name)]
                if marker not in left and not await workloads.pods(kubectl, marker):
                    return
            await trio.sleep(next(pauses))
    raise InfrastructureError(
        f"The workload {marker.name} is still there. Run `slurmgate finalize --cancel-if-active`."
    )


def _is_hurried() -> bool:
    """Whether too little time is left for xpk to send a delete, as after a signal."""
    return trio.current_effective_deadline() - trio.current_time() < _TIME_FOR_XPK


async def _delete_cluster(cloud: Cloud, cluster: GkeCluster) -> None:
    problem, tries, pauses = "Time ran out.", 0, backoff.pauses(0.5, 15.0)
    with trio.move_on_after(_CLUSTER_TIMEOUT):
        while (seen := await cloud.cluster(cluster.name)) and seen.marker == cluster.marker:
            if tries == _TRIES:
                break
            if seen.status not in ("PROVISIONING", "STOPPING"):  # GKE does one thing at a time
                argv = commands.delete_cluster(cloud.settings, cluster.name)
                if not seen.is_reachable or _is_hurried():
                    argv = commands.request_deletion(cloud.settings, seen.name, seen.location)
                done = await cloud.run(argv, _CLUSTER_TIMEOUT)
                problem = (
                    failure(f"{argv[0]}'s delete", done) if done.status else "It still exists."
                )
                # A node pool that is still being made holds a delete off, for many minutes.
                busy = seen.status == "RECONCILING" or "incompatible operation" in problem
                tries += not busy
            await trio.sleep(next(pauses))
        else:
            return
    raise InfrastructureError(
        f"The cluster {cluster.name} was not deleted and may still be billed. {problem} Run "
        f"`gcloud container clusters delete {cluster.name} --location={cluster.location} "
        f"--project={cloud.settings.project}`."
    )
