"""The Kubernetes back end. `acquire` waits for the pod, and `release` deletes its workspace."""

import json
from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from slurmgate.backends import keeper, options
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Place
from slurmgate.backends.connections import Connections
from slurmgate.backends.ephemeral import EphemeralBackend
from slurmgate.backends.kubectl import Kubectl, Object
from slurmgate.backends.kubernetes import manifest, overrides, ownership, preflight, states
from slurmgate.backends.kubernetes.jobs import JobAcquisition, Jobs
from slurmgate.backends.kubernetes.ownership import OwnJob
from slurmgate.backends.pod_status import container_state
from slurmgate.model.clusters import Kubernetes
from slurmgate.model.errors import WorkspaceGoneError
from slurmgate.model.events import Notice, Notify
from slurmgate.model.observations import Job, Stage
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check, Removal
from slurmgate.workspace.folders import Workspace
from slurmgate.workspace.jobfiles import Launch

_HONOURED = ("gpus", "cpus", "memory", *options.POD_OPTIONS)
_KUBELET_LAG = 30.0  # how long the kubelet may take to say why a container was killed
_KILLED = 137
_MOST_ATTEMPTS = 11


@frozen
class _JobPod:
    name: str
    node: str | None
    job: OwnJob


class KubernetesBackend(EphemeralBackend[_JobPod]):
    def __init__(self, cluster: Kubernetes, connections: Connections) -> None:
        super().__init__(cluster.backend)
        self._settings, self._connections = manifest.KubernetesSettings.of(cluster), connections
        self._kubectl = Kubectl(self._settings.context, self._settings.namespace)
        self._jobs = Jobs(self._kubectl)
        self._acquisition: JobAcquisition | None = None

    async def find(self, key: str) -> Place | None:
        for job in await self._jobs.own(key):
            if (pod := await self._jobs.pod_of(job)) and states.is_ready(pod):
                return self._place(job, pod)
        return None

    async def acquire(self, plan: Plan, attempt: int, notify: Notify) -> Place:
        self._acquisition = JobAcquisition(self._jobs, plan, attempt, notify)
        wanted = manifest.of_plan(self._settings, plan, attempt)
        for warning in self._warnings(plan.resources, wanted) if attempt == 1 else ():
            notify(Notice(warning, warning=True))
        return self._place(*await self._acquisition.run(wanted))

    async def _connect(self, pod: _JobPod) -> Workspace:
        async def still_there() -> None:
            await self._look_at(pod)

        transport = self._kubectl.transport(pod.name, manifest.WORKSPACE, still_there)
        advice = "Name an image that has python3 as [kubernetes] workspace_image."
        agent = self._connections.agent(
            pod.job.uid, lambda: evolve(transport, python_advice=advice)
        )
        return await Workspace.at(agent, manifest.ROOT)

    def _job_id(self, pod: _JobPod) -> str:
        return pod.job.name

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        pod = self._machine_of(attempt)
        jobs = await keeper.observe(attempt, pod.job.name, node=pod.node)
        if jobs and jobs[0].stage is Stage.FAILED and await self._ran_out_of_memory(pod, attempt):
            return [evolve(jobs[0], stage=Stage.OUT_OF_MEMORY, state="OOMKilled")]
        return jobs

    async def release(self, key: str) -> float | None:
        jobs = await (self._acquisition.taken() if self._acquisition else self._jobs.own(key))
        for job in jobs:
            self._connections.close(job.uid)
        await self._jobs.delete(jobs)
        return None

    def launch(self, plan: Plan) -> Launch:
        options.require_only(plan, _HONOURED)
        manifest.of_plan(self._settings, plan, 1)  # raises InputError if no Job can be built
        return Launch(sidecar=manifest.EXCHANGE)

    def describe(self, plan: Plan, folder: str) -> str:
        job = manifest.of_plan(self._settings, plan, 1)
        warnings = (f"# {warning}" for warning in self._warnings(plan.resources, job))
        return "\n\n".join([*warnings, json.dumps(job, indent=2)])

    async def strangers(self, key: str) -> Sequence[str]:
        names = (ownership.job_name(key, number + 1) for number in range(_MOST_ATTEMPTS))
        others = (job for job in await self._jobs.get("jobs", *names) if not states.job_end(job))
        return [f"Job {job['metadata']['name']}" for job in others if not ownership.recognise(job)]

    async def live_keys(self) -> frozenset[str]:
        return frozenset(job.key for job in await self._jobs.own() if not states.job_end(job.found))

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        """Delete the Jobs that have ended. An abandoned Job ends by itself."""
        ended = [job for job in await self._jobs.own() if states.job_end(job.found)]
        if not dry_run:
            await self._jobs.delete(ended)
        return [Removal("job", job.name) for job in ended]

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        return await preflight.checks(self._kubectl, self._settings, resources)

    def _warnings(self, asked: Resources, job: Object) -> list[str]:
        return overrides.warnings(self._settings, json.loads(asked.template or "{}"), job)

    def _place(self, job: OwnJob, found: Object) -> Place:
        pod = _JobPod(found["metadata"]["name"], found["spec"].get("nodeName"), job)
        return self._offer(Place(pod.name), pod)

    async def _look_at(self, pod: _JobPod) -> Object:
        for found in await self._kubectl.get("pods", pod.name):
            if why := states.pod_end(found):
                raise WorkspaceGoneError(why)
            return found
        raise WorkspaceGoneError(f"The pod {pod.name} was evicted or deleted.")

    async def _ran_out_of_memory(self, pod: _JobPod, attempt: Attempt) -> bool:
        """Ask the kubelet, which alone knows, but only if the workload was killed."""
        record = attempt.snapshot.exits.get(0) or (await attempt.look()).exits.get(0)
        if not record or (record.code != _KILLED and record.cause != "node_error"):
            return False
        give_up = trio.current_time() + _KUBELET_LAG
        while True:
            found = await self._look_at(pod)
            if container_state(found, manifest.MAIN, "terminated") or trio.current_time() > give_up:
                return states.ran_out_of_memory(found)
            await trio.sleep(0.5)
