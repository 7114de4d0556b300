"""What a user asks for, as given. `slurmgate.config` checks it and fills in the rest."""

import os
from collections.abc import Mapping, Sequence

from attrs import field, frozen

from slurmgate.model.units import Duration, Size

PathLike = str | os.PathLike[str]


@frozen(kw_only=True)
class Options:
    """The settings that both a request and a suite have. None means that it is not set here."""

    command: str | Sequence[str] | None = None
    env: Mapping[str, str] | None = None
    junit: Sequence[str] | None = None
    min_tests: int | None = None
    allow_skips: bool | None = None

    gpus: int | str | None = None
    nodes: int | None = None
    cpus: int | None = None
    memory: Size | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    partition: str | None = None
    preferred_partition: str | None = None

    shards: int | None = None
    max_parallel: int | None = None
    fail_fast: bool | None = None
    retries: int | None = None
    avoid_failed_nodes: bool | None = None
    keep_tree: bool | None = None

    time_limit: Duration | None = None
    queue_timeout: Duration | None = None
    controller_timeout: Duration | None = None
    fallback_after: Duration | None = None
    lease: Duration | None = None
    disk_wait: Duration | None = None

    max_files: int | None = None
    max_file_size: Size | None = None
    max_total_size: Size | None = None
    max_log_size: Size | None = None


@frozen(kw_only=True)
class Request(Options):
    """One run. Each field is the flag of `slurmgate run` with the same name."""

    controller_dir: PathLike = "."
    controller_sha: str | None = None
    source_dir: PathLike | None = None
    source_sha: str | None = None
    source_branch: str | None = None
    allow_unreviewed: bool = False
    worktree: bool = False
    approved_by: str | None = None
    pull_request: int | None = None
    repository: str | None = None
    api_url: str | None = None

    run_key: str | None = None
    suite: str | Sequence[str] | None = None
    output: PathLike | None = None
    detach: bool = False
    no_reuse: bool = False
    fallback_partition: str | Sequence[str] | None = None
    reuse_image_sha: str | None = None
    artifact: Sequence[str] | None = None
    sbatch_arg: Sequence[str] | None = None

    secret: Mapping[str, str] | None = field(default=None, repr=False)
    signing_key: str | bytes | None = field(default=None, repr=False)
    forge_token: str | None = field(default=None, repr=False)


@frozen(kw_only=True)
class Invocation:
    """What the command line reads from its environment. It is empty for a library call."""

    ci_sha: str | None = None
    ci_job: str | None = None
    unreviewed_pipeline: bool = False  # GitHub's or GitLab's, which is refused
    pull_request_sign: str | None = None  # the variable that shows another CI's, which runs
    forge_defaults: Mapping[str, str] = field(factory=dict)  # GitHub Actions' own addresses
    secret_source: Mapping[str, str] = field(factory=dict, repr=False)
