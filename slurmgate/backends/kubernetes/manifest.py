"""Builds an attempt's Job, which holds no command, variable or secret of the workload. Pure.

Its pod has two containers:

main         has the resources, and runs the workload that it is handed on the shared volume
workspace    runs the agent and the supervisor, and so outlives a main that ran out of memory
"""

import json
import math
import re
from importlib import resources

from attrs import frozen

from slurmgate.agent import layout
from slurmgate.backends.kubectl import Object
from slurmgate.backends.kubernetes import ownership
from slurmgate.model.clusters import Kubernetes
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.settings import Settings, boolean, choice, items, text, word

MAIN, WORKSPACE = "main", "workspace"
ROOT, EXCHANGE = "/slurmgate/root", "/slurmgate/exchange"

_MOUNT = {"name": "slurmgate", "mountPath": "/slurmgate"}
_TIME_TO_STAGE_AND_COLLECT = 1800
_KEPT_AFTER_END = 600
_LEASE_GRACE = 20  # for the supervisor to end the workload in order
_LEAST_UNUSED = 120  # for a controller to notice that the pod has started
_USER = 1000
_EVICTABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict"  # when its node is underused
_SPOT, _TOPOLOGY = "cloud.google.com/gke-spot", "cloud.google.com/gke-tpu-topology"
# Each of these could start a second pod, or end the Job by another rule.
_DROPPED = (
    *("selector", "manualSelector", "completionMode", "podFailurePolicy", "successPolicy"),
    *("backoffLimitPerIndex", "maxFailedIndexes"),
)
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")

_name = word(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a name of lowercase letters, digits and -")
_image = word(r"\w[\w.:/@+-]{0,499}", "an image reference, such as python:3.12")


@frozen(kw_only=True)
class KubernetesSettings:
    """The [kubernetes] table, checked."""

    context: str | None
    namespace: str | None
    image: str | None
    workspace_image: str | None
    service_account: str | None
    security: str | None  # unset is "restricted", with a warning if that changes a template
    entrypoint: tuple[str, ...]
    safe_to_evict: bool | None

    @classmethod
    def of(cls, cluster: Kubernetes) -> "KubernetesSettings":
        get = Settings.of_cluster(cluster).get
        return cls(
            context=get("context", word(r"[ -~]{1,500}", "the name of a kubectl context"), None),
            namespace=get("namespace", _name, None),
            image=get("image", _image, None),
            workspace_image=get("workspace_image", _image, None),
            service_account=get("service_account", _name, None),
            security=get("security", choice("restricted", "template"), None),
            entrypoint=get("entrypoint", items(text), ()),
            safe_to_evict=get("safe_to_evict", boolean, None),
        )


def of_plan(settings: KubernetesSettings, plan: Plan, attempt: int) -> Object:
    longest = plan.queue_timeout + plan.time_limit + _TIME_TO_STAGE_AND_COLLECT
    return job(settings, plan.resources, plan.run_key, plan.digest, attempt, plan.lease, longest)


def job(
    settings: KubernetesSettings,
    asked: Resources,
    key: str,
    digest: str,
    attempt: int,
    lease: float | None,
    longest: float,
) -> Object:
    base = json.loads(asked.template or "{}")
    if settings.security == "template" and not base:
        raise InputError('[kubernetes] security is "template", but no template is named. Name one.')
    if not settings.namespace and base.get("metadata", {}).get("namespace"):
        raise InputError("The template names a namespace. Set it as [kubernetes] namespace too.")
    spec = {name: value for name, value in base.get("spec", {}).items() if name not in _DROPPED}
    template = spec.get("template", {})
    idle = math.ceil(lease) + _LEASE_GRACE if lease else 0
    holding = [EXCHANGE, f"{layout.run(ROOT, key)}/{layout.LEASE}", idle, max(idle, _LEAST_UNUSED)]

    def marked(given: Object) -> Object:
        metadata = given.get("metadata", {})
        notes = ownership.annotations(key, digest, attempt)
        return {
            "labels": metadata.get("labels", {}) | ownership.labels(key),
            "annotations": metadata.get("annotations", {}) | notes,
        }

    pod = _pod(settings, asked, template.get("spec", {}), list(map(str, holding)))
    _require_one_host(pod)
    pod_metadata = marked(template)
    pod_metadata["annotations"] |= _eviction(settings, pod_metadata["annotations"], pod)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": ownership.job_name(key, attempt), **marked(base)},
        "spec": {
            **spec,
            "completions": 1,
            "parallelism": 1,
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(longest),
            "ttlSecondsAfterFinished": _KEPT_AFTER_END,
            "template": {"metadata": pod_metadata, "spec": pod},
        },
    }


