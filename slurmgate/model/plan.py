"""A checked request with every default filled in. It is stored, so it holds no secret."""

import hashlib

from attrs import evolve, field, frozen

from slurmgate.model import codec
from slurmgate.model.result import Override, Source
from slurmgate.model.reuse import Ticket


@frozen
class Gpus:
    count: int
    type: str | None = None

    def __str__(self) -> str:
        return f"{self.type}:{self.count}" if self.type else str(self.count)


@frozen
class Tpu:
    accelerator: str
    topology: str
    count: int


@frozen
class Placement:
    """One place to queue. No partition means the cluster's default."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None


@frozen(kw_only=True)
class Resources:
    gpus: Gpus | None = None
    nodes: int | None = None
    cpus: int | None = None
    memory: int | None = None
    constraint: str | None = None
    sbatch_args: tuple[str, ...] = ()
    placements: tuple[Placement, ...] = (Placement(),)
    fallback_after: float = 0.0
    tpu: Tpu | None = None
    node_selector: dict[str, str] = field(factory=dict)
    tolerations: tuple[str, ...] = ()  # each as JSON
    cluster: str | None = None  # one of several behind the login node
    job_name_prefix: str | None = None
    template: str | None = None  # a Job, as JSON


@frozen(kw_only=True)
class Image:
    runtime: str
    name: str | None = None
    build: str | None = None  # the script's text
    reuse: str | None = None
    mounts: tuple[str, ...] = ()


@frozen(kw_only=True)
class Cache:
    name: str
    key_files: tuple[str, ...]
    build: str
    secrets: tuple[str, ...] = ()  # the names of those that the build is given
    repository: str  # a digest that stands for the controller's repository


@frozen(kw_only=True)
class Workload:
    """Exactly one of `argv`, `shell` and `script` is set."""

    argv: tuple[str, ...] = ()
    shell: str | None = None
    script: str | None = None  # its text
    setup: str | None = None
    env: dict[str, str] = field(factory=dict)
    secrets: tuple[str, ...] = ()  # names only
    image: Image | None = None
    caches: tuple[Cache, ...] = ()
    workdir: str | None = None  # a folder of the tree; None for its root
    git: bool = False  # whether the tree has a .git
    confine: bool = False
    mounts: tuple[str, ...] = ()  # more folders, if it is confined


@frozen(kw_only=True)
class Reports:
    """The patterns are from the tree's root, whatever the workdir."""

    artifacts: tuple[str, ...] = ()
    junit: tuple[str, ...] = ()
    min_tests: int = 0
    allow_skips: bool = True

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.junit + self.artifacts


@frozen(kw_only=True)
class Limits:
    """How much of one attempt is brought back, over all of its shards."""

    files: int = 10_000
    file_size: int = 2 << 30
    total_size: int = 8 << 30
    log_size: int = 128 << 20
    disk_wait: float = 20.0


@frozen(kw_only=True)
class Provenance:
    """Facts about a plan that only the controller that read the config and secrets can know."""

    overrides: tuple[Override, ...] = ()
    withheld: tuple[str, ...] = ()  # the facts that hold a secret's value
    repository: str = ""  # a digest that stands for the controller's repository


@frozen
class Input:
    """The artifacts that a suite gets from one that it needs."""

    need: str
    sha256: str  # of the list of their names, sizes and digests
    files: int
    size: int


@frozen(kw_only=True)
class Plan:
    run_key: str
    backend: str
    suite: str | None = None
    source: Source
    exclude: tuple[str, ...] = ()
    controller_sha: str | None = None
    workload: Workload
    resources: Resources = Resources()
    reports: Reports = Reports()
    limits: Limits = Limits()
    shards: int = 1
    max_parallel: int | None = None
    fail_fast: bool = False
    retries: int = 0
    avoid_failed_nodes: bool = False
    keep_tree: bool = False
    scratch: str | None = None  # the node's own folder for the tree, as written
    time_limit: float = 3600.0
    queue_timeout: float = 1800.0
    controller_timeout: float = 6300.0
    lease: float | None = 600.0
    reuse: float | None = None  # for how long a pass stands for later runs
    no_reuse: bool = False  # run all the same
    inputs: tuple[Input, ...] = ()
    provenance: Provenance | None = None  # not in `digest`; trust it only through `full_digest`

    @property
    def digest(self) -> str:
        """Identifies the request, whether its settings came from flags or from the config."""
        return evolve(self, provenance=None).full_digest

    @property
    def full_digest(self) -> str:
        """The digest that is signed. It leaves out the controller's timeout and the lease."""
        asked = evolve(self, controller_timeout=0.0, lease=None)
        return hashlib.sha256(codec.canonical(asked)).hexdigest()

    @property
    def tells_commit(self) -> bool:
        """Whether the job learns its commit. If so, its pass stands for no other commit."""
        asked_for = b"SLURMGATE_JOB_SOURCE_SHA" in codec.canonical(self.workload)
        return self.reuse is None or self.workload.git or asked_for

    @property
    def log_segment(self) -> int:
        """The size of the head, and of the tail, that is kept of each shard's log."""
        return max(self.limits.log_size // (2 * self.shards), 1)


@frozen
class StagedTree:
    """Names a run's tree in the cluster's source cache, so that a retry needs no checkout."""

    manifest: str  # its SHA-256
    submodules: dict[str, str]  # each one's tree id, by its path in hex


@frozen(kw_only=True)
class LaneSuite:
    plan: Plan  # without its inputs, which are known once its needs have passed
    needs: tuple[str, ...] = ()
    manifest: str  # the SHA-256 of the list of the files to stage

    @property
    def name(self) -> str:
        return self.plan.suite or ""


@frozen
class Lane:
    """Several suites under one key. Each comes after those that it needs."""

    suites: tuple[LaneSuite, ...]

    @property
    def digest(self) -> str:
        """Identifies the request, as a plan's does."""
        asked = sorted((each.plan.digest, sorted(each.needs)) for each in self.suites)
        return hashlib.sha256(codec.canonical(["lane", asked])).hexdigest()

    @property
    def full_digest(self) -> str:
        """The digest that is signed."""
        whole = [(each.plan.full_digest, each.needs, each.manifest) for each in self.suites]
        return hashlib.sha256(codec.canonical(["lane", whole])).hexdigest()

    @property
    def controller_timeout(self) -> float:
        """The longest that the suites can take, even one after another."""
        return sum(each.plan.controller_timeout for each in self.suites)


@frozen(kw_only=True)
class RunRecord:
    """A run folder's run.json. A lane has no plan, nor has a run that finalize closed early."""

    format: int
    nonce: str
    created_at: float
    digest: str | None = None
    plan: Plan | None = None
    # The blob id of each committed file that a JUnit pattern matches. An unchanged one is not
    # counted as a report.
    committed_reports: dict[str, str] = field(factory=dict)
    signature: str | None = None  # over the plan's full digest, so that a later signer can trust it
    ticket: Ticket | None = None  # if the suite has `reuse`
    staged: StagedTree | None = None  # if it has retries
    lane: Lane | None = None
