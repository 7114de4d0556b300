"""The result of a run. `Result` is result.json, field for field."""

from enum import StrEnum
from pathlib import Path
from typing import Any

from attrs import field, frozen

from slurmgate.model import codec
from slurmgate.model.scope import REVIEWED, UNREVIEWED, Scope

FORMAT = 1


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    REFUSED = "refused"
    QUEUE_TIMEOUT = "queue_timeout"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    INFRASTRUCTURE = "infrastructure"
    UNKNOWN = "unknown"

    @property
    def exit_code(self) -> int:
        """What the command line exits with."""
        return _EXIT_CODES[self]


_EXIT_CODES = dict(zip(Outcome, (0, 1, 3, 4, 5, 6, 7, 8), strict=True))


@frozen
class LeftOut:
    """What `exclude` kept from being staged. A folder or submodule counts as one."""

    count: int
    paths: tuple[str, ...]  # the first of them

    def __str__(self) -> str:
        shown = self.paths[:5]
        more = self.count - len(shown)
        return ", ".join(shown) + (f" and {more:,} more" if more else "")


@frozen
class Source:
    sha: str
    tree: str
    admission: str
    branch: str | None = None
    left_out: LeftOut | None = None
    # Of an approved commit, as in model/approval.py.
    approver: str | None = None
    repository: str | None = None
    pull_request: int | None = None
    comment_url: str | None = None

    @property
    def scope(self) -> Scope:
        if self.admission == "approved":
            return Scope.of_change(self.repository, self.pull_request or self.sha)
        return REVIEWED if self.admission in ("branch", "controller") else UNREVIEWED


@frozen
class ControllerCommit:
    sha: str | None = None


@frozen
class Override:
    """A setting whose value in this run differs from the suite's."""

    name: str
    replaced: bool  # False if the suite does not set it


@frozen
class ImageUsed:
    sha256: str | None = None
    name: str | None = None


@frozen
class CacheUsed:
    name: str
    key: str
    built: bool  # False if it was found


@frozen
class JobSummary:
    id: str
    partition: str | None
    state: str
    nodes: str | None = None
    attempt: int = 1
    # These are known only of a job that began the workload. Times are in seconds since 1970.
    shard: int | None = None
    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    gpus: int | None = None


@frozen
class Failure:
    """One test that failed."""

    name: str
    message: str
    file: str | None = None
    line: int | None = None
    shard: int | None = None
    node_id: str | None = None  # as pytest takes it, in the folder where the command ran
    suite: str | None = None  # in a lane's result


@frozen
class Tests:
    __test__ = False  # pytest would take the name for a test class

    total: int = 0
    failed: int = 0
    skipped: int = 0


@frozen
class Part:
    """How one shard or one earlier attempt ended."""

    number: int
    outcome: Outcome
    reason: str
    exit_code: int | None = None


@frozen
class Omission:
    """Something that was asked for, but is missing from the evidence or cut short."""

    path: str
    reason: str


@frozen
class Transfer:
    sent_bytes: int = 0
    received_bytes: int = 0


@frozen
class HostKey:
    host: str
    fingerprint: str


@frozen(kw_only=True)
class SuiteResult:
    """One suite of a lane. Its outcome is final once its state is ended or skipped."""

    name: str
    state: str  # waiting, queued, running, ended, skipped or unknown
    outcome: Outcome | None = None
    reason: str = ""
    exit_code: int | None = None
    reused_from: str | None = None
    needs: tuple[str, ...] = ()
    inputs: dict[str, str] = field(factory=dict)  # a digest of each need's artifacts
    overrides: tuple[Override, ...] | None = None
    jobs: tuple[JobSummary, ...] = ()
    tests: Tests | None = None
    gpu_hours: float | None = None

    @property
    def word(self) -> str:
        """Its outcome or else its state, for a person."""
        shows_outcome = self.outcome and self.state != "skipped"
        return str(self.outcome if shows_outcome else self.state).replace("_", " ")


@frozen(kw_only=True)
class Result:
    format: int = FORMAT
    run_key: str
    outcome: Outcome
    reason: str
    exit_code: int | None = None  # the workload's
    reused_from: str | None = None  # the key of the earlier run whose pass stands for this one
    backend: str
    suite: str | None = None
    source: Source | None = None
    controller: ControllerCommit = ControllerCommit()
    request_sha256: str | None = None
    workload: dict[str, Any] = field(factory=dict)
    resources: dict[str, Any] = field(factory=dict)
    settings: dict[str, Any] = field(factory=dict)
    overrides: tuple[Override, ...] | None = None  # None if that is not known
    image: ImageUsed | None = None
    caches: tuple[CacheUsed, ...] = ()
    jobs: tuple[JobSummary, ...] = ()
    tests: Tests | None = None
    failures: tuple[Failure, ...] = ()
    flaky: tuple[str, ...] = ()  # the tests that passed only on a rerun
    suites: tuple[SuiteResult, ...] = ()  # of a lane
    shards: tuple[Part, ...] = ()
    earlier_attempts: tuple[Part, ...] = ()
    omitted: tuple[Omission, ...] = ()
    transfer: Transfer = Transfer()
    host_keys: tuple[HostKey, ...] = ()
    seconds: dict[str, float] = field(factory=dict)  # where the time went, by phase
    gpu_hours: float | None = None  # of all shards and attempts
    cost_usd: float | None = None
    complete: bool = False  # the end was confirmed and the collection finished
    still_going: bool = False  # left to itself, by `detach` or at the end of a `wait`
    output: Path | None = field(default=None, eq=False)

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of result.json, which leaves out `output`."""
        stored: dict[str, Any] = codec.plain(self)
        del stored["output"]
        if source := stored["source"]:  # it has only the further keys that apply
            stored["source"] = {k: v for k, v in source.items() if v is not None or k == "branch"}
        return stored


@frozen(kw_only=True)
class Status:
    """A run as the cluster shows it now. Once it has ended, it has an outcome if one is known."""

    run_key: str
    state: str  # absent, staging, queued, running or ended
    outcome: Outcome | None = None
    reason: str = ""
    suite: str | None = None
    source: Source | None = None
    created_at: float | None = None
    jobs: tuple[JobSummary, ...] = ()
    suites: tuple[SuiteResult, ...] = ()  # of a lane


@frozen
class Check:
    """One preflight check. If it failed, `detail` says how to fix it."""

    name: str
    ok: bool
    detail: str
    exit_code: int = 7  # if it failed


@frozen
class Removal:
    """One thing that gc removed, or would remove in a dry run."""

    kind: str
    name: str
    size: int | None = None
