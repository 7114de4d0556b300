"""Asks the API server what it would allow, and creates nothing."""

from slurmgate.backends.kubectl import Kubectl, KubectlError
from slurmgate.backends.kubernetes import manifest
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.plan import Resources
from slurmgate.model.result import Check
from slurmgate.model.text import printable

_NEEDED = (
    *((verb, "jobs.batch") for verb in ("create", "get", "list", "delete")),
    *((verb, "pods") for verb in ("get", "list")),
    ("create", "pods/exec"),
    ("list", "events"),
)


async def checks(
    kubectl: Kubectl, settings: manifest.KubernetesSettings, asked: Resources
) -> list[Check]:
    job = manifest.job(settings, asked, "preflight", "none", 1, None, 60)
    await kubectl.get("jobs", job["metadata"]["name"])  # fail here if the server is down
    missing = [" ".join(need) for need in _NEEDED if not await _allowed(kubectl, *need)]
    found = [
        _failed("role", f"this account may not {', '.join(missing)}. Add that to its Role.")
        if missing
        else Check("role", True, "this account may do all that a run needs")
    ]
    try:
        warnings = await kubectl.try_out(job)
    except KubectlError as error:
        return [*found, _failed("job", str(error))]
    # Pod Security only warns about a Job, but later refuses its pod. Other warnings, such as
    # Autopilot's about its defaults, are harmless.
    if refusal := next((line for line in warnings if "PodSecurity" in line), None):
        return [*found, _failed("job", printable(refusal, 600))]
    return [*found, Check("job", True, "the API server would accept it")]


async def _allowed(kubectl: Kubectl, verb: str, right: str) -> bool:
    resource, _, part = right.partition("/")  # kubectl would take the part for a pod's name
    try:
        await kubectl.run("auth", "can-i", verb, resource, f"--subresource={part}")
    except KubectlError:
        return False
    return True


def _failed(name: str, detail: str) -> Check:
    return Check(name, False, detail, InfrastructureError.exit_code)
