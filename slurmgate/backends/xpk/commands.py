"""Builds xpk's command lines. Pure, so that a dry run can show them."""

import shlex

from slurmgate.agent import layout
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.settings import XpkSettings
from slurmgate.model.plan import Plan

ROOT = "/tmp/slurmgate"  # in the pod

_TIME_TO_FINALIZE = 1800  # how long a pod outlasts its lease, or waits for its first controller

# The container's whole command. It keeps the pod alive while a controller may need it, then exits
# with the workload's status. It is one line with no `$$`, to survive YAML and Kubernetes.
_HOLD = (
    ": {marker} run={run}; began=$(date +%s); "
    'while now=$(date +%s); seen=$(date -r "$run/{lease}" +%s 2>/dev/null || echo "$began"); '
    '[ "$now" -lt {end} ] && [ $((now - seen)) -lt {idle} ]; do sleep 2; done; '
    'status=$(readlink "$run"/{status}); '
    'case "$status" in [0-9]*) exit "$status";; *) exit 75;; esac'
)


def hold(marker: XpkMarker, plan: Plan) -> str:
    idle = marker.latest_end if plan.lease is None else round(plan.lease) + _TIME_TO_FINALIZE
    return _HOLD.format(
        marker=marker,
        run=layout.run(ROOT, marker.key),
        lease=layout.LEASE,
        status=layout.note(layout.ATTEMPT + "*", layout.STATUS_NOTE),
        end=marker.latest_end,
        idle=idle,
    )


def create_cluster(settings: XpkSettings, marker: XpkMarker) -> list[str]:
    # gcloud keeps only the last --labels, so ours must include xpk's and the user's.
    given = settings.cluster_arguments
    labels = [
        "gke_product_type=xpk",
        *(word.removeprefix("--labels=") for word in given if word.startswith("--labels=")),
        *(f"{name}={value}" for name, value in marker.labels.items()),
    ]
    others = [word for word in given if not word.startswith("--labels=")]
    machine = settings.default_pool_cpu_machine_type
    return [
        *_on(settings, marker.name, "cluster", "create"),
        *_devices(settings),
        *(_capacity(settings) or ["--on-demand"]),
        "--default-pool-cpu-num-nodes=2",  # xpk starts with six, and the pool grows by itself
        *([f"--default-pool-cpu-machine-type={machine}"] if machine else []),
        "--custom-cluster-arguments=" + shlex.join([*others, f"--labels={','.join(labels)}"]),
    ]


def create_workload(settings: XpkSettings, marker: XpkMarker, plan: Plan) -> list[str]:
    """Build the create command. It has no --quiet, which would replace an existing workload."""
    return [
        *_on(settings, settings.cluster or marker.name, "workload", "create"),
        f"--workload={marker.name}",
        *_devices(settings),
        *(_capacity(settings) if settings.cluster else []),
        f"--docker-image={settings.image}",
        "--max-restarts=0",
        "--termination-grace-period-seconds=1",  # the job is stopped before its pod is deleted
        f"--command={hold(marker, plan)}",
    ]


def delete_cluster(settings: XpkSettings, cluster: str) -> list[str]:
    return [*_on(settings, cluster, "cluster", "delete"), "--force"]


def request_deletion(settings: XpkSettings, cluster: str, location: str) -> list[str]:
    """Build a delete that GKE finishes alone. Unlike xpk's, it needs no cluster login."""
    where = [f"--project={settings.project}", f"--location={location}"]
    return ["gcloud", "container", "clusters", "delete", cluster, *where, "--quiet", "--async"]


def list_workload(settings: XpkSettings, cluster: str, workload: str) -> list[str]:
    return [*_on(settings, cluster, "workload", "list"), f"--filter-by-job={workload}"]


def inspect(settings: XpkSettings, cluster: str, workload: str) -> list[str]:
    return [*_on(settings, cluster, "inspector"), f"--workload={workload}", "--print-to-terminal"]


def _on(settings: XpkSettings, cluster: str, *verb: str) -> list[str]:
    where = [f"--project={settings.project}", f"--zone={settings.zone}", f"--cluster={cluster}"]
    return ["xpk", *verb, *where, "--skip-validation"]  # or it demands tools to build images


def _devices(settings: XpkSettings) -> list[str]:
    flag = "--tpu-type" if settings.wants_tpus else "--device-type"
    return [f"{flag}={settings.device_type}", f"--num-slices={settings.slices}"]


def _capacity(settings: XpkSettings) -> list[str]:
    if settings.reservation:
        return [f"--reservation={settings.reservation}"]
    return [f"--{settings.capacity}"] if settings.capacity else []
