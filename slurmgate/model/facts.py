"""Describe a plan for the evidence, under the names that slurmgate.toml uses."""

import hashlib
import json
from typing import Any

from slurmgate.model import codec
from slurmgate.model.plan import Plan, Provenance

Facts = dict[str, Any]  # JSON values

WITHHELD = "***"
# Free text, into which a CI's shell may have put a secret's value.
FREE_TEXT = ("command", "script", "setup", "image", "caches", "sbatch_args", "junit", "artifacts")


def workload(plan: Plan) -> Facts:
    """Describe the workload. Variables' values are left out, because evidence is published."""
    work = plan.workload
    image = work.image and {
        "runtime": work.image.runtime,
        "name": work.image.name,
        "build_sha256": _digest(work.image.build),
        "reuse": work.image.reuse,
        "mounts": work.image.mounts,
    }
    return _as_json(
        command=work.argv or work.shell,
        script=work.script,
        setup=work.setup,
        env=sorted(work.env),
        secrets=work.secrets,
        image=image,
        caches=codec.plain(work.caches),
        workdir=work.workdir,
        git=work.git,
        confine=work.confine,
        mounts=work.mounts,
    )


def resources(plan: Plan) -> Facts:
    asked = codec.plain(plan.resources)
    gpus, template = plan.resources.gpus, asked.pop("template")
    return _as_json(**asked | {"gpus": gpus and str(gpus), "template_sha256": _digest(template)})


def settings(plan: Plan) -> Facts:
    """Describe the rest of the plan's digest, apart from which run and commit it is."""
    limits = plan.limits
    return _as_json(
        **codec.plain(plan.reports),
        exclude=plan.exclude,
        shards=plan.shards,
        max_parallel=plan.max_parallel,
        fail_fast=plan.fail_fast,
        retries=plan.retries,
        avoid_failed_nodes=plan.avoid_failed_nodes,
        keep_tree=plan.keep_tree,
        reuse=plan.reuse,
        scratch=plan.scratch,
        time_limit=plan.time_limit,
        queue_timeout=plan.queue_timeout,
        max_files=limits.files,
        max_file_size=limits.file_size,
        max_total_size=limits.total_size,
        max_log_size=limits.log_size,
        disk_wait=limits.disk_wait,
    )


def all_of(plan: Plan) -> Facts:
    return workload(plan) | resources(plan) | settings(plan)


def stated(plan: Plan, provenance: Provenance | None) -> dict[str, Facts]:
    """Return the facts for result.json, withholding those that hold a secret.

    With no provenance, any free text might hold one.
    """
    unsure = FREE_TEXT if plan.workload.secrets else ()
    withheld = provenance.withheld if provenance else unsure
    parts = {"workload": workload(plan), "resources": resources(plan), "settings": settings(plan)}
    return {
        part: {
            name: WITHHELD if value and name in withheld else value for name, value in facts.items()
        }
        for part, facts in parts.items()
    }


def _as_json(**facts: object) -> Facts:
    plain: Facts = json.loads(json.dumps(facts))
    return plain


def _digest(text: str | None) -> str | None:
    return text and hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
