"""Reads the status of a pod, or of a Job or JobSet, for the kubernetes and xpk back ends."""

from slurmgate.backends.kubectl import Object


def container_state(pod: Object, container: str, kind: str) -> Object | None:
    """Return the details if the container is in that state: waiting, running or terminated."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((s.get("state", {}).get(kind) for s in statuses if s["name"] == container), None)


def condition(found: Object, value: str, *types: str) -> Object | None:
    """Return the first condition that has this value, and one of these types if any are given."""
    conditions = found.get("status", {}).get("conditions") or ()
    matching = (each for each in conditions if each.get("status") == value)
    return next((each for each in matching if not types or each.get("type") in types), None)


def is_being_deleted(found: Object) -> bool:
    return bool(found["metadata"].get("deletionTimestamp"))


def has_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
