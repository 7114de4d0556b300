"""The GPUs that Slurm has not allocated, by partition."""

import re
from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from slurmgate.backends.slurm.programs import Programs
from slurmgate.backends.slurm.squeue import SEPARATOR
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.gpus import GpuReport, PartitionGpus
from slurmgate.model.text import printable

# The first field is there to take a banner that has no line end.
_FIELDS = ("Nodes", "PartitionName", "Available", "NodeList", "StateComplete", "Gres", "GresUsed")
_GPU = re.compile(r"gpu(?::([^:]{1,100}))?(?::no_consume)?:(\d{1,6})", re.A)
# An allocated node has no CPU left, so its spare GPUs cannot be had.
_OPEN = {"idle", "mixed"}
_HARMLESS = {
    *("cloud", "completing", "dynamic", "dynamic_norm", "planned"),
    *("powered_down", "powering_up"),
}


@frozen
class NodeRow:
    """One node in one partition. The counts are by GPU type, and "" is no type."""

    partition: str
    node: str
    total: Counter[str]
    idle: Counter[str]


async def free_gpus(programs: Programs) -> GpuReport:
    fields = ",".join(f"{field}:{SEPARATOR}" for field in _FIELDS)
    answer = await programs.run("sinfo", "--noheader", "--Node", f"--Format={fields}")
    if not answer.complete:
        raise InfrastructureError("sinfo printed more than 1 MiB. Ask it about one partition.")
    if answer.status != 0 or not (rows := parse_rows(answer.stdout)):
        problem = "failed" if answer.status != 0 else "listed no node"
        raise InfrastructureError(
            f"sinfo {problem}: {printable(answer.words, 300)}. "
            "Check that slurmctld is up, and SLURM_CONF."
        )
    return report(rows)


def parse_rows(output: str) -> list[NodeRow]:
    rows = []
    for line in output.splitlines():
        cells = [cell.strip() for cell in line.split(SEPARATOR)]
        if len(cells) <= len(_FIELDS):
            continue
        partition, available, node, state, gres, used = cells[-len(_FIELDS) : -1]
        total = parse_gres(gres)
        usable = available == "up" and _takes_jobs(state)
        idle = _unused(total, parse_gres(used)) if usable else Counter()
        rows.append(NodeRow(partition, node, total, idle))
    return rows


def parse_gres(text: str) -> Counter[str]:
    """From forms such as gpu:2, gpu:h100:2(IDX:0,3) and gpu:(null):0(IDX:N/A),nic:1."""
    counts: Counter[str] = Counter()
    for item in re.sub(r"\([^()]*\)", "", text).replace("::", ":").split(","):
        if match := _GPU.fullmatch(item.strip()):
            counts[match[1] or ""] += int(match[2])
    return +counts


def report(rows: Sequence[NodeRow]) -> GpuReport:
    total: Counter[tuple[str, str]] = Counter()
    idle: Counter[tuple[str, str]] = Counter()
    node_total: dict[str, int] = {}
    node_idle: Counter[str] = Counter()
    for row in {(row.partition, row.node): row for row in rows}.values():
        total.update({(row.partition, kind): count for kind, count in row.total.items()})
        idle.update({(row.partition, kind): count for kind, count in row.idle.items()})
        node_total[row.node] = row.total.total()
        node_idle[row.node] = max(node_idle[row.node], row.idle.total())
    return GpuReport(
        idle_gpu_count=node_idle.total(),
        gpu_count=sum(node_total.values()),
        partitions=tuple(
            PartitionGpus(partition=name, type=kind or None, idle=idle[name, kind], total=count)
            for (name, kind), count in sorted(total.items())
        ),
    )


def _takes_jobs(state: str) -> bool:
    """A state or flag that is not known here counts against the node."""
    base, *flags = state.lower().rstrip("~#+-").split("+")
    return base in _OPEN and _HARMLESS.issuperset(flags)


def _unused(total: Counter[str], used: Counter[str]) -> Counter[str]:
    idle = total - used
    untyped = sum(count for kind, count in used.items() if kind not in total)
    for kind in idle:
        taken = min(untyped, idle[kind])
        idle[kind] -= taken
        untyped -= taken
    return +idle
