"""Reads xpk's workloads, which are JobSets, and their pods from a cluster's API server."""

import functools
from collections.abc import Sequence

from attrs import frozen

from slurmgate.backends.kubectl import Kubectl, KubectlError, Object
from slurmgate.backends.pod_status import condition, container_state, has_finished, is_being_deleted
from slurmgate.backends.xpk import ownership
from slurmgate.backends.xpk.ownership import XpkMarker

_LABEL = "xpk.google.com/workload"
_DELETED = "it was deleted"
_INDEXES = ("jobset.sigs.k8s.io/job-index", "batch.kubernetes.io/job-completion-index")


@frozen
class XpkWorkload:
    jobset: Object
    marker: XpkMarker | None  # None for somebody else's

    @classmethod
    def of(cls, jobset: Object) -> "XpkWorkload":
        jobs = jobset.get("spec", {}).get("replicatedJobs")
        return cls(jobset, ownership.in_command(jobset["metadata"]["name"], str(jobs)))

    @property
    def hosts(self) -> list[tuple[str, ...]]:
        """List the index of each expected pod: its slice, and its position in the slice."""
        return [
            (str(replica), str(place))
            for jobs in self.jobset["spec"]["replicatedJobs"]
            for replica in range(jobs.get("replicas", 1))
            for place in range(jobs["template"]["spec"].get("parallelism", 1))
        ]

    @property
    def is_being_deleted(self) -> bool:
        return is_being_deleted(self.jobset)

    @property
    def ending(self) -> str | None:
        ended = condition(self.jobset, "True", "Completed", "Failed")
        return f"{ended['type']}: {ended.get('message', '')}" if ended else None


@frozen
class WorkloadPod:
    name: str
    uid: str
    index: tuple[str, ...]
    container: str
    node: str | None
    marker: XpkMarker
    is_ready: bool
    ending: str | None
    wait: tuple[str, str]  # the reason, and its explanation

    @classmethod
    def of(cls, pod: Object, workload: str) -> "WorkloadPod | None":
        """Parse a pod, or return None if it has no marker of ours."""
        metadata = pod["metadata"]
        for container in pod["spec"]["containers"]:
            if marker := ownership.in_command(workload, " ".join(container.get("command", ()))):
                state = functools.partial(container_state, pod, container["name"])
                ending = _ending(pod, state("terminated"))
                cause = state("waiting") or condition(pod, "False") or {}
                facts = metadata.get("annotations", {}) | metadata.get("labels", {})
                return cls(
                    name=metadata["name"],
                    uid=metadata["uid"],
                    index=tuple(facts.get(name, "0") for name in _INDEXES),
                    container=container["name"],
                    node=pod["spec"].get("nodeName"),
                    marker=marker,
                    is_ready=state("running") is not None and ending is None,
                    ending=ending,
                    wait=(cause.get("reason", "Pending"), cause.get("message", "")),
                )
        return None


async def workloads(kubectl: Kubectl, *names: str) -> list[XpkWorkload]:
    try:
        return [
            XpkWorkload.of(each) for each in await kubectl.get("jobsets.jobset.x-k8s.io", *names)
        ]
    except KubectlError as error:
        if "doesn't have a resource type" in str(error):
            return []  # xpk has not got as far as installing JobSet
        raise


async def pods(kubectl: Kubectl, marker: XpkMarker) -> list[WorkloadPod]:
    found = await kubectl.get("pods", f"--selector={_LABEL}={marker.name}")
    return [
        pod for each in found if (pod := WorkloadPod.of(each, marker.name)) and pod.marker == marker
    ]


def ready(workload: XpkWorkload, its_pods: Sequence[WorkloadPod]) -> list[WorkloadPod | None]:
    """Return each host's running pod, in order, with None for a host that has none."""
    running = {pod.index: pod for pod in its_pods if pod.is_ready}
    return [running.get(index) for index in workload.hosts]


def ending(workload: XpkWorkload, its_pods: Sequence[WorkloadPod]) -> str | None:
    """Return why the workload has ended, if it has. A deleted pod is no end: Kueue replaces it."""
    final = (pod.ending for pod in its_pods if pod.ending and pod.ending != _DELETED)
    return next(final, None) or workload.ending


def wait(workload: XpkWorkload, its_pods: Sequence[WorkloadPod]) -> tuple[str, str]:
    if waiting := [pod for pod in its_pods if not pod.is_ready]:
        return waiting[0].wait
    if workload.jobset.get("spec", {}).get("suspend"):
        return "Suspended", "Kueue has not admitted the workload"
    return "NoPod", f"the workload has {len(its_pods)} of its {len(workload.hosts)} pods"


def _ending(pod: Object, terminated: Object | None) -> str | None:
    status = pod.get("status", {})
    if is_being_deleted(pod):
        return _DELETED
    if has_finished(pod) and status.get("reason"):
        return f"{status['reason']}: {status.get('message', '')}"
    if terminated:
        words = f"{terminated.get('reason')}, exit status {terminated.get('exitCode')}"
        return f"{words}: {terminated['message']}" if terminated.get("message") else words
    return status["phase"] if has_finished(pod) else None
