"""Explains why a Job or its pod is waiting or has ended. Pure."""

from collections.abc import Sequence

from slurmgate.backends.kubectl import Object
from slurmgate.backends.kubernetes.manifest import MAIN, WORKSPACE
from slurmgate.backends.pod_status import condition, container_state, has_finished, is_being_deleted
from slurmgate.model.text import printable

_PULL = "Check the image's name, and that the cluster may pull it"
_ADVICE = {"ErrImagePull": _PULL, "ImagePullBackOff": _PULL, "InvalidImageName": _PULL}


def is_open(pod: Object) -> bool:
    """Whether the agent can be reached in the pod."""
    return container_state(pod, WORKSPACE, "running") is not None and not pod_end(pod)


def is_ready(pod: Object) -> bool:
    begun = container_state(pod, MAIN, "running") or container_state(pod, MAIN, "terminated")
    return is_open(pod) and begun is not None


def ran_out_of_memory(pod: Object) -> bool:
    return (container_state(pod, MAIN, "terminated") or {}).get("reason") == "OOMKilled"


def pod_end(pod: Object) -> str | None:
    """Return why the pod's workspace is gone or going, or None if it is not."""
    status, subject = pod.get("status", {}), f"The pod {pod['metadata']['name']}"
    deleted = is_being_deleted(pod)
    ended = container_state(pod, WORKSPACE, "terminated")
    if not (deleted or ended or has_finished(pod)):
        return None
    if disruption := condition(pod, "True", "DisruptionTarget"):
        return f"{subject} was evicted ({_words(disruption)})."
    if deleted:
        return f"{subject} was deleted."
    if status.get("reason") or not ended:
        return f"{subject} has ended ({_words(status)})."
    if ended.get("reason") == "Error" and ended.get("exitCode") == 1:
        return f"{subject} ended itself, because no controller renewed its lease."
    return f"{subject} lost its workspace container ({_words(ended)})."


def failure_to_start(pod: Object) -> str | None:
    for name in (MAIN, WORKSPACE):
        ended = container_state(pod, name, "terminated") or {}
        if ended.get("reason") in ("StartError", "ContainerCannotRun"):
            return f"The {name} container could not start ({_words(ended)}). Its image needs sh."
    return pod_end(pod)


def job_end(job: Object) -> str | None:
    subject = f"The Job {job['metadata']['name']}"
    if is_being_deleted(job):
        return f"{subject} was deleted."
    ended = condition(job, "True", "Failed") or condition(job, "True", "Complete")
    return f"{subject} has ended ({_words(ended)})." if ended else None


def wait_of_pod(pod: Object) -> tuple[str, str] | None:
    """Return why the pod waits, as a reason and an explanation, or None if only events say."""
    if unscheduled := condition(pod, "False", "PodScheduled"):
        return _wait(unscheduled)
    status = pod.get("status", {})
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = each.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
            return _wait(waiting)
    return None


def wait_in_events(job: Object, warnings: Sequence[Object]) -> tuple[str, str]:
    if job["spec"].get("suspend"):
        return "Suspended", "the Job is suspended, as it is until a queue admits it"
    if warnings:
        return _wait(max(warnings, key=lambda event: event.get("lastTimestamp") or ""))
    return "Starting", "the pod is being created"


def _wait(source: Object) -> tuple[str, str]:
    reason = printable(source.get("reason", "Pending"), 80)
    parts = (printable(source.get("message", ""), 500).rstrip(". "), _ADVICE.get(reason))
    return reason, ". ".join(filter(None, parts))


def _words(source: Object) -> str:
    words = ": ".join(filter(None, (source.get("reason"), source.get("message"))))
    return printable(words or "no reason is given", 500).rstrip(". ")
