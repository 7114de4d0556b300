"""Reads what nvidia-smi prints."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from attrs import evolve

from slurmgate.backends.host.readings import MIB, Reading

FORMAT = "--format=csv,noheader,nounits"
# The name is last because it may hold a comma.
GPUS = "--query-gpu=index,uuid,utilization.gpu,memory.used,name"
PROCESSES = "--query-compute-apps=gpu_uuid,pid"

_UUID = r"GPU-[\w-]{1,64}"
_NUMBER = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(?: ?(?:%|MiB))?", re.A)
_LISTED = re.compile(rf"^GPU \d{{1,4}}: .{{0,200}}\(UUID: ({_UUID})\)", re.A | re.M)
_LOST = "Unable to determine the device handle"


def parse_gpus(output: str) -> list[Reading]:
    """Parse the GPU table. A cell such as [N/A] makes only that one figure unknown."""
    readings = []
    for line in _lines(output):
        cells = [cell.strip() for cell in line.split(",", 4)]
        if len(cells) < 5 or not re.fullmatch(r"[0-9]{1,4}", cells[0]):
            continue
        uuid = cells[1] if re.fullmatch(_UUID, cells[1], re.A) else ""
        utilization, memory = _number(cells[2]), _number(cells[3])
        unread = (cell for cell in cells[1:4] if cell != uuid and _number(cell) is None)
        readings.append(
            Reading(
                index=int(cells[0]),
                uuid=uuid,
                device=uuid,
                name=cells[4],
                utilization=utilization,
                memory_used=None if memory is None else round(memory * MIB),
                remark=" ".join(dict.fromkeys(unread)),
            )
        )
    return readings


def with_processes(readings: Sequence[Reading], output: str) -> list[Reading]:
    """Add process counts. An idle GPU has no row; a process with no GPU may be on any."""
    rows = [line.partition(",") for line in _lines(output) if _LOST not in line]
    counts = Counter(uuid.strip() for uuid, comma, _ in rows if comma or uuid.startswith("["))
    stray = next((cell for cell in counts if re.match(r"\[|MIG-|N/A", cell)), "")
    return [
        evolve(reading, remark=reading.remark or f"a process is on {stray}")
        if stray and reading.uuid not in counts
        else evolve(reading, processes=counts[reading.uuid])
        for reading in readings
    ]


def parse_list(output: str) -> list[str]:
    """Parse the UUIDs from `nvidia-smi -L`, which works even if a GPU has fallen off the bus."""
    return _LISTED.findall(output)


def parse_lost(output: str) -> list[str]:
    return list(dict.fromkeys(line for line in _lines(output) if _LOST in line))


def with_lost(readings: Sequence[Reading], lost: Sequence[str]) -> list[Reading]:
    """Add a reading for each lost GPU, at the indices that the others leave free."""
    taken = {reading.index for reading in readings}
    gaps = (index for index in count() if index not in taken)
    return [*readings, *(Reading(index=next(gaps), remark=words) for words in lost)]


def _lines(output: str) -> list[str]:
    return [line.strip() for line in output.removeprefix("\ufeff").splitlines()]


def _number(cell: str) -> float | None:
    match = _NUMBER.fullmatch(cell)
    return float(match[1]) if match else None
