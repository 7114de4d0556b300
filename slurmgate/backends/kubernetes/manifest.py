"""Builds an attempt's Job, which holds no command, variable or secret of the workload. Pure.

Its pod has two containers:

main         has the resources, and runs the workload that it is handed on the shared volume
workspace    runs the agent and the supervisor, and so outlives a main that ran out of memory
"""

import json
import math
from importlib import resources

from attrs import frozen

from slurmgate.agent import layout
from slurmgate.backends.kubectl import Object
from slurmgate.backends.kubernetes import ownership
from slurmgate.model.clusters import Kubernetes
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.settings import Settings, word

MAIN, WORKSPACE = "main", "workspace"
ROOT, EXCHANGE = "/slurmgate/root", "/slurmgate/exchange"

_MOUNT = {"name": "slurmgate", "mountPath": "/slurmgate"}
_TIME_TO_STAGE_AND_COLLECT = 1800
_KEPT_AFTER_END = 600
_LEASE_GRACE = 20  # for the supervisor to end the workload in order
_LEAST_UNUSED = 120  # for a controller to notice that the pod has started
_USER = 1000
_STAYS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}  # when its node is underused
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

    @classmethod
    def of(cls, cluster: Kubernetes) -> "KubernetesSettings":
        get = Settings.of_cluster(cluster).get
        return cls(
            context=get("context", word(r"[ -~]{1,500}", "the name of a kubectl context"), None),
            namespace=get("namespace", _name, None),
            image=get("image", _image, None),
            workspace_image=get("workspace_image", _image, None),
            service_account=get("service_account", _name, None),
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
    if not settings.namespace and base.get("metadata", {}).get("namespace"):
        raise InputError("The template names a namespace. Set it as [kubernetes] namespace too.")
    spec = {name: value for name, value in base.get("spec", {}).items() if name not in _DROPPED}
    template = spec.get("template", {})
    idle = math.ceil(lease) + _LEASE_GRACE if lease else 0
    holding = [EXCHANGE, f"{layout.run(ROOT, key)}/{layout.LEASE}", idle, max(idle, _LEAST_UNUSED)]

    def marked(given: Object, defaults: Object) -> Object:
        metadata = given.get("metadata", {})
        notes = ownership.annotations(key, digest, attempt)
        return {
            "labels": metadata.get("labels", {}) | ownership.labels(key),
            "annotations": defaults | metadata.get("annotations", {}) | notes,
        }

    pod = _pod(settings, asked, template.get("spec", {}), list(map(str, holding)))
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": ownership.job_name(key, attempt), **marked(base, {})},
        "spec": {
            **spec,
            "completions": 1,
            "parallelism": 1,
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(longest),
            "ttlSecondsAfterFinished": _KEPT_AFTER_END,
            "template": {"metadata": marked(template, _STAYS), "spec": pod},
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
    security = {"runAsUser": _USER, "seccompProfile": {"type": "RuntimeDefault"}}
    security |= given.get("securityContext", {})
    as_root = (security | main["securityContext"])["runAsUser"] == 0
    return {
        # The API's token is only for a workload that was given an account on purpose.
        **({} if account else {"automountServiceAccountToken": False}),
        "terminationGracePeriodSeconds": 3,
        **given,
        **({"serviceAccountName": account} if account else {}),
        "restartPolicy": "Never",
        "hostPID": False,
        "shareProcessNamespace": False,
        "securityContext": {"runAsNonRoot": not as_root, **security},
        "nodeSelector": given.get("nodeSelector", {}) | _selectors(asked),
        "tolerations": [*given.get("tolerations", ()), *map(json.loads, asked.tolerations)],
        "volumes": [*given.get("volumes", ()), {"name": _MOUNT["name"], "emptyDir": {}}],
        "containers": [main, workspace, *others],
    }


def _main(settings: KubernetesSettings, asked: Resources, given: Object) -> Object:
    if not (image := settings.image or given.get("image")):
        raise InputError("The kubernetes back end needs an image. Set [kubernetes] image.")
    security = given.get("securityContext", {})
    if not security.get("privileged"):
        security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}} | security
    amounts, stated = _amounts(asked), given.get("resources", {})
    return {
        **{name: value for name, value in given.items() if name not in ("args", *_PROBES)},
        "name": MAIN,
        "image": image,
        "command": _script("main.sh", EXCHANGE),
        "resources": stated | {k: stated.get(k, {}) | amounts for k in ("requests", "limits")},
        "securityContext": security,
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
        "cloud.google.com/gke-tpu-topology": asked.tpu.topology,
    }


def _script(name: str, *arguments: str) -> list[str]:
    text = resources.files(__package__).joinpath(name).read_text("utf-8")
    # Kubernetes expands $(NAME) in a command, and reads $$ as one dollar sign.
    return ["sh", "-c", text.replace("$", "$$"), name, *arguments]
