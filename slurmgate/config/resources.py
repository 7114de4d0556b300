"""Work out what a run asks of the scheduler, and where it may queue."""

import re
from collections.abc import Mapping
from types import SimpleNamespace

from slurmgate.config import pods
from slurmgate.config.directives import Directives, Option
from slurmgate.config.project import Project
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Gpus, Placement, Resources
from slurmgate.model.settings import Layer, Settings, integer, items, text, word
from slurmgate.model.text import printable, suggestion
from slurmgate.model.units import duration_text, parse_duration, parse_size, parse_slurm_time

_name = word(r"\w[\w.@+:,/-]{0,199}", "a name of letters, digits and . _ - only")
_cluster_name = word(r"\w[\w.-]{0,63}", "the name of one cluster")
_prefix = word(r"\w[\w.:@+-]{0,63}", "at most 64 letters, digits and . _ : @ + -")

# The directives that become settings, and those that a setting replaces.
_LIFTED = ("time", "partition", "account", "qos", "cluster", "clusters")
_SPENT = ("export", "ignore-pbs")  # slurmgate acts on these itself
REPLACED = {
    "gpus": ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"),
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "nodes": ("nodes",),
    "constraint": ("constraint",),
}
_BEGIN_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}


def directive_layer(directives: Directives) -> Layer:
    given = Settings([Layer(SimpleNamespace(time=directives.value("time")), _sbatch_label)])
    values = SimpleNamespace(
        time_limit=given.get("time", parse_slurm_time, None),
        preferred_partition=directives.value("partition"),
        account=directives.value("account"),
        qos=directives.value("qos"),
        env=directives.export.assigned or None,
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
    replaced = {option for name, value in asked.items() if value for option in REPLACED[name]}
    left_out = {*replaced, *_LIFTED, *_SPENT}
    options = [(name, value) for name, value in directives.options if name not in left_out]
    if inherited := directives.export.inherited:
        options.append(("export", inherited))
    if asked["gpus"]:
        options = [(n, _without_gpus(v) if n == "gres" else v) for n, v in options]
    on_slurm = Settings([layer for layer in settings.layers if isinstance(layer.values, Slurm)])
    return Resources(
        **asked,  # type: ignore[arg-type]
        sbatch_args=_as_words(options),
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


def _as_words(options: list[Option]) -> tuple[str, ...]:
    """An empty value takes back the option's earlier values."""
    emptied = {name: at for at, (name, value) in enumerate(options) if value == ""}
    return tuple(
        f"--{name}" if value is None else f"--{name}={value}"
        for at, (name, value) in enumerate(options)
        if at > emptied.get(name, -1)
    )


def check_begin(asked: Resources, queue_timeout: float) -> None:
    """Refuse a --begin that the run may not wait for. Slurm's own refusal names only a deadline."""
    begins = [w.removeprefix("--begin=") for w in asked.sbatch_args if w.startswith("--begin=")]
    if not begins:
        return
    units = "|".join(_BEGIN_UNITS)
    if match := re.fullmatch(rf"now(?:\+([0-9]{{1,9}}) *(?:({units})s?)?)?", begins[-1].lower()):
        wait = int(match[1] or 0) * _BEGIN_UNITS[match[2] or "second"]
        needed = f"above {duration_text(wait)}"
    else:  # a time by the cluster's clock, which is not known here
        wait, needed = _BEGIN_UNITS["day"], "above 24h, or to enough for a later date"
    if wait >= queue_timeout:
        raise InputError(
            printable(
                f"The sbatch option --begin={begins[-1][:40]} is refused: the run would give up "
                f"after {duration_text(queue_timeout)} in the queue. Take it out, or set "
                f"queue_timeout {needed}."
            )
        )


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
    option = "export" if name == "env" else name.removeprefix("preferred_")
    return f"The sbatch option --{option}"
