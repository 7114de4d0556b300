"""Parses the output of `amd-smi --json`. A ValueError means that all of it is unreadable."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping

from slurmgate.backends.host.readings import MIB, Reading

Entries = Mapping[int, object]

# amd-smi writes MB for MiB.
_BYTES = {"B": 1, "KB": 1 << 10, "MB": MIB, "MiB": MIB, "GB": 1 << 30, "GiB": 1 << 30, "": MIB}
_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d{1,20})?) ?(\S{0,3})", re.A)
_DOCUMENT = re.compile(r'^[ \t]*(?:\[\s{0,99}[{\]]|\{\s{0,99}")', re.M)
_NO_PROCESS = "No running processes detected"
# Below these, a process has only opened the GPU. Starting the runtime opens them all.
_LEAST_USED = {"vram_mem": MIB, "gtt_mem": 64 * MIB}  # an APU's memory counts as GTT


def parse_entries(output: str) -> Entries:
    """Return each GPU's entry by index, ignoring warnings before and after the JSON."""
    output = output.removeprefix("\ufeff")
    if not (start := _DOCUMENT.search(output)):
        raise ValueError("it is not JSON")
    try:
        document, _ = json.JSONDecoder().raw_decode(output[start.start() :].lstrip())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if isinstance(document, dict):
        document = document.get("gpu_data", [document])
    entries = document if isinstance(document, list) else []
    found = {index: entry for entry in entries if type(index := _at(entry, "gpu")) is int}
    if not found:
        raise ValueError("it lists no GPU")
    return found


def readings(
    listed: Entries, static: Entries, metrics: Entries, processes: Entries
) -> list[Reading]:
    """Combine the output of the subcommands list, static, metric and process."""
    found = []
    lists = {index: _at(entry, "process_list") for index, entry in processes.items()}
    listings = Counter(pid for each in lists.values() for pid in set(map(_pid, _rows(each))))
    spread = {pid for pid, gpus in listings.items() if pid is not None and gpus > 1}
    for index, entry in listed.items():
        name = _at(static.get(index), "asic", "market_name")
        activity = _at(metrics.get(index), "usage", "gfx_activity")
        memory = _quantity(_at(metrics.get(index), "mem_usage", "used_vram"), _BYTES)
        found.append(
            Reading(
                index=index,
                uuid=_identifier(_at(entry, "uuid")),
                device=_device(entry, listed),
                name=name if isinstance(name, str) else "",
                utilization=_quantity(activity, {"%": 1, "": 1}),
                memory_used=None if memory is None else round(memory),
                processes=_process_count(lists.get(index), spread),
            )
        )
    return found


def has_hip_uuids(listed: Entries) -> bool:
    return any(_identifier(_at(entry, "hip_uuid")) for entry in listed.values())


def with_confirmed_uuids(listed: Entries, rocminfo: str) -> Entries:
    """Keep the HIP UUIDs only if the runtime lists each, as the name of one GPU.

    Until March 2026, amd-smi could print ones that the runtime does not know.
    """
    known = Counter(re.findall(r"^\s*Uuid:\s+(GPU-\w+)", rocminfo, re.M | re.A))
    told = Counter(_identifier(_at(entry, "hip_uuid")) for entry in listed.values())
    if all(count == known[uuid] == 1 for uuid, count in told.items()):
        return listed
    return {n: e | {"hip_uuid": None} if isinstance(e, dict) else e for n, e in listed.items()}


def _device(entry: object, listed: Entries) -> str:
    """Return the ROCm runtime's name for the GPU: its HIP UUID (from ROCm 6.4), or a number.

    That number is not amd-smi's index: it follows the driver's nodes, not the PCI addresses.
    """
    if uuid := _identifier(_at(entry, "hip_uuid")):
        return uuid
    own, nodes = _at(entry, "node_id"), [_at(each, "node_id") for each in listed.values()]
    numbers = sorted({node for node in nodes if type(node) is int})
    if len(numbers) == len(listed) and type(own) is int:
        return str(numbers.index(own))
    return "0" if len(listed) == 1 else ""


def _at(value: object, *keys: str) -> object:
    """Look up nested keys, or return None. Any level may be the string "N/A"."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _identifier(value: object) -> str:
    return value if isinstance(value, str) and re.fullmatch(r"[\w-]{8,68}", value, re.A) else ""


def _quantity(value: object, units: Mapping[str, int]) -> float | None:
    """Parse {"value": 284, "unit": "MB"}, "284 MB" or 284."""
    parts = (value.get("value"), value.get("unit", "")) if isinstance(value, dict) else (value,)
    if not all(isinstance(part, str | int | float) for part in parts):
        return None
    match = _QUANTITY.fullmatch(" ".join(map(str, parts)).strip())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def _process_count(listed: object, spread: Collection[int]) -> int | None:
    """Count a GPU's processes. One that is `spread` over several counts where it holds memory."""
    if not isinstance(listed, list):
        return 0 if listed == _NO_PROCESS else None
    rows = [row for row in _rows(listed) if _pid(row) not in spread or _may_hold_memory(row)]
    if running := sum(isinstance(row, dict) for row in rows):
        return running
    return 0 if all(row == _NO_PROCESS for row in rows) else None


def _rows(listed: object) -> list[object]:
    return [_at(row, "process_info") or row for row in listed] if isinstance(listed, list) else []


def _pid(row: object) -> int | None:
    return pid if type(pid := _at(row, "pid")) is int else None


def _may_hold_memory(row: object) -> bool:
    units = {**_BYTES, "": 1}
    held = {kind: _quantity(_at(row, "memory_usage", kind), units) for kind in _LEAST_USED}
    return held["vram_mem"] is None or any((held[k] or 0) >= n for k, n in _LEAST_USED.items())
