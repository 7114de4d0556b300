"""The RunPod back end. `acquire` waits for a pod, and `release` terminates it and its workspace."""

import contextlib
import json
import time
from collections.abc import Sequence

import trio

from slurmgate.backends import keeper, options
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Place
from slurmgate.backends.connections import Connections
from slurmgate.backends.ephemeral import EphemeralBackend, try_each
from slurmgate.backends.runpod import orders, ownership
from slurmgate.backends.runpod.access import PodAccess
from slurmgate.backends.runpod.api import Api
from slurmgate.backends.runpod.ownership import OwnPod
from slurmgate.backends.runpod.rental import PodAcquisition, Rental
from slurmgate.backends.runpod.settings import PodSettings
from slurmgate.model import backoff
from slurmgate.model.clusters import RunPod
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notify
from slurmgate.model.observations import Job
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check, Removal
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.folders import Workspace
from slurmgate.workspace.jobfiles import Launch


class RunPodBackend(EphemeralBackend[OwnPod]):
    def __init__(self, cluster: RunPod, connections: Connections) -> None:
        super().__init__(cluster.backend)
        self._settings = PodSettings.of(cluster)
        self._api = connections.client(repr(cluster), lambda: Api(self._settings))
        self._access = PodAccess(self._settings, self._api, connections)
        self._rentals: dict[str, Rental] = {}

    async def find(self, key: str) -> Place | None:
        rental = self._rental(key)
        pods = [await self._access.locate(own) for own in await rental.look()]
        ready = [own for own in pods if own.pod.address and not own.pod.is_dead]
        return self._place(await rental.choose(ready)) if ready else None

    async def acquire(self, plan: Plan, attempt: int, notify: Notify) -> Place:
        rental = self._rental(plan.run_key)
        return self._place(await PodAcquisition(rental, plan, attempt, notify).run())

    async def _connect(self, own: OwnPod) -> Workspace:
        return await self._access.workspace(own)

    def _job_id(self, own: OwnPod) -> str:
        return own.id

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        async with open_tasks() as tasks:
            tasks.start_soon(self._remove_late_pods, self._machine_of(attempt))
            await super().start(attempt, task_status)
            tasks.cancel_scope.cancel()

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        pod = self._machine_of(attempt).pod
        return await keeper.observe(attempt, pod.id, pod.gpu, pod.data_center)

    async def release(self, key: str) -> float | None:
        cost = await self._rental(key).release()
        del self._rentals[key]  # a later attempt has a bill of its own
        return cost

    def launch(self, plan: Plan) -> Launch:
        first, *_ = orders.kinds(self._settings, plan.resources)
        # A GPU pod's processors come with its GPUs.
        options.require_only(plan, ("gpus",) if first.is_gpu else ("cpus",))
        return Launch()

    def describe(self, plan: Plan, folder: str) -> str:
        first, *others = orders.kinds(self._settings, plan.resources)
        body = json.dumps(orders.body(self._settings, plan.run_key, first, {}), indent=2)
        title = f"# POST {self._settings.api_url}/pods, with a marker and the pod's keys in env"
        return "\n".join([title, body, *(f"# Fallback: {kind}" for kind in others)])

    async def strangers(self, key: str) -> Sequence[str]:
        named = (pod for pod in await self._api.pods() if pod.name == ownership.pod_name(key))
        api_key = self._settings.api_key
        return [f"pod {p.id}" for p in named if not (p.is_dead or ownership.recognise(p, api_key))]

    async def live_keys(self) -> frozenset[str]:
        return frozenset(own.marker.key for own in await self._own_pods() if not own.pod.is_dead)

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        """Terminate dead, overdue and abandoned pods, even if others cannot be examined."""
        leaks: list[OwnPod] = []

        async def examine(own: OwnPod) -> None:
            overdue = time.time() > own.marker.latest_end
            if own.pod.is_dead or overdue or await self._access.is_abandoned(own):
                leaks.append(own)

        pods = await self._own_pods()
        failures = [
            f"Pod {own.id} could not be examined. {error}"
            for own, error in await try_each(pods, examine)
        ]
        if not dry_run:
            await Rental("", self._settings, self._api, self._access).terminate(leaks)
        if failures:
            raise InfrastructureError(" ".join(failures))
        return [Removal("pod", f"{own.pod.name} ({own.id})") for own in pods if own in leaks]

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        pods = await self._own_pods()
        catalog = await self._api.catalog() if resources.gpus else None
        kinds = ", then ".join(map(str, orders.kinds(self._settings, resources, catalog)))
        caveat = "; the catalog could not be read" if resources.gpus and not catalog else ""
        return [
            Check("API key", True, f"RunPod accepts it, and has {len(pods)} pod(s) made with it"),
            Check("pod", True, f"a run would ask for {kinds}{caveat}"),
        ]

    async def _remove_late_pods(self, own: OwnPod) -> None:
        """Terminate any second pod that an unanswered create makes while the job runs."""
        rental = self._rental(own.marker.key)
        for tries in range(1, 16):  # about 20 minutes in all
            if not rental.has_unanswered_create:
                return
            await trio.sleep(backoff.pause(tries, 1.5, 600.0, 1.5))
            with contextlib.suppress(InfrastructureError):  # `release` retries, and reports it
                pods = filter(rental.is_mine, await rental.look())
                await rental.terminate([other for other in pods if other.id != own.id])

    async def _own_pods(self) -> list[OwnPod]:
        pods = await self._api.pods()
        return [own for pod in pods if (own := ownership.recognise(pod, self._settings.api_key))]

    def _rental(self, key: str) -> Rental:
        return self._rentals.setdefault(key, Rental(key, self._settings, self._api, self._access))

    def _place(self, own: OwnPod) -> Place:
        return self._offer(Place(own.id), own)
