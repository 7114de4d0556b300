"""Chooses a host's GPUs for a request, and builds the variables that expose only those. Pure."""

import re
from collections import Counter
from collections.abc import Sequence

from slurmgate.backends.base import CannotStartError
from slurmgate.model.errors import InputError
from slurmgate.model.gpus import Gpu
from slurmgate.model.plan import Gpus
from slurmgate.model.units import parse_size

_LARGEST = 256
_ENTRY = re.compile(r"(\d{1,4})|GPU-[\w-]{1,64}|[0-9a-f]{8}-[0-9a-f-]{27}", re.A | re.I)
_FORM = "list GPUs by index or UUID, such as 0,1"
# By default CUDA numbers the fastest GPU first, and nvidia-smi goes by the bus.
ORDER_VARIABLE, BUS_ORDER = "CUDA_DEVICE_ORDER", "PCI_BUS_ID"


def parse_pool(value: object) -> tuple[str, ...]:
    """Parse GPU indices or UUIDs from "0,1" or a list. A ValueError says how to fix them."""
    entries = value.split(",", _LARGEST) if isinstance(value, str) else value
    if not isinstance(entries, list | tuple | range) or not entries:
        raise ValueError(_FORM)
    if len(entries) > _LARGEST:
        raise ValueError(f"list at most {_LARGEST} GPUs")
    pool: dict[str, str] = {}
    for entry in entries:
        match = _ENTRY.fullmatch(str(entry).strip()) if isinstance(entry, str | int) else None
        if not match:
            raise ValueError(_FORM)
        name = str(int(match[1])) if match[1] else match[0]
        if name.lower() in pool:
            raise ValueError(f"{name} is there twice. List each GPU once")
        pool[name.lower()] = name
    return tuple(pool.values())


def parse_idle_memory(value: object) -> int:
    """Parse a size into bytes. A bare number is MiB, as the vendors' tools show it."""
    return parse_size(value, 1 << 20)


def select(gpus: Sequence[Gpu], pool: Sequence[str] | None) -> tuple[Gpu, ...]:
    """Return the GPUs in the pool. Raise InputError if it names one that the host lacks."""
    if pool is None:
        return tuple(gpus)
    chosen: set[int] = set()
    for name in pool:
        found = {g.index for g in gpus if name.lower() in (str(g.index), g.uuid.lower())}
        if found & chosen:
            raise InputError(f"The pool names GPU {min(found)} twice. List each GPU once.")
        # A GPU that has failed reports no UUID, which must not look like a typo in the pool.
        if not found and (name.isdigit() or all(gpu.uuid for gpu in gpus)):
            known = ", ".join(str(gpu.index) for gpu in gpus)
            raise InputError(f"The pool names GPU {name}, but the host has {known}. Correct it.")
        chosen |= found
    if len(chosen) < len(pool):
        chosen |= {gpu.index for gpu in gpus if not gpu.uuid}
    return tuple(gpu for gpu in gpus if gpu.index in chosen)


def suitable(gpus: Sequence[Gpu], wanted: Gpus) -> list[Gpu]:
    """Return one vendor's GPUs of the wanted type, busy or not. Raise if there are too few."""
    typed = [gpu for gpu in gpus if wanted.type is None or is_of_type(gpu.name, wanted.type)]
    vendors = Counter(gpu.vendor for gpu in typed)
    found = [gpu for gpu in typed if gpu.vendor == max(vendors, key=vendors.__getitem__)]
    if len(found) < wanted.count:
        names = Counter(gpu.name or "unnamed" for gpu in gpus)
        there = ", ".join(f"{count} x {name}" for name, count in names.items()) or "no GPU"
        raise CannotStartError.because(
            f"--gpus {wanted} can never be met: the host's pool has {there}. "
            "Ask for what it has, or widen [host] pool."
        )
    if not all(gpu.device for gpu in found if gpu.uuid):
        if found[0].vendor == "nvidia":
            raise CannotStartError.because(
                "A GPU of this host has failed, so an index could name a GPU that the run did not "
                'lock. Have it repaired, or take device_names = "index" out of [host].'
            )
        raise CannotStartError.because(
            "This amd-smi does not say how the runtime numbers the GPUs, so a run could use "
            "a GPU that it did not lock. Install ROCm 6.4 or later."
        )
    return found


def is_of_type(name: str, wanted: str) -> bool:
    """Match by whole words, so that a10 does not match an A100, nor l4 an L40S."""
    return _words(wanted) <= _words(name)


def variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    amd = [gpu for gpu in gpus if gpu.vendor == "amd"]
    if gpus and not amd:  # Ray, for one, objects to AMD's variable even when it is empty
        order = {ORDER_VARIABLE: BUS_ORDER} if gpus[0].device.isdigit() else {}
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.device for gpu in gpus), **order}
    # HIP reads CUDA's variable too, and numbers from 0 what the ROCm runtime lets through.
    renumbered = ",".join(map(str, range(len(amd))))
    return {
        "CUDA_VISIBLE_DEVICES": renumbered,
        "ROCR_VISIBLE_DEVICES": ",".join(gpu.device for gpu in amd),
        "HIP_VISIBLE_DEVICES": renumbered,
    }


def shortage(gpus: Sequence[Gpu], count: int) -> str:
    idle = sum(gpu.state == "idle" for gpu in gpus)
    # Leave out figures that keep changing, or every poll would add a line to the log.
    others = [f"GPU {gpu.index} is {gpu.state}" for gpu in gpus if gpu.state != "idle"]
    return f"{idle} of {len(gpus)} GPUs idle, {count} needed" + (
        f" ({', '.join(others[:16])})" if others else ""
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
