"""Creates a run's cluster and workload, and waits for the pods.

xpk would adopt anything that has the same name, so ownership is checked before each create.
"""

import time

from slurmgate.backends.base import CannotStartError, UnansweredError
from slurmgate.backends.ephemeral import WaitReporter
from slurmgate.backends.kubectl import Kubectl
from slurmgate.backends.xpk import commands, readiness, workloads
from slurmgate.backends.xpk.cloud import Cloud, GkeCluster, failure, program
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.workloads import WorkloadPod, XpkWorkload
from slurmgate.model.errors import KeyInUseError, RefusedError
from slurmgate.model.events import Notice, Notify, Phase
from slurmgate.model.plan import Plan
from slurmgate.model.text import printable


class WorkloadAcquisition:
    def __init__(self, cloud: Cloud, plan: Plan, attempt: int, notify: Notify) -> None:
        self.marker = XpkMarker.new(plan, attempt, time.time())
        self.is_creating = False  # stays set after an interrupted create, which may still work
        self._cloud, self._settings = cloud, cloud.settings
        self._plan, self._notify = plan, notify
        self._wait = WaitReporter(plan.queue_timeout, notify)
        self._is_checked = False

    async def run(self) -> tuple[GkeCluster, list[WorkloadPod]]:
        for name in self._settings.programs:
            program(name)
        named = self._settings.cluster
        cluster = await (self._permanent_cluster(named) if named else self._own_cluster())
        kubectl = await self._cloud.kubectl(cluster)
        self._notify(Phase("queue"))
        while (workload := await self._workload(kubectl)) and workload.is_being_deleted:
            await self._pause("Terminating", "an earlier workload of the run is being deleted")
        if workload is None:
            await self._create_workload(kubectl)
        return cluster, await self._until_ready(kubectl)

    async def _permanent_cluster(self, name: str) -> GkeCluster:
        if (cluster := await self._cloud.cluster(name)) is None:
            raise self._cannot_start(
                f"The project {self._settings.project} has no cluster {name} in "
                f"{self._settings.zone}. Correct [xpk], or leave cluster out to have one made."
            )
        return cluster

    async def _own_cluster(self) -> GkeCluster:
        while (cluster := await self._cluster()) and cluster.status in ("PROVISIONING", "STOPPING"):
            await self._pause(cluster.status, "an earlier controller began this operation")
        if (
            cluster
            and cluster.is_reachable
            and await self._workload(await self._cloud.kubectl(cluster))
        ):
            return cluster
        # A repeated create also completes a cluster of ours that was left half made.
        await self._check_readiness()
        self._notify(Notice(f"Creating the cluster {self.marker.name}. That takes many minutes."))
        if problem := await self._create(commands.create_cluster(self._settings, self.marker)):
            raise self._cannot_start(problem)
        if (cluster := await self._cluster()) is None:
            raise self._cannot_start(f"xpk made {self.marker.name}, but gcloud does not list it.")
        return cluster

    async def _create_workload(self, kubectl: Kubectl) -> None:
        await self._check_readiness()
        argv = commands.create_workload(self._settings, self.marker, self._plan)
        if problem := await self._create(argv):
            if await self._workload(kubectl) is None:
                raise self._cannot_start(problem)
            self._notify(Notice(f"{problem} The workload was created anyway.", warning=True))

    async def _check_readiness(self) -> None:
        """Check before the first create, and so never when the run only attaches."""
        if not self._is_checked:
            await readiness.check_version(self._cloud)
            await readiness.check_image(self._cloud)
            self._is_checked = True

    async def _create(self, argv: list[str]) -> str | None:
        self.is_creating = True
        done = await self._cloud.run(argv, self._plan.queue_timeout)
        self.is_creating = done.status is None
        return None if done.status == 0 else failure(" ".join(argv[:3]), done)

    async def _until_ready(self, kubectl: Kubectl) -> list[WorkloadPod]:
        name = self.marker.name
        while True:
            try:
                workload = await self._workload(kubectl)
                if workload is None or workload.marker is None or workload.is_being_deleted:
                    raise self._cannot_start(f"The workload {name} was deleted before it began.")
                pods = await workloads.pods(kubectl, workload.marker)
            except UnansweredError as error:
                await self._pause("Unanswered", str(error))
                continue
            if ending := workloads.ending(workload, pods):
                raise self._cannot_start(
                    f"The workload {name} ended before it was used ({ending}). "
                    "Check that the image has bash."
                )
            if all(ready := workloads.ready(workload, pods)):
                return [pod for pod in ready if pod]
            await self._pause(*workloads.wait(workload, pods))

    async def _cluster(self) -> GkeCluster | None:
        if cluster := await self._cloud.cluster(self.marker.name):
            self._require_ours("cluster", cluster.marker)
        return cluster

    async def _workload(self, kubectl: Kubectl) -> XpkWorkload | None:
        for workload in await workloads.workloads(kubectl, self.marker.name):
            self._require_ours("workload", workload.marker)
            return workload
        return None

    def _require_ours(self, kind: str, marker: XpkMarker | None) -> None:
        if marker is None:
            raise RefusedError(
                f"The {kind} {self.marker.name} has this run's name but not its marker, and was "
                "left alone. Choose another --run-key."
            )
        if marker.request != self.marker.request:
            raise KeyInUseError.of(marker.key)

    async def _pause(self, reason: str, explanation: str) -> None:
        explanation = printable(self._settings.mask(explanation), 500)
        self._wait.explain(self._settings.device_type, printable(reason, 80), explanation)
        await self._wait.pause(0.5, 10.0, growth=0.05)

    def _cannot_start(self, detail: str) -> CannotStartError:
        return CannotStartError.because(self._settings.mask(detail))
