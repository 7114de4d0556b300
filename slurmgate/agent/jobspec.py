"""A job's instructions, which the controller writes and the job reads as job.json."""

import json
import re
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence

from . import files, layout

CACHE_VARIABLE = "SLURMGATE_JOB_CACHE_"  # + a cache's name
SCRATCH_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::-([^$`{}]+))?\}", re.ASCII)
INPUTS_VARIABLE = "SLURMGATE_JOB_INPUTS"

_MAX_SIZE = 4 << 20
_SIDECAR_KEY = "sibling"  # how the field `sidecar` is stored


class ImageSpec(NamedTuple):
    runtime: str
    name: Optional[str]
    reuse: Optional[str]  # the digest of a stored image
    build: Optional[List[str]]  # the command that builds one
    mounts: Sequence[str]
    gpus: bool


class CacheSpec(NamedTuple):
    name: str
    identity: str  # a digest of all that names the cache, apart from what only the node knows
    key_files: Sequence[str]
    setup: List[str]  # these two are as in JobSpec, for the build
    argv: List[str]
    secrets: Sequence[str]  # the names of those that the build is given
    reviewed: str = ""  # for an approved commit: the identity of a cache that it may only read

    @property
    def variable(self) -> str:
        return cache_variable(self.name)


class JobSpec(NamedTuple):
    nonce: str
    attempt: int
    shards: int
    setup: List[str]  # a command prefix that runs the setup lines and then its arguments
    argv: List[str]
    variables: Dict[str, str]
    export: List[str]  # empty to inherit all of sbatch's variables; else NONE or NIL, and names
    work_variables: Sequence[str]  # names of variables to set to the workload's folder
    secrets: bool  # whether there is a file of secrets
    image: Optional[ImageSpec]
    sidecar: Optional[str]  # the folder shared with the container that runs the workload
    lease: Optional[float]
    time_limit: Optional[float]
    overtime: List[str]  # if the scheduler keeps the time, a command that prints what is left
    warning: Optional[str]  # the signal that announces the time limit, by name or number
    warning_relay: List[str]  # the command that gives it to the job's steps, if it is for them
    fail_fast: bool
    log_segment: int
    junit: Sequence[str]
    artifacts: Sequence[str]
    max_files: int
    keep_tree: bool
    caches: Sequence[CacheSpec] = ()
    workdir: str = ""  # the folder of the tree in which the workload runs
    scope: str = ""  # if approved or confined; other runs share the root's images and job cache
    confine: bool = False
    mounts: Sequence[str] = ()  # more folders for a confined workload
    timings: str = ""  # the SHA-256 of the file of test durations, if there is one
    scratch: str = ""  # the node's own folder for the tree, with its variables unexpanded
    max_file_size: int = 0  # of what is copied back from there
    inputs: Mapping[str, Sequence[int]] = {}  # for each need: its number of files, and of bytes

    @property
    def patterns(self) -> List[str]:
        """The patterns of all files that the controller will collect."""
        return [*self.artifacts, *self.junit]


def is_packed(scratch: Optional[str], shards: int) -> bool:
    """Whether an attempt holds packed sources, from which each shard builds its own tree."""
    return bool(scratch) or shards > 1


def cache_variable(name: str) -> str:
    return CACHE_VARIABLE + name.upper().replace("-", "_")


def encode(spec: JobSpec) -> str:
    fields = dict(spec._asdict(), image=spec.image and spec.image._asdict())
    fields["caches"] = [cache._asdict() for cache in spec.caches]
    return json.dumps({_SIDECAR_KEY if k == "sidecar" else k: v for k, v in fields.items()})


def read(attempt_folder: str) -> JobSpec:
    """Read an attempt's instructions, ignoring unknown keys. Raises ValueError if damaged."""
    stored = json.loads(files.read(attempt_folder + "/" + layout.SPEC, _MAX_SIZE).decode())
    try:
        fields = dict(stored, sidecar=stored.get(_SIDECAR_KEY))
        fields.setdefault("keep_tree", False)  # earlier releases did not write it
        fields = {"export": [], "warning": None, "warning_relay": [], **fields}
        fields.setdefault("overtime", [])
        fields.setdefault("workdir", "")
        fields.setdefault("scope", "")
        fields = {"confine": False, "mounts": [], **fields}
        fields.setdefault("timings", "")
        fields = {"scratch": "", "max_file_size": 0, **fields}
        fields.setdefault("inputs", {})
        image = fields["image"]
        fields["image"] = ImageSpec(*(image[name] for name in ImageSpec._fields)) if image else None
        fields["caches"] = [CacheSpec(**cache) for cache in fields.get("caches", ())]
        return JobSpec(*(fields[name] for name in JobSpec._fields))
    except (AttributeError, KeyError, TypeError):
        raise ValueError(layout.SPEC + " is incomplete") from None
