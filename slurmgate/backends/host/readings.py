"""Decides from several readings of a GPU whether it is idle, busy or unknown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from attrs import frozen

from slurmgate.model.gpus import Gpu, State, Vendor
from slurmgate.model.text import printable, size_text

MIB = 1 << 20
# A driver keeps some memory for itself: 284 MiB on an idle MI300X.
IDLE_MEMORY: dict[Vendor, int] = {"nvidia": 256 * MIB, "amd": 512 * MIB}

_Number = TypeVar("_Number", int, float)


@frozen(kw_only=True)
class Reading:
    index: int
    uuid: str = ""
    device: str = ""
    name: str = ""
    utilization: float | None = None
    memory_used: int | None = None
    processes: int | None = None
    remark: str = ""  # the tool's words for what it could not read


def judge(
    vendor: Vendor, samples: Sequence[Sequence[Reading]], idle_memory: int | None
) -> tuple[Gpu, ...]:
    """Decide each GPU's state. It is idle only if every sample is complete and shows no use."""
    threshold = IDLE_MEMORY[vendor] if idle_memory is None else idle_memory
    histories: dict[int, list[Reading]] = {}
    for sample in samples:
        for reading in sample:
            histories.setdefault(reading.index, []).append(reading)
    uuids = Counter(history[0].uuid for history in histories.values())
    gpus = []
    for index, history in sorted(histories.items()):
        first = history[0]
        utilization = _highest(reading.utilization for reading in history)
        memory = _highest(reading.memory_used for reading in history)
        processes = _highest(reading.processes for reading in history)
        use = _use(processes, utilization, memory, threshold)
        doubt = _doubt(history, len(samples), unique=uuids[first.uuid] == 1)
        state: State = "busy" if use else "unknown" if doubt else "idle"
        gpus.append(
            Gpu(
                index=index,
                uuid=first.uuid,
                vendor=vendor,
                name=printable(first.name, 100),
                state=state,
                reason=printable(use or doubt, 300),
                device=first.device,
                utilization=utilization,
                memory_used=memory,
                processes=processes,
            )
        )
    return tuple(gpus)


def _highest(values: Iterable[_Number | None]) -> _Number | None:
    return max((value for value in values if value is not None), default=None)


def _use(processes: int | None, utilization: float | None, memory: int | None, limit: int) -> str:
    signs = []
    if processes:
        signs.append(f"{processes} process{'es' if processes > 1 else ''}")
    if utilization:
        signs.append(f"{utilization:g}% utilization{' with no process' if processes == 0 else ''}")
    if memory and memory >= limit:
        signs.append(f"{size_text(memory)} in use")
    return ", ".join(signs)


def _doubt(history: Sequence[Reading], samples: int, unique: bool) -> str:
    for reading in history:
        figures = {
            "UUID": reading.uuid or None,
            "utilization": reading.utilization,
            "memory": reading.memory_used,
            "processes": reading.processes,
        }
        if missing := [name for name, value in figures.items() if value is None]:
            unread = f"could not read its {', '.join(missing)}"
            return f"{unread}: {reading.remark}" if reading.remark else unread
    if len(history) != samples or len({reading.uuid for reading in history}) > 1:
        return "it came or went between samples"
    return "" if unique else "another GPU has the same UUID"
