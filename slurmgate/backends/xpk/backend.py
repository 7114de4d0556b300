"""The xpk back end. The pods that xpk creates only wait; the agent runs the workload in each."""

import functools
import shlex
import time
from collections.abc import Mapping, Sequence

import trio
from attrs import frozen

from slurmgate.backends import keeper, options
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Place, UnansweredError
from slurmgate.backends.connections import Connections
from slurmgate.backends.ephemeral import EphemeralBackend
from slurmgate.backends.xpk import (
    commands,
    hosts,
    ownership,
    readiness,
    releasing,
    reports,
    workloads,
)
from slurmgate.backends.xpk.acquiring import WorkloadAcquisition
from slurmgate.backends.xpk.cloud import Cloud, GkeCluster, program
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.settings import XpkSettings
from slurmgate.backends.xpk.workloads import WorkloadPod, XpkWorkload
from slurmgate.model.clusters import Xpk
from slurmgate.model.errors import InfrastructureError, WorkspaceGoneError
from slurmgate.model.events import Notify
from slurmgate.model.observations import Cause, Job
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check, Removal
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.workspace.folders import Workspace
from slurmgate.workspace.jobfiles import Launch

_REPORT_TIMEOUT = 120.0
_REPORT_TIMEOUT_IN_FINALIZE = 15.0
_LATE_CREATE = 2.0  # how long an interrupted create may take to show up


@frozen
class _Machine:
    cluster: GkeCluster
    pod: WorkloadPod  # the first host, which has the workspace
    others: Sequence[WorkloadPod | None]  # None for one that is gone


