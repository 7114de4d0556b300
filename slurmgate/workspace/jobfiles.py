"""The files that tell the supervisor what to run. Pure, so that a dry run can show them."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from slurmgate.agent import jobspec, layout
from slurmgate.agent.jobspec import CacheSpec, ImageSpec, JobSpec
from slurmgate.model import codec
from slurmgate.model.plan import Cache, Plan, Workload
from slurmgate.model.scope import REVIEWED

_BASH = ("bash", "-eo", "pipefail", "-c")
_GPU_OPTION = re.compile(r"(--gpus[^=]*=|--(gres|tres-per-\w+)=(.*,)?(gres[/:])?gpu\b)(?!(.*:)?0$)")
# For when the supervisor has not brought in a login shell's modules (agent/job/modules.py).
_FIND_MODULE = """\
if ! type module >/dev/null 2>&1; then
    set +e
    for f in /etc/profile.d/*modules*.sh /etc/profile.d/*lmod*.sh; do [ -r "$f" ] && . "$f"; done
    set -e
fi
"""
# A script is a new shell, which inherits the setup's functions only if they are exported.
_EXPORT_FUNCTIONS = 'for _f in $(compgen -A function); do export -f -- "$_f" || :; done\n'


@frozen(kw_only=True)
class Launch:
    """What a back end adds to a job."""

    files: Mapping[str, str] = field(factory=dict)
    work_variables: Sequence[str] = ()  # names of variables to set to the workload's folder
    overtime: Sequence[str] = ()  # see Overtime
    export: Sequence[str] = ()  # see JobSpec
    warning: str | None = None  # the signal that announces the time limit
    warning_relay: Sequence[str] = ()  # see LimitWarning
    sidecar: str | None = None  # the folder shared with another container that runs the workload


def job_spec(plan: Plan, launch: Launch, folder: str, nonce: str, attempt: int) -> JobSpec:
    setup, argv = _commands(plan, folder)
    return JobSpec(
        nonce=nonce,
        attempt=attempt,
        shards=plan.shards,
        setup=setup,
        argv=argv,
        variables={
            **plan.workload.env,
            "SLURMGATE_JOB_KEY": plan.run_key,
            **({"SLURMGATE_JOB_SOURCE_SHA": plan.source.sha} if plan.tells_commit else {}),
            "SLURMGATE_JOB_SHARDS": str(plan.shards),
        },
        export=list(launch.export),
        work_variables=["PWD", *launch.work_variables],
        secrets=bool(plan.workload.secrets),
        image=_image_spec(plan, folder),
        sidecar=launch.sidecar,
        lease=plan.lease,
        time_limit=plan.time_limit,
        overtime=list(launch.overtime),
        warning=launch.warning,
        warning_relay=list(launch.warning_relay),
        fail_fast=plan.fail_fast and plan.shards > 1,
        log_segment=plan.log_segment,
        junit=plan.reports.junit,
        artifacts=plan.reports.artifacts,
        max_files=plan.limits.files,
        keep_tree=plan.keep_tree,
        caches=[_cache_spec(plan, launch, cache) for cache in plan.workload.caches],
        workdir=plan.workload.workdir or "",
        inputs={each.need: (each.files, each.size) for each in plan.inputs},
        scope=_own_scope(plan),
        confine=plan.workload.confine,
        mounts=plan.workload.mounts,
        scratch=plan.scratch or "",
        max_file_size=plan.limits.file_size,
    )


def job_files(
    plan: Plan, launch: Launch, spec: JobSpec, secrets: Mapping[str, str]
) -> dict[str, str]:
    workload = plan.workload
    optional = {
        layout.SCRIPT: workload.script,
        layout.BUILD_SCRIPT: workload.image and workload.image.build,
        layout.SECRETS: json.dumps(dict(secrets)) if secrets else None,
    }
    present = {name: text for name, text in optional.items() if text}
    return {layout.SPEC: jobspec.encode(spec), **present, **launch.files}


def _own_scope(plan: Plan) -> str:
    """Name the scope of a job that shares no job cache with unconfined jobs, which might run it."""
    scope = plan.source.scope
    if scope.is_approved:
        return scope.name
    return f"confined-{scope.name}" if plan.workload.confine else ""


def _image_spec(plan: Plan, folder: str) -> ImageSpec | None:
    if not (image := plan.workload.image):
        return None
    return ImageSpec(
        runtime=image.runtime,
        name=image.name,
        reuse=image.reuse,
        build=_interpreter(image.build, f"{folder}/{layout.BUILD_SCRIPT}") if image.build else None,
        mounts=image.mounts,
        gpus=_wants_gpus(plan),
    )


def _cache_spec(plan: Plan, launch: Launch, cache: Cache) -> CacheSpec:
    """Describe a cache's build. All that the build is given is part of the cache's identity."""
    work = plan.workload
    build = Workload(
        shell=cache.build,
        setup=_setup_of_a_build(work),
        env=work.env,
        image=work.image,
        mounts=work.mounts,
    )
    setup, argv = _commands(evolve(plan, workload=build), "")
    # The node adds the image's digest, which is the same whether it was built or reused.
    image = work.image and evolve(work.image, build=None, reuse=None)
    named_by = [cache, evolve(build, image=image), list(launch.export)]

    def identity(scope: str | bool) -> str:  # True stands for reviewed, and False for unreviewed
        return hashlib.sha256(codec.canonical([*named_by, scope])).hexdigest()

    scope = plan.source.scope
    own = identity(scope == REVIEWED or _own_scope(plan) or False)
    reviewed = identity(True) if scope.is_approved else ""
    return CacheSpec(cache.name, own, cache.key_files, setup, argv, cache.secrets, reviewed)


def _setup_of_a_build(work: Workload) -> str | None:
    """The setup is written for the workdir, but a cache's build for the tree's root."""
    if not (work.setup and work.workdir):
        return work.setup
    folder = shlex.quote(f"./{work.workdir}")
    return f'_root=$PWD; mkdir -p {folder}; cd {folder}\n{work.setup}\ncd "$_root"'


def _commands(plan: Plan, folder: str) -> tuple[list[str], list[str]]:
    """Return a prefix that runs the setup lines and then its arguments, and the workload's argv."""
    workload = plan.workload
    setup = f"{_FIND_MODULE}{workload.setup}\n" if workload.setup else ""
    if workload.shell is not None and not workload.image:
        # In one shell, so that the command can use functions that the setup defined.
        return [], [*_BASH, setup + workload.shell]
    if workload.script is not None:
        argv = _interpreter(workload.script, f"{folder}/{layout.SCRIPT}")
        setup = (setup or _FIND_MODULE) + ("" if workload.image else _EXPORT_FUNCTIONS)
    else:
        argv = list(workload.argv) if workload.shell is None else [*_BASH, workload.shell]
    return [*_BASH, f'{setup}exec -- "$@"', "setup"] if setup else [], argv


def _interpreter(script: str, path: str) -> list[str]:
    """Build a script's command from its first non-blank line, reading `#!` as the kernel does."""
    first = script.lstrip().partition("\n")[0]
    interpreter = first[2:].strip().split(None, 1) if first.startswith("#!") else []
    return [*(interpreter or ["bash"]), path]


def _wants_gpus(plan: Plan) -> bool:
    """Whether the request names GPUs. The node also looks at what it was given."""
    asked = plan.resources.gpus
    by_argument = any(map(_GPU_OPTION.match, plan.resources.sbatch_args))
    return asked.count > 0 if asked else by_argument