def _pod(
    settings: KubernetesSettings, asked: Resources, given: Object, holding: list[str]
) -> Object:
    first, *others = given.get("containers") or [{}]
    main = _main(settings, asked, first)
    workspace = {
        "name": WORKSPACE,
        "image": settings.workspace_image or main["image"],
        "command": _script("workspace.sh", *holding),
        "resources": {
            "requests": {"cpu": "100m", "memory": "64Mi"},
            "limits": {"cpu": "1", "memory": "512Mi"},  # a quota may insist on both
        },
        "securityContext": main["securityContext"],  # one user, since they share private files
        "volumeMounts": [_MOUNT],
    }
    if "imagePullPolicy" in main and not settings.workspace_image:
        workspace["imagePullPolicy"] = main["imagePullPolicy"]
    account = settings.service_account or given.get("serviceAccountName")
    pod = {
        "terminationGracePeriodSeconds": 3,
        **given,
        **({"serviceAccountName": account} if account else {}),
        "restartPolicy": "Never",
        "hostPID": False,
        "shareProcessNamespace": False,
        "nodeSelector": given.get("nodeSelector", {}) | _selectors(asked),
        "tolerations": [*given.get("tolerations", ()), *map(json.loads, asked.tolerations)],
        "volumes": [*given.get("volumes", ()), {"name": _MOUNT["name"], "emptyDir": {}}],
        "containers": [main, workspace, *others],
    }
    return pod if settings.security == "template" else _restricted(pod)


def _restricted(pod: Object) -> Object:
    """Fill in what the `restricted` Pod Security level asks, wherever the template is silent."""
    main, workspace, *others = pod["containers"]
    own = main["securityContext"]
    if not own.get("privileged"):
        own = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}} | own
    shared = {"runAsUser": _USER, "seccompProfile": {"type": "RuntimeDefault"}}
    shared |= pod.get("securityContext", {})
    return {
        # The API's token is only for a workload that was given an account on purpose.
        **({} if pod.get("serviceAccountName") else {"automountServiceAccountToken": False}),
        **pod,
        "securityContext": {"runAsNonRoot": (shared | own)["runAsUser"] != 0, **shared},
        "containers": [*(each | {"securityContext": own} for each in (main, workspace)), *others],
    }


def _eviction(settings: KubernetesSettings, annotations: Object, pod: Object) -> dict[str, str]:
    """Ask the autoscaler to leave the pod alone. Autopilot adds no Spot node for such a pod."""
    if settings.safe_to_evict is not None:
        return {_EVICTABLE: json.dumps(settings.safe_to_evict)}
    on_spot = pod["nodeSelector"].get(_SPOT) == "true"
    return {} if on_spot or _EVICTABLE in annotations else {_EVICTABLE: "false"}


def _require_one_host(pod: Object) -> None:
    """Refuse a TPU slice of several VMs: one pod would never be scheduled, or wait for the rest."""
    topology = str(pod["nodeSelector"].get(_TOPOLOGY))
    if not re.fullmatch(r"[0-9]{1,3}(x[0-9]{1,3}){1,2}", topology):
        return
    sides = [int(side) for side in topology.split("x")]
    chips, most = math.prod(sides), 8 if len(sides) == 2 else 4
    if str(pod["containers"][0]["resources"]["limits"].get("google.com/tpu")) == "4":
        most = 4  # a 2x4 slice also comes as two VMs, and a pod asks for all of its VM's chips
    if chips > most:
        raise InputError(
            f"The TPU topology {topology} has {chips} chips, on VMs of at most {most}, and the "
            "kubernetes back end runs one pod. Choose a smaller topology, or use --backend xpk."
        )


def _main(settings: KubernetesSettings, asked: Resources, given: Object) -> Object:
    if not (image := settings.image or given.get("image")):
        raise InputError("The kubernetes back end needs an image. Set [kubernetes] image.")
    amounts, stated = _amounts(asked), given.get("resources", {})
    return {
        **{name: value for name, value in given.items() if name not in ("args", *_PROBES)},
        "name": MAIN,
        "image": image,
        "command": _script("main.sh", EXCHANGE, *settings.entrypoint),
        "resources": stated | {k: stated.get(k, {}) | amounts for k in ("requests", "limits")},
        "securityContext": given.get("securityContext", {}),
        "volumeMounts": [*given.get("volumeMounts", ()), _MOUNT],
    }


def _amounts(asked: Resources) -> dict[str, str]:
    if asked.gpus and asked.gpus.type:
        raise InputError(
            "The kubernetes back end cannot honour a GPU type in --gpus. Give a count, and choose "
            "the type with the suite's node_selector."
        )
    amounts = {
        "cpu": asked.cpus,
        "memory": asked.memory,
        "nvidia.com/gpu": asked.gpus and asked.gpus.count,
        "google.com/tpu": asked.tpu and asked.tpu.count,
    }
    return {name: str(amount) for name, amount in amounts.items() if amount}


def _selectors(asked: Resources) -> dict[str, str]:
    if not asked.tpu:
        return asked.node_selector
    return asked.node_selector | {
        "cloud.google.com/gke-tpu-accelerator": asked.tpu.accelerator,
        _TOPOLOGY: asked.tpu.topology,
    }


def _script(name: str, *arguments: str) -> list[str]:
    script = resources.files(__package__).joinpath(name).read_text("utf-8")
    # Kubernetes expands $(NAME) in a command, and reads $$ as one dollar sign.
    return [each.replace("$", "$$") for each in ("sh", "-c", script, name, *arguments)]
