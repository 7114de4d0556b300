"""`gpus`: report how many GPUs are idle, so that CI can choose what to start."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slurmgate.cli import options
from slurmgate.cli.tables import Table, aligned, print_table
from slurmgate.model.errors import InputError
from slurmgate.model.text import printable, size_text

if TYPE_CHECKING:
    from slurmgate.model.clusters import Cluster
    from slurmgate.model.gpus import GpuReport

_MAX_TIERS = 64
_TIER = re.compile(r"\s*([A-Za-z_][\w-]{0,63})\s*=\s*(\d{1,6})\s*", re.A)


@click.command()
@options.connection
@options.option("--pool", "LIST", "On a host, only these GPUs, by index or UUID, such as 0,1.")
@options.option(
    "--idle-memory",
    "SIZE",
    "On a host, a GPU that holds this much is busy. The default is 256M, or 512M on AMD.",
)
@options.option(
    "--tier", "NAME=COUNT", "NAME is ready at COUNT idle GPUs. Repeatable.", multiple=True
)
@options.as_json
def gpus(as_json: bool, tier: Sequence[str], **flags: Any) -> None:
    """Show which GPUs are idle now. It reserves none.

    On GitHub it sets the outputs idle_gpu_count and, for each tier, NAME_ready.

    \b
    Example:
      slurmgate gpus --backend host --tier small=2 --tier full=8
    """
    from slurmgate.cli import execute, printing
    from slurmgate.model import codec

    tiers = parse_tiers(tier)
    report = execute.call(_cluster(flags), lambda controller: controller.gpus())
    ready = {name: report.idle_gpu_count >= count for name, count in tiers.items()}
    table, lines = _table(report), _conclusions(report, tiers, ready)
    outputs = {f"{name}_ready": str(value).lower() for name, value in ready.items()}
    printing.write_step(
        {"idle_gpu_count": str(report.idle_gpu_count), **outputs}, _summary(table, lines)
    )
    if as_json:
        listed = {name: {"count": count, "ready": ready[name]} for name, count in tiers.items()}
        printing.print_json({**codec.plain(report), "tiers": listed})
    else:
        print_table(table)
        click.echo("\n".join(lines))


def parse_tiers(texts: Sequence[str]) -> dict[str, int]:
    if len(texts) > _MAX_TIERS:
        raise InputError(f"There are {len(texts)} tiers. Give at most {_MAX_TIERS}.")
    tiers: dict[str, int] = {}
    for text in texts:
        if not (match := _TIER.fullmatch(text)) or not int(match[2]):
            raise InputError(
                f"--tier is {printable(repr(text), 80)}. Write NAME=COUNT, such as small=2: a name "
                "of up to 64 letters, digits, _ and -, and a count from 1 to 999999."
            )
        if match[1].lower() in map(str.lower, tiers):  # GitHub ignores the case of an output
            raise InputError(f"The tier {match[1]} is given twice. Give each once.")
        tiers[match[1]] = int(match[2])
    return tiers


def _cluster(flags: dict[str, Any]) -> "Cluster":
    """Return the cluster to ask, with its settings from slurmgate.toml.

    A broken config is an error here, because without its pool other people's GPUs would count.
    """
    import attrs

    from slurmgate.backends.host.devices import parse_idle_memory, parse_pool
    from slurmgate.cli import values
    from slurmgate.config.project import FILE, Project
    from slurmgate.model.request import Request
    from slurmgate.model.settings import checked, flag

    cluster = values.cluster(flags)
    for name, parse in (("pool", parse_pool), ("idle_memory", parse_idle_memory)):
        if flags[name] is None:
            continue
        if not hasattr(cluster, name):
            raise InputError(
                f"The {cluster.backend} back end has no use for {flag(name)}. "
                "Leave it out, or add --backend host."
            )
        checked(name, flags[name], parse)
        cluster = attrs.evolve(cluster, **{name: flags[name]})
    folders = (Path().absolute(), *Path().absolute().parents)
    top = next((folder for folder in folders if (folder / ".git").exists()), None)
    if top and (top / FILE).exists():
        return Project.open(Request(), values.invocation()).complete(cluster)
    return cluster


def _table(report: "GpuReport") -> Table:
    if report.partitions:
        rows = [(p.partition, p.type or "", str(p.idle), str(p.total)) for p in report.partitions]
        return [("PARTITION", "TYPE", "IDLE", "TOTAL"), *rows]
    cells = [
        (
            str(gpu.index),
            gpu.name,
            gpu.state,
            "" if gpu.memory_used is None else size_text(gpu.memory_used),
            gpu.reason,
        )
        for gpu in report.gpus
    ]
    return [("GPU", "NAME", "STATE", "MEMORY", "WHY"), *cells] if cells else []


def _conclusions(
    report: "GpuReport", tiers: Mapping[str, int], ready: Mapping[str, bool]
) -> list[str]:
    lines = [f"Idle GPUs: {report.idle_gpu_count} of {report.gpu_count}."]
    for name, count in tiers.items():
        never = ", more than there are" if count > report.gpu_count else ""
        lines.append(f"{name} is {'ready' if ready[name] else 'not ready'} (needs {count}{never}).")
    return lines


def _summary(table: Table, lines: Sequence[str]) -> str:
    """Build the step summary. Text from the cluster goes in a code block, so it stays text."""
    block = ["    " + line for line in aligned(table)]
    tiers = ["- " + line.replace("_", r"\_") for line in lines[1:]]
    return "\n".join([f"### {lines[0].removesuffix('.')}", "", *block, "", *tiers])
