"""Refuses the options that a back end does not support. Ignoring one would run something else."""

from collections.abc import Collection

from slurmgate.model.errors import InputError
from slurmgate.model.plan import Plan

POD_OPTIONS = ("tpu", "node_selector", "tolerations")

_WITHOUT_A_FLAG = ("sbatch_args", "image", "caches", "reuse", "scratch", *POD_OPTIONS)


def require_only(plan: Plan, honoured: Collection[str]) -> None:
    refuse(plan, _asked(plan).keys() - set(honoured))


def refuse(plan: Plan, names: Collection[str]) -> None:
    if refused := [name for name, value in _asked(plan).items() if value and name in names]:
        flags = (n if n in _WITHOUT_A_FLAG else f"--{n.replace('_', '-')}" for n in refused)
        raise InputError(
            f"The {plan.backend} back end cannot honour {', '.join(flags)}. Take that out of the "
            "flags, the suite and its script's #SBATCH lines, or choose another back end."
        )


def _asked(plan: Plan) -> dict[str, object]:
    resources, places = plan.resources, plan.resources.placements
    return {
        "gpus": resources.gpus and resources.gpus.count,
        "nodes": (resources.nodes or 1) > 1,
        "cpus": resources.cpus,
        "memory": resources.memory,
        "constraint": resources.constraint,
        "partition": any(place.partition for place in places),
        "account": any(place.account for place in places),
        "qos": any(place.qos for place in places),
        "fallback_after": resources.fallback_after,
        "sbatch_args": resources.sbatch_args or resources.cluster,
        "shards": plan.shards > 1,
        "avoid_failed_nodes": plan.avoid_failed_nodes,
        "keep_tree": plan.keep_tree,
        "scratch": plan.scratch,
        "caches": plan.workload.caches,
        "reuse": plan.reuse and not plan.no_reuse,
        "image": plan.workload.image,
        **{name: getattr(resources, name) for name in POD_OPTIONS},
    }
