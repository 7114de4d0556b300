"""Find how a plan differs from its suite as written, and which of its facts hold a secret."""

from collections.abc import Iterable, Iterator

from slurmgate.agent.job.masking import spellings
from slurmgate.config.resources import REPLACED
from slurmgate.model import facts
from slurmgate.model.plan import Plan
from slurmgate.model.request import Request
from slurmgate.model.result import Override

_FLAGS = {
    "secrets": "secret",
    "artifacts": "artifact",
    "image": "reuse_image_sha",
    "sbatch_args": "sbatch_arg",
}


def overrides(plan: Plan, own: Plan) -> tuple[Override, ...]:
    """List what differs between `plan` and `own`, the plan that the suite gives with no flags."""
    # --memory and --cpus take the place of some options, and are named as overrides themselves.
    sizes = [name for name in ("memory", "cpus") if getattr(plan.resources, name)]
    replaced = tuple(f"--{option}=" for name in sizes for option in REPLACED[name])
    ran, written = _compared(plan, replaced), _compared(own, replaced)
    return tuple(
        Override(name, replaced=written[name] not in (None, [], {}))
        for name in ran
        if ran[name] != written[name]
    )


def completions(plan: Plan, request: Request) -> tuple[Override, ...]:
    """List the overrides of a suite that cannot run without flags, such as one with no command."""
    given = (n for n in facts.all_of(plan) if getattr(request, _FLAGS.get(n, n), None) is not None)
    return tuple(Override(name, replaced=False) for name in dict.fromkeys(("command", *given)))


def holding_secrets(plan: Plan, values: Iterable[str]) -> tuple[str, ...]:
    """Name the facts that contain a secret.

    The names go into the plan, because a later controller must withhold these facts too and does
    not know the secrets.
    """
    secrets = [each.decode(errors="surrogateescape") for each in spellings(values)]
    stated = facts.all_of(plan)
    return tuple(
        name
        for name in facts.FREE_TEXT
        if any(secret in text for text in _texts(stated[name]) for secret in secrets)
    )


def _compared(plan: Plan, left_out: tuple[str, ...]) -> facts.Facts:
    options = [word for word in plan.resources.sbatch_args if not word.startswith(left_out)]
    return facts.all_of(plan) | {"env": plan.workload.env, "sbatch_args": options}


def _texts(fact: object) -> Iterator[str]:
    if isinstance(fact, str):
        yield fact
    elif isinstance(fact, list | dict):
        for part in fact.values() if isinstance(fact, dict) else fact:
            yield from _texts(part)
