"""Says where a Job differs from what its template's authors wrote. Pure."""

from collections.abc import Iterator

from slurmgate.backends.kubectl import Object
from slurmgate.backends.kubernetes.manifest import KubernetesSettings
from slurmgate.model.text import printable

_POD = "spec.template.spec."
_MAIN = "containers[0]."
_OF_NO_EFFECT = ("apiVersion", "status", "metadata.namespace", _MAIN + "name")


def warnings(settings: KubernetesSettings, template: Object, job: Object) -> list[str]:
    """Compare the template with the Job that was built on it, so that no change goes unsaid."""
    if not template:
        return []
    changed = [path.removeprefix(_POD) for path in _changed(template, job, "")]
    changed = [path for path in changed if not path.startswith(_OF_NO_EFFECT)]
    found = []
    if changed:
        found.append(f"slurmgate overrides these in the template: {', '.join(changed)}.")
    if {_MAIN + "command", _MAIN + "args"} & set(changed) and not settings.entrypoint:
        found.append(
            "The suite's command runs in place of the template's, and the image's entrypoint is "
            "not run. If that sets up the environment, name it as [kubernetes] entrypoint."
        )
    written, built = _security(template), _security(job)
    added = [name for name in built if name not in written]
    if added and settings.security is None:
        found.append(
            f"slurmgate adds {', '.join(added)} to the template, to run it as user "
            f"{built['runAsUser']}{' with no capabilities' * ('capabilities' in added)}. Under "
            '[kubernetes], security = "template" runs it as written, and "restricted" ends this '
            "warning."
        )
    if settings.workspace_image and "runAsUser" not in built:
        found.append(
            "The template sets no runAsUser, so image and workspace_image must have the same user."
        )
    return [printable(line, 2000) for line in found]


def _changed(written: object, built: object, path: str) -> Iterator[str]:
    """Yield the path of each written value that the Job lacks. What was only added is no change."""
    if isinstance(written, dict) and isinstance(built, dict):
        for name, value in written.items():
            yield from _changed(value, built.get(name), f"{path}.{name}" if path else name)
    elif isinstance(written, list) and isinstance(built, list):
        if path == _POD + "containers":
            yield from _changed(written[0] if written else {}, built[0], f"{path}[0]")
        elif written != built[: len(written)] or path.endswith(".command"):
            yield path
    elif written != built and written not in ({}, []):
        yield path


def _security(job: Object) -> Object:
    """Return the security settings that hold for the first container."""
    pod = job.get("spec", {}).get("template", {}).get("spec", {})
    first, *_ = pod.get("containers") or [{}]
    return {**pod.get("securityContext", {}), **first.get("securityContext", {})}
