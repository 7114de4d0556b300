"""What is known about an attempt: the scheduler's view of its jobs, and their own records."""

from enum import StrEnum

from attrs import field, frozen

from slurmgate.model.result import CacheUsed, Failure, Tests


class Stage(StrEnum):
    """A job's state, in terms that every back end shares."""

    WAITING = "waiting"
    RUNNING = "running"
    UNSURE = "unsure"  # between states, or in an unknown one; the job has not ended
    COMPLETED = "completed"
    FAILED = "failed"
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    LOST = "lost"  # a failed node, preemption, eviction
    EXPIRED = "expired"  # the scheduler's own deadline passed
    FORGOTTEN = "forgotten"  # the scheduler answered, and no longer knows it
    UNACCOUNTED = "unaccounted"  # it has left the queue, and accounting cannot yet say how it ended

    @property
    def ended(self) -> bool:
        return self not in (Stage.WAITING, Stage.RUNNING, Stage.UNSURE)


class Cause(StrEnum):
    """Why an attempt was closed or stopped. These words are stored in run folders."""

    CANCEL = "cancel"
    FINALIZE = "finalize"
    OUTSIDE = "outside"  # somebody cancelled the job at the scheduler
    LEASE = "lease"
    CONTROLLER_TIMEOUT = "controller_timeout"
    QUEUE_TIMEOUT = "queue_timeout"
    FAIL_FAST = "fail_fast"
    HOST_FAILED = "host_failed"  # the workload failed on one of the hosts that run it together
    CANNOT_START = "cannot_start"
    ERROR = "error"
    OVER = "over"  # it had ended; the mark only stops what a lost node may still be running


@frozen
class Stop:
    """Why an attempt was stopped or closed, as stored in its mark."""

    cause: str
    detail: str = ""

    @classmethod
    def parse(cls, mark: str) -> "Stop":
        cause, _, detail = mark.partition(" ")
        return cls(cause, detail)

    def __str__(self) -> str:
        # Some file systems allow a link's target 1023 bytes.
        return f"{self.cause} {self.detail}".strip().encode()[:900].decode(errors="ignore")


@frozen(kw_only=True)
class Job:
    id: str
    token: str  # the name under which it claims the attempt; an array's shards share one
    shard: int = 0
    stage: Stage
    state: str  # the scheduler's own word
    partition: str | None = None
    nodes: str | None = None
    reason: str = ""
    explanation: str = ""
    restarts: int = 0
    submission: int = 0
    vanished: bool = False  # it was running at one poll, and gone from the queue at the next

    def never_began(self, likely_cause: str = "") -> Stop:
        """Explain why this job ended without claiming the attempt."""
        ended = f"Job {self.id} ended as {self.state} on {self.nodes or 'its node'}"
        why = self.explanation or likely_cause
        return Stop(Cause.CANNOT_START, f"{ended} before its workload began. {why}")


@frozen(kw_only=True)
class ExitRecord:
    """A shard's own record of how it ended. `cause` is "exited" or what interrupted it."""

    cause: str
    code: int | None = None
    # Whether the scheduler still counted the job as running after the workload exited.
    confirmed: bool = False
    detail: str = ""
    node: str = ""
    image: str | None = None
    caches: tuple[CacheUsed, ...] = ()
    files: int = 0
    started_at: float = 0.0
    ended_at: float = 0.0
    gpus: int | None = None  # as the scheduler told the job


@frozen(kw_only=True)
class Snapshot:
    """An attempt's folder at one moment."""

    version: str = ""
    now: float = 0.0  # by the far side's clock, as is `staged_at`
    staged_at: float = 0.0
    stop: Stop | None = None
    winner: str | None = None
    closed: Stop | None = None
    # Each started shard's restart count when it started.
    starts: dict[int, int] = field(factory=dict)
    began_at: dict[int, float] = field(factory=dict)  # and when that was, by its node's clock
    exits: dict[int, ExitRecord] = field(factory=dict)
    logs: dict[int, int] = field(factory=dict)  # the size of each log's first segment
    notes: dict[str, str] = field(factory=dict)  # for the back end's own use
    ended_jobs: tuple[Job, ...] = ()

    @property
    def claimed(self) -> bool:
        return self.winner is not None or self.closed is not None


@frozen(kw_only=True)
class ShardTests:
    """The totals of one shard's JUnit reports, and any reason not to rely on them."""

    tests: Tests | None = None
    failures: tuple[Failure, ...] = ()
    problem: str | None = None
    flaky: tuple[str, ...] = ()
