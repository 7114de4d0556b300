"""Work out what a run asks of the scheduler, and where it may queue."""

import re
from collections.abc import Mapping
from types import SimpleNamespace

from slurmgate.config import pods
from slurmgate.config.directives import Directives
from slurmgate.config.project import Project
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Gpus, Placement, Resources
from slurmgate.model.settings import Layer, Settings, integer, items, text, word
from slurmgate.model.text import suggestion
from slurmgate.model.units import parse_duration, parse_size, parse_slurm_time

_name = word(r"\w[\w.@+:,/-]{0,199}", "a name of letters, digits and . _ - only")
_cluster_name = word(r"\w[\w.-]{0,63}", "the name of one cluster")
_prefix = word(r"\w[\w.:@+-]{0,63}", "at most 64 letters, digits and . _ : @ + -")

# The directives that become settings, and those that a setting replaces.
_LIFTED = ("time", "partition", "account", "qos", "cluster", "clusters")
_REPLACED = {
    "gpus": ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"),
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "nodes": ("nodes",),
    "constraint": ("constraint",),
}


def directive_layer(directives: Directives) -> Layer:
    given = Settings([Layer(SimpleNamespace(time=directives.value("time")), _sbatch_label)])
    values = SimpleNamespace(
        time_limit=given.get("time", parse_slurm_time, None),
        preferred_partition=directives.value("partition"),
        account=directives.value("account"),
        qos=directives.value("qos"),
    )
    return Layer(values, _sbatch_label)


def resolve(
    settings: Settings, directives: Directives, project: Project | None = None
) -> Resources:
    asked = {
        "gpus": settings.get("gpus", parse_gpus, None),
        "nodes": settings.get("nodes", integer(1, 100_000), None),
        "cpus": settings.get("cpus", integer(1, 100_000), None),
        "memory": settings.get("memory", _memory, None),
        "constraint": settings.get("constraint", word(r"[ -~]{1,1000}", "one line"), None),
    }
    replaced = {option for name, value in asked.items() if value for option in _REPLACED[name]}
    options = [(n, v) for n, v in directives.options if n not in replaced and n not in _LIFTED]
    if asked["gpus"]:
        options = [(n, _without_gpus(v) if n == "gres" else v) for n, v in options]
    on_slurm = Settings([layer for layer in settings.layers if isinstance(layer.values, Slurm)])
    return Resources(
        **asked,  # type: ignore[arg-type]
        sbatch_args=tuple(f"--{n}" if v is None else f"--{n}={v}" for n, v in options if v != ""),
        placements=_placements(settings),
        fallback_after=settings.get("fallback_after", parse_duration, 0.0),
        tpu=settings.get("tpu", pods.tpu, None),
        node_selector=dict(settings.get("node_selector", pods.node_selector, ())),
        tolerations=settings.get("tolerations", items(pods.toleration), ()),
        template=_template(settings, project),
        cluster=_cluster(on_slurm, directives),
        job_name_prefix=on_slurm.get("job_name_prefix", _prefix, None),
    )


def parse_gpus(value: object) -> Gpus:
    match = re.fullmatch(r"(?:(\w[\w .-]{0,99}):)?([0-9]{1,4})", str(value).strip(), re.ASCII)
    if not match:
        raise ValueError("write a count, or a type and a count such as h100:2")
    return Gpus(int(match[2]), match[1])


def _cluster(on_slurm: Settings, directives: Directives) -> str | None:
    """An sbatch option beats `cluster` under [slurm]. Another back end's `cluster` is its own."""
    named = [value for name, value in directives.options if name in ("cluster", "clusters")]
    option = Layer(SimpleNamespace(cluster=named[-1] if named else None), _sbatch_label)
    return Settings([option, *on_slurm.layers]).get("cluster", _cluster_name, None)


def _template(settings: Settings, project: Project | None) -> str | None:
    if (path := settings.get("template", text, None)) is None:
        return None
    if project is None:
        raise InputError("A template is read from the controller's repository. Run this there.")
    return pods.template(project.read_text(path, pods.MAX_TEMPLATE), path)


def _memory(value: object) -> int:
    if not (size := parse_size(value, bare_unit=1 << 20)):
        raise ValueError(
            'it must be above zero; for all of a node\'s, use sbatch_args = ["--mem=0"]'
        )
    return size


def _placements(settings: Settings) -> tuple[Placement, ...]:
    account, qos = settings.get("account", _name, None), settings.get("qos", _name, None)
    chosen = settings.get("partition", _name, "auto")
    preferred = Placement(settings.get("preferred_partition", _name, None))
    written = settings.get("fallbacks", items(_fallback), ())
    if chosen != "auto":
        # A partition that needs its own account or QOS needs it when it is named alone, too.
        queue = [preferred if chosen == preferred.partition else _as_written(chosen, written)]
    elif (named := settings.get("fallback_partition", items(_name), None)) is not None:
        queue = [preferred, *(_as_written(name, written) for name in named)]
    else:
        queue = [preferred, *written]
    complete = (Placement(p.partition, p.account or account, p.qos or qos) for p in queue)
    return tuple(dict.fromkeys(complete))


def _as_written(partition: str, written: tuple[Placement, ...]) -> Placement:
    return next((p for p in written if p.partition == partition), Placement(partition))


def _fallback(value: object) -> Placement:
    if not isinstance(value, Mapping):
        return Placement(_name(text(value)))
    known = ("partition", "account", "qos")
    for key in value.keys() - set(known):
        raise ValueError(f"a fallback has no key {key!r}. {suggestion(str(key), known)[:-1]}")
    if "partition" not in value:
        raise ValueError("each fallback needs a partition")
    return Placement(**{key: _name(name) for key, name in value.items()})


def _without_gpus(gres: str | None) -> str:
    wanted = (gres or "").split(",")
    return ",".join(item for item in wanted if not re.match(r"(gres[:/])?gpu(:|$)", item))


def _sbatch_label(name: str) -> str:
    return f"The sbatch option --{name.removeprefix('preferred_')}"
