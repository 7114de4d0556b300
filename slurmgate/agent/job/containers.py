"""The command lines that put a workload into Apptainer or Pyxis. Pure, and used by both ends.

A container sees the tree, the caches, a scratch folder as /tmp, and the suite's own mounts. It
sees neither the home folder nor the run folder with its claim and records.
"""

from typing import Callable, Dict, List, Mapping, NamedTuple, Optional, Tuple

from ..jobspec import CACHE_VARIABLE, INPUTS_VARIABLE, ImageSpec

WORK, CACHE, SCRIPT = "/workspace", "/slurmgate/cache", "/slurmgate/script"
BUILT_CACHES = "/slurmgate/caches/"
INPUTS = "/slurmgate/inputs"
TIMINGS = "/slurmgate/timings.json"

# Apptainer lets an image's own values win over all but APPTAINERENV_*. The copies are made by name,
# since no secret may be an argument.
_PREFER = 'for name in $1; do export "APPTAINERENV_$name=${!name}"; done; shift; exec "$@"'
# The node's TMPDIR does not exist in the container, but Apptainer may still unpack into it.
_OWN_TMP = 'export APPTAINER_TMPDIR="${APPTAINER_TMPDIR:-${TMPDIR:-/tmp}}" TMPDIR=/tmp; '
# Turning off the site's binds also drops these (resolv.conf since Apptainer 1.5), so bind them.
_NAME_SERVICE = ("/etc/hosts", "/etc/resolv.conf")
_DRIVERS = (("--nv", "/dev/nvidiactl"), ("--rocm", "/dev/kfd"))
_GPU_COUNTS = ("SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")


class Places(NamedTuple):
    work: str
    cache: str
    scratch: str
    built: Mapping[str, str] = {}  # each built cache's folder, by the name of its variable
    building: bool = False  # whether those may be written to
    workdir: str = ""  # the folder of the tree in which the command starts


def enter(
    spec: ImageSpec,
    image: str,
    places: Places,
    script: str,
    argv: List[str],
    variables: Dict[str, str],
    on_node: Callable[[str], bool],
    job: Optional[Mapping[str, str]] = None,
) -> Tuple[List[str], Dict[str, str]]:
    """Return the command that enters the container, and the variables as seen inside it.

    Run the command with `variables` set. `on_node` says whether the node has a file, and `job` is
    the environment in which Slurm says what it has allocated.
    """
    job = job or {}
    mounts = [places.work + ":" + WORK, places.cache + ":" + CACHE, places.scratch + ":/tmp"]
    if script in argv:
        mounts.append("{}:{}:ro".format(script, SCRIPT))
    below = places.workdir and "/" + places.workdir
    start = WORK + below
    inside = {places.work + below: start, places.cache: CACHE}
    for variable, folder in sorted(places.built.items()):
        inside[folder] = BUILT_CACHES + variable[len(CACHE_VARIABLE) :].lower()
        mounts.append("{}:{}{}".format(folder, inside[folder], "" if places.building else ":ro"))
    if "SLURMGATE_JOB_TIMINGS" in variables:
        inside[variables["SLURMGATE_JOB_TIMINGS"]] = TIMINGS
        mounts.append("{}:{}:ro".format(variables["SLURMGATE_JOB_TIMINGS"], TIMINGS))
    if INPUTS_VARIABLE in variables:
        inside[variables[INPUTS_VARIABLE]] = INPUTS
        mounts.append("{}:{}:ro".format(variables[INPUTS_VARIABLE], INPUTS))
    mounts += spec.mounts
    argv = [SCRIPT if word == script else word for word in argv]
    moved = {name: inside[value] for name, value in variables.items() if value in inside}
    # Set only now, since the setup lines run outside and need the paths as they are there.
    assignments = ["{}={}".format(name, moved[name]) for name in sorted(moved)]
    names = sorted(set(variables) - {"PWD"})
    seen = dict(variables, **moved)
    if spec.runtime == "pyxis":
        own_tmp = [] if "TMPDIR" in variables else ["TMPDIR=/tmp"]
        srun = _pyxis(image, mounts, names, job, start)
        return ["env", *assignments, *own_tmp, *srun, *argv], seen
    mounts = ["{0}:{0}:ro".format(path) for path in _NAME_SERVICE if on_node(path)] + mounts
    drivers = [flag for flag, device in _DRIVERS if on_node(device)]
    gpu_flags = (drivers or ["--nv"]) if spec.gpus or _has_gpus(job) else []
    own = " ".join(name for name in names if not name.startswith(("APPTAINER", "SINGULARITY")))
    prefer = [
        "bash",
        "-c",
        _PREFER if "TMPDIR" in variables else _OWN_TMP + _PREFER,
        "slurmgate",
        own,
    ]
    apptainer = _apptainer(image, mounts, gpu_flags, start)
    return [*_unbound(), *assignments, *prefer, *apptainer, *argv], seen


def _has_gpus(job: Mapping[str, str]) -> bool:
    """Whether Slurm gave this node GPUs or shares of one, however they were asked for."""
    counts = (job.get(name, "0") for name in _GPU_COUNTS)
    return bool(job.get("SLURM_JOB_GPUS")) or any(count != "0" for count in counts)


def _unbound() -> List[str]:
    # Sites bind their home and scratch file systems by default, in the config or by variable.
    unbound = ["env"]
    for prefix in ("APPTAINER_", "SINGULARITY_"):
        for name in ("BIND", "BINDPATH", "MOUNT", "HOME"):
            unbound += ["-u", prefix + name]
    return unbound


def _apptainer(image: str, mounts: List[str], gpu_flags: List[str], start: str) -> List[str]:
    options = ["--no-eval", "--no-home", "--no-mount", "home,cwd,tmp,hostfs,bind-paths"]
    for mount in mounts:
        options += ["--bind", mount]
    return ["apptainer", "exec", *options, "--pwd", start, *gpu_flags, image]


def _pyxis(
    image: str, mounts: List[str], names: List[str], job: Mapping[str, str], start: str
) -> List[str]:
    # srun takes these as its own options. They are the whole job's, and the step has one node.
    totals = [name for name in ("SLURM_GPUS", "SLURM_NTASKS_PER_GPU") if name in job]
    here = ["--nodelist=" + job["SLURMD_NODENAME"]] if "SLURMD_NODENAME" in job else []
    count = job.get("SLURM_GPUS_ON_NODE")
    return [
        *(["env", *("--unset=" + name for name in totals)] if totals else []),
        "srun",
        "--nodes=1",
        "--ntasks=1",
        *here,
        *(["--gpus=" + count] if totals and count else []),
        "--container-image=" + image,
        "--container-mounts=" + ",".join(mounts),
        "--container-workdir=" + start,
        "--no-container-mount-home",
        "--container-env=" + ",".join(names),  # else the image's own values would win
    ]