class XpkBackend(EphemeralBackend[_Machine]):
    def __init__(self, cluster: Xpk, connections: Connections) -> None:
        super().__init__(cluster.backend)
        self._settings = XpkSettings.of(cluster)
        self._connections = connections
        self._cloud = connections.client(repr(cluster), lambda: Cloud(self._settings))
        self._acquisition: WorkloadAcquisition | None = None
        self._followed: Attempt | None = None
        self._others: dict[Attempt, hosts.OtherHosts] = {}

    async def find(self, key: str) -> Place | None:
        cluster, workload = await self._look(key)
        if not cluster or not workload or not workload.marker:
            return None
        pods = await workloads.pods(await self._cloud.kubectl(cluster), workload.marker)
        first, *others = workloads.ready(workload, pods)
        return self._place(_Machine(cluster, first, others)) if first else None

    async def acquire(self, plan: Plan, attempt: int, notify: Notify) -> Place:
        self._acquisition = WorkloadAcquisition(self._cloud, plan, attempt, notify)
        cluster, (first, *others) = await self._acquisition.run()
        return self._place(_Machine(cluster, first, others))

    async def _connect(self, machine: _Machine) -> Workspace:
        return await self._workspace_in(machine.cluster, machine.pod)

    async def _workspace_in(self, cluster: GkeCluster, pod: WorkloadPod | None) -> Workspace:
        if pod is None:
            raise WorkspaceGoneError("Its pod has ended.")
        kubectl = await self._cloud.kubectl(cluster)
        agent = self._connections.agent(
            ("xpk", pod.uid),
            lambda: kubectl.transport(
                pod.name, pod.container, lambda: self._require_running(cluster, pod)
            ),
        )
        return await Workspace.at(agent, commands.ROOT)

    def _job_id(self, machine: _Machine) -> str:
        return machine.pod.marker.name

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        self._followed = None if attempt.options.detach else attempt
        others = self._others_of(attempt)
        await others.start(attempt)
        async with open_tasks() as tasks:
            tasks.start_soon(others.monitor, attempt)
            await super().start(attempt, task_status)

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        machine = self._machine_of(attempt)
        name, node = machine.pod.marker.name, machine.pod.node
        jobs = await keeper.observe(attempt, name, self._settings.device_type, node)
        jobs = [await self._others_of(attempt).combine(attempt, job) for job in jobs]
        if jobs and jobs[0].stage.ended and (timeout := self._time_for_reports(attempt)):
            await reports.write(self._cloud, machine.cluster.name, attempt, timeout)
        return jobs

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        async with open_tasks() as tasks:
            if attempt:
                tasks.start_soon(self._others_of(attempt).stop, attempt)
            await super().stop(key, attempt)

    async def release(self, key: str) -> float | None:
        acquisition = self._acquisition
        request = acquisition.marker.request if acquisition else None
        found = await releasing.release(self._cloud, key, request)
        if not found and acquisition and acquisition.is_creating:
            await trio.sleep(_LATE_CREATE)
            await releasing.release(self._cloud, key, request)
        for machine in self._machines.values():
            if machine.pod.marker.key == key and request in (None, machine.pod.marker.request):
                for pod in filter(None, (machine.pod, *machine.others)):
                    self._connections.close(("xpk", pod.uid))
        return None

    def launch(self, plan: Plan) -> Launch:
        options.require_only(plan, ())
        self._settings.require_runnable()
        return Launch()

    def describe(self, plan: Plan, folder: str) -> str:
        settings, marker = self._settings, XpkMarker.new(plan, 1, time.time())
        lines = [commands.create_workload(settings, marker, plan)]
        if not settings.cluster:
            lines.insert(0, commands.create_cluster(settings, marker))
            lines.append(commands.delete_cluster(settings, marker.name))
        return "\n".join(shlex.join(map(settings.mask, argv)) for argv in lines)

    def scheduler_log(self, attempt: Attempt) -> Sequence[str]:
        return [*keeper.scheduler_log(attempt), hosts.log_path(attempt)]

    def scheduler_reports(self, attempt: Attempt) -> Mapping[str, str]:
        return reports.paths(attempt)

    async def strangers(self, key: str) -> Sequence[str]:
        cluster, workload = await self._look(key)
        if cluster and not self._settings.cluster and not cluster.marker:
            return [f"The cluster {cluster.name}"]
        unmarked = workload and not workload.marker and not workload.ending
        return [f"The workload {ownership.name_of(key)}"] if unmarked else []

    async def live_keys(self) -> frozenset[str]:
        if not self._settings.cluster:
            return frozenset(c.marker.key for c in await self._cloud.clusters() if c.marker)
        if (cluster := await self._cloud.cluster(self._settings.cluster)) is None:
            return frozenset()
        found = await workloads.workloads(await self._cloud.kubectl(cluster))
        return frozenset(each.marker.key for each in found if each.marker and not each.ending)

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        return await releasing.remove_leaks(self._cloud, dry_run)

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        settings = self._settings
        settings.require_runnable()
        checks = [Check(name, True, printable(program(name))) for name in settings.programs]
        checks.append(Check("xpk version", True, await readiness.check_version(self._cloud)))
        clusters = await self._cloud.clusters()
        checks.append(Check("project", True, f"gcloud can list the clusters of {settings.project}"))
        try:
            checks.append(Check("image", True, await readiness.check_image(self._cloud)))
        except InfrastructureError as error:
            checks.append(Check("image", False, str(error), error.exit_code))
        if not settings.cluster:
            return [*checks, Check("cluster", True, f"a run would make one in {settings.zone}")]
        for cluster in clusters:
            if cluster.name == settings.cluster:
                await (await self._cloud.kubectl(cluster)).get("jobsets.jobset.x-k8s.io")
                return [*checks, Check("cluster", True, f"{cluster.name} answers, and has JobSet")]
        missing = f"{settings.zone} has no cluster {settings.cluster}. Correct [xpk]."
        return [*checks, Check("cluster", False, missing)]

    async def _look(self, key: str) -> tuple[GkeCluster | None, XpkWorkload | None]:
        """Find the run's cluster and workload by name. Never enter a cluster that is not ours."""
        name, permanent = ownership.name_of(key), self._settings.cluster
        cluster = await self._cloud.cluster(permanent or name)
        if cluster is None or not (permanent or (cluster.marker and cluster.is_reachable)):
            return cluster, None
        found = await workloads.workloads(await self._cloud.kubectl(cluster), name)
        return cluster, next(iter(found), None)

    def _others_of(self, attempt: Attempt) -> hosts.OtherHosts:
        if attempt not in self._others:
            machine = self._machine_of(attempt)
            others = [
                hosts.OtherHost(
                    _title(number, pod), functools.partial(self._workspace_in, machine.cluster, pod)
                )
                for number, pod in enumerate(machine.others, 1)
            ]
            first = _title(0, machine.pod)
            self._others[attempt] = hosts.OtherHosts(self._job_id(machine), first, others)
        return self._others[attempt]

    async def _require_running(self, cluster: GkeCluster, pod: WorkloadPod) -> None:
        """Raise WorkspaceGoneError unless the pod with this UID is still running."""
        try:
            pods = await workloads.pods(await self._cloud.kubectl(cluster), pod.marker)
        except InfrastructureError as error:
            try:
                seen = await self._cloud.cluster(cluster.name)
            except InfrastructureError:
                raise UnansweredError(str(error)) from None
            if seen is None or seen.status == "STOPPING":
                raise WorkspaceGoneError(f"The cluster {cluster.name} was deleted.") from None
            raise
        ending = next((each.ending for each in pods if each.uid == pod.uid), "it was deleted")
        if ending:
            why = printable(self._settings.mask(ending), 300)
            raise WorkspaceGoneError(f"The pod {pod.name} has ended ({why}).")

    def _time_for_reports(self, attempt: Attempt) -> float:
        """Return how long xpk's reports may take, or 0 to skip them.

        They are skipped after a signal, when the time is needed for deleting, and by commands that
        only look at the run.
        """
        stop = attempt.snapshot.stop
        if stop and stop.cause == Cause.FINALIZE:
            return _REPORT_TIMEOUT_IN_FINALIZE
        interrupted = stop and stop.cause != Cause.HOST_FAILED
        return _REPORT_TIMEOUT if attempt is self._followed and not interrupted else 0

    def _place(self, machine: _Machine) -> Place:
        return self._offer(Place(machine.pod.uid), machine)


def _title(number: int, pod: WorkloadPod | None) -> str:
    return f"Host {number} ({pod.name})" if pod else f"Host {number}"
