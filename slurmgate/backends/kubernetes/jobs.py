"""Finds, creates and deletes our Jobs in the namespace, and waits for their pods."""

import json
from collections.abc import Sequence

import trio

from slurmgate.backends.base import CannotStartError, UnansweredError
from slurmgate.backends.ephemeral import WaitReporter
from slurmgate.backends.kubectl import Kubectl, KubectlError, Object
from slurmgate.backends.kubernetes import ownership, states
from slurmgate.backends.kubernetes.ownership import OwnJob, recognise
from slurmgate.backends.pod_status import is_being_deleted
from slurmgate.model import backoff
from slurmgate.model.errors import InfrastructureError, KeyInUseError
from slurmgate.model.events import Notify, Phase, Submitted
from slurmgate.model.plan import Plan

_DELETE_TIMEOUT = 180.0
_TRIES = 4
_CREATE_TRIES = 5
_LATE_JOB = 1.0  # how long an interrupted create may take to show up


class Jobs:
    def __init__(self, kubectl: Kubectl) -> None:
        self.kubectl = kubectl

    async def own(self, key: str | None = None) -> list[OwnJob]:
        """List our Jobs, for one run or for all, with the latest attempt first."""
        found = map(ownership.recognise, await self.get("jobs", ownership.selector(key)))
        own = (job for job in found if job and key in (None, job.key))
        return sorted(own, key=lambda job: -job.attempt)

    async def pod_of(self, job: OwnJob) -> Object | None:
        """Return the Job's pod: the oldest, should Kubernetes ever make two."""
        pods = await self.get("pods", f"--selector=batch.kubernetes.io/controller-uid={job.uid}")
        return min(pods, key=_age, default=None)

    async def warnings(self, about: Object) -> Sequence[Object]:
        wanted = f"--field-selector=type=Warning,involvedObject.uid={about['metadata']['uid']}"
        try:
            return await self.get("events", wanted)
        except KubectlError:
            return ()  # if the Role may not list events, only the explanation is lost

    async def delete(self, jobs: Sequence[OwnJob]) -> None:
        """Delete the Jobs and wait until they are gone, which implies that their pods are."""
        give_up, pauses = trio.current_time() + _DELETE_TIMEOUT, backoff.pauses(0.15, 3.0, 1.5)
        left = [job.found for job in jobs]
        uids = {job.uid for job in jobs}
        while left:
            try:
                for found in left:
                    if not is_being_deleted(found):
                        await self.kubectl.delete_exactly("jobs", found)
                await trio.sleep(next(pauses))
                named = await self.get("jobs", *(found["metadata"]["name"] for found in left))
                left = [found for found in named if found["metadata"]["uid"] in uids]
            except UnansweredError:
                if trio.current_time() > give_up:
                    raise
                await trio.sleep(1)
            if left and trio.current_time() > give_up:
                raise InfrastructureError(
                    f"The Job {left[0]['metadata']['name']} is still being deleted. Its node may "
                    "be down: look with `kubectl describe job`."
                )

    async def get(self, kind: str, *arguments: str) -> Sequence[Object]:
        for tried in range(1, _TRIES):
            try:
                return await self.kubectl.get(kind, *arguments)
            except UnansweredError:
                await trio.sleep(backoff.pause(tried, 0.5, 1.5))
        return await self.kubectl.get(kind, *arguments)


def _age(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]


class JobAcquisition:
    """Finds or creates an attempt's one Job, and waits until its pod is ready."""

    def __init__(self, jobs: Jobs, plan: Plan, attempt: int, notify: Notify) -> None:
        self._jobs, self._plan, self._attempt, self._notify = jobs, plan, attempt, notify
        self._wait = WaitReporter(plan.queue_timeout, notify)
        self._asked = self._in_doubt = False
        self._job: OwnJob | None = None

    async def run(self, manifest: Object) -> tuple[OwnJob, Object]:
        job = self._job = await self._existing() or await self._create(manifest)
        self._notify(Phase("queue"))
        self._notify(Submitted(job.name, None))
        while True:
            try:
                pod = await self._jobs.pod_of(job)
                if pod and (why := states.failure_to_start(pod)):
                    raise CannotStartError.because(why)
                if pod and states.is_ready(pod):
                    return job, pod
                self._wait.explain(None, *await self._why_waiting(job, pod))
            except UnansweredError as error:
                self._wait.explain(None, "Unanswered", str(error))
            await self._wait.pause(0.3, 10.0, growth=0.1)

    async def taken(self) -> list[OwnJob]:
        """List the Jobs to release: never those of another request or of a later attempt."""
        if self._job:
            return [self._job]  # without a query, since a cancel has only seconds
        if not self._asked:
            return []
        await trio.sleep(_LATE_JOB * self._in_doubt)
        own = await self._jobs.own(self._plan.run_key)
        return [j for j in own if j.digest == self._plan.digest and j.attempt <= self._attempt]

    async def _existing(self) -> OwnJob | None:
        own = await self._jobs.own(self._plan.run_key)
        if any(job.digest != self._plan.digest for job in own):
            raise KeyInUseError.of(self._plan.run_key)
        return next((job for job in own if job.attempt >= self._attempt), None)

    async def _create(self, manifest: Object) -> OwnJob:
        """Create the Job. Retrying is safe, because only one Job can have the name."""
        name, text, why = manifest["metadata"]["name"], json.dumps(manifest).encode(), ""
        for _ in range(_CREATE_TRIES):
            self._asked = self._in_doubt = True
            try:
                await self._jobs.kubectl.run("create", "--filename=-", stdin=text)
            except UnansweredError as error:
                why = str(error)
                await trio.sleep(_LATE_JOB)
            except KubectlError as error:
                if error.reason != "AlreadyExists":
                    self._in_doubt = False
                    raise CannotStartError.because(str(error)) from None
            if job := await self._existing():
                return job
            if any(not recognise(found) for found in await self._jobs.get("jobs", name)):
                raise KeyInUseError(f"The Job {name} is not ours. Choose another --run-key.")
            if not why:  # `finalize` may have deleted it, and a new Job would undo that
                raise CannotStartError.because(
                    f"The Job {name} was deleted before its pod was ready."
                )
        raise CannotStartError.because(why)

    async def _why_waiting(self, job: OwnJob, pod: Object | None) -> tuple[str, str]:
        if pod and (wait := states.wait_of_pod(pod)):
            return wait
        named = await self._jobs.get("jobs", job.name)
        found = next((each for each in named if each["metadata"]["uid"] == job.uid), None)
        if found is None:
            raise CannotStartError.because(
                f"The Job {job.name} was deleted before its pod was ready."
            )
        if why := states.job_end(found):
            raise CannotStartError.because(why)
        return states.wait_in_events(found, await self._jobs.warnings(pod or found))
