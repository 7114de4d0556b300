"""Decide whether a workload is confined, and refuse what cannot run that way."""

from attrs import evolve

from slurmgate.config.workload import mount
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Plan
from slurmgate.model.settings import Settings, boolean, items

_CAN_CONFINE = ("slurm", "host")


def decide(plan: Plan, settings: Settings) -> Plan:
    """Add `confine` and `mounts` to the plan. An approved commit is confined by default."""
    confine = settings.get("confine", boolean, plan.source.admission == "approved")
    mounts = settings.get("mounts", items(mount), ())
    if mounts and plan.workload.image:
        raise InputError("A suite with an image has its `mounts` in the image's table. Move them.")
    return evolve(plan, workload=evolve(plan.workload, confine=confine, mounts=mounts))


def require_possible(plan: Plan) -> None:
    """Refuse what no node could confine. A node checks the rest before it runs anything."""
    if plan.workload.confine and (problem := obstacle(plan)):
        raise InputError(problem)


def obstacle(plan: Plan) -> str | None:
    """Say why no node could confine this workload, and what to do, if that is so."""
    if plan.backend not in _CAN_CONFINE:
        problem = f"The {plan.backend} back end cannot honour confine"
        fix = "If you trust the pod to keep the workload in, set"
    elif plan.workload.image:
        problem = "A workload with an image cannot be confined"
        fix = "Use modules or a cache in its place or, if you trust the commit, set"
    elif (plan.resources.nodes or 1) > 1:
        problem = "A workload on several nodes cannot be confined, since srun cannot run inside"
        fix = "Ask for one node or, if you trust the commit, set"
    else:
        return None
    why = " An approved commit is confined by default." * (plan.source.admission == "approved")
    return f"{problem}.{why} {fix} confine = false in the suite."
