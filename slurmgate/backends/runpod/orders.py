"""Builds the requests for a pod: which kinds to try, in order, and the body of each create."""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from importlib import resources

from attrs import frozen

from slurmgate.backends.runpod import ownership
from slurmgate.backends.runpod.ownership import PodMarker
from slurmgate.backends.runpod.pods import MARKER_VARIABLE, GpuType
from slurmgate.backends.runpod.settings import PodSettings
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.text import printable

# In exec form, which replaces the image's entrypoint too. The script travels in a variable.
START_COMMAND = json.dumps(
    {"entrypoint": ["sh", "-c"], "cmd": ['eval "$(echo "$SLURMGATE_POD_START" | base64 -d)"']}
)

_GPU_IMAGE, _ITS_CUDA = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", "12.8"
_CPU_IMAGE = "runpod/base:1.0.2-ubuntu2404"
_DISK_GB = 50
_CPU_FLAVOR, _MOST_GB_PER_CPU = "cpu3c", 10
_VOLUME_PATH = "/workspace"


@frozen
class Kind:
    id: str
    count: int
    is_gpu: bool = True

    def __str__(self) -> str:
        return f"{self.count} x {self.id}"

    @property
    def most_disk_gb(self) -> float:
        return math.inf if self.is_gpu else self.count * _MOST_GB_PER_CPU


def kinds(
    settings: PodSettings, asked: Resources, catalog: Sequence[GpuType] | None = None
) -> list[Kind]:
    """List the kinds of pod to try. A catalog resolves short names and drops impossible ones."""
    if not asked.gpus or not asked.gpus.count:
        return [_processors(settings, asked.cpus or 1)]
    count = asked.gpus.count
    names = (asked.gpus.type,) if asked.gpus.type else settings.gpu_types
    if not names:
        raise InputError(
            "RunPod needs a GPU type. Set gpu_types under [runpod], or pass --gpus TYPE:COUNT."
        )
    if catalog is None:
        return [Kind(name, count) for name in dict.fromkeys(names)]
    types = {gpu.id: gpu for name in names for gpu in _named(name, catalog, settings.cloud)}
    obstacles = {gpu.id: _obstacle(gpu, count, settings) for gpu in types.values()}
    if all(obstacles.values()):
        reasons = "; ".join(f"{Kind(name, count)} {why}" for name, why in obstacles.items())
        raise InputError(f"No pod fits: {reasons}. Change --gpus or the [runpod] table.")
    return [Kind(name, count) for name, why in obstacles.items() if not why]


def over_ceiling(price: float, settings: PodSettings) -> str:
    """Return why the price is too high, or "" if it is not."""
    if settings.max_price is None or round(price, 4) <= settings.max_price:
        return ""
    return f"costs ${price:g} an hour, over the max_price of ${settings.max_price:g}"


def body(settings: PodSettings, key: str, kind: Kind, env: Mapping[str, str]) -> dict[str, object]:
    order: dict[str, object] = {
        "name": ownership.pod_name(key),
        "image": settings.image or (_GPU_IMAGE if kind.is_gpu else _CPU_IMAGE),
        "cloud": settings.cloud.upper(),
        "disk": settings.disk_gb or min(_DISK_GB, kind.most_disk_gb),
        "ports": ["22/tcp"],
        "args": START_COMMAND,
        "env": dict(env),
    }
    if kind.is_gpu:
        # On a host with an older driver the container would never start, and be billed.
        cuda = settings.min_cuda_version or (None if settings.image else _ITS_CUDA)
        floor = {"minCudaVersion": cuda} if cuda and not kind.id.startswith("AMD") else {}
        order["gpu"] = {"id": kind.id, "count": kind.count, **floor}
    else:
        order["cpu"] = {"id": kind.id, "vcpuCount": kind.count}
    if settings.registry:
        order["registry"] = settings.registry
    if settings.data_centers:
        order["dataCenterIds"] = list(settings.data_centers)
    if settings.volume:
        order["mounts"] = {"network": [{"volumeId": settings.volume, "path": _VOLUME_PATH}]}
    return order


def environment(settings: PodSettings, plan: Plan, marker: PodMarker) -> dict[str, str]:
    """Build the variables for start.sh. They hold no API key and no secret of the workload."""
    api_key = settings.api_key
    script = resources.files(__package__).joinpath("start.sh").read_bytes()
    # The job ends when its lease lapses. The pod stays a little longer, for finalize to collect.
    idle = math.ceil(plan.lease + min(max(plan.lease, 5), 300)) if plan.lease else 0
    return {
        MARKER_VARIABLE: marker.sealed(api_key),
        "SLURMGATE_POD_START": _one_line(script),
        "SLURMGATE_POD_HOST_KEY": _one_line(ownership.host_key(api_key, marker).private.encode()),
        "SLURMGATE_POD_CLIENT": ownership.client_key(api_key, marker).public,
        "SLURMGATE_POD_API": settings.api_url,
        "SLURMGATE_POD_RUN": plan.run_key,
        "SLURMGATE_POD_IDLE": str(idle),
        "SLURMGATE_POD_UNUSED": str(max(idle, 30) if idle else 900),
        "SLURMGATE_POD_END": str(marker.latest_end),
    }


def _processors(settings: PodSettings, cpus: int) -> Kind:
    """Size a CPU pod. RunPod rents CPUs in powers of two, and limits the disk by their count."""
    kind = Kind(_CPU_FLAVOR, max(2, 1 << (cpus - 1).bit_length()), is_gpu=False)
    if (settings.disk_gb or 0) > kind.most_disk_gb:
        raise InputError(
            f"A pod with {kind.count} CPUs and no GPU can have a disk of {kind.most_disk_gb}G at "
            "most. Raise --cpus, or lower [runpod] disk."
        )
    return kind


def _one_line(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _named(name: str, catalog: Sequence[GpuType], cloud: str) -> list[GpuType]:
    """Find the GPU type with this id or name, or else all with these words, cheapest first."""
    wanted = _words(name)
    exact = [gpu for gpu in catalog if wanted in (_words(gpu.id), _words(gpu.name))]
    alike = [gpu for gpu in catalog if set(wanted) <= {*_words(gpu.id), *_words(gpu.name)}]
    if not alike:
        known = ", ".join(sorted(gpu.id for gpu in catalog))
        raise InputError(printable(f"RunPod has no GPU type {name!r}. Choose from: {known}."))
    return exact or sorted(alike, key=lambda gpu: (gpu.price[cloud], gpu.id))


def _words(name: str) -> list[str]:
    return re.split(r"[\s_-]+", name.lower())


def _obstacle(gpu: GpuType, count: int, settings: PodSettings) -> str:
    if count > (most := gpu.most[settings.cloud]):
        return f"is more than the {most} that a pod can have in the {settings.cloud} cloud"
    return over_ceiling(gpu.price[settings.cloud] * count, settings)
