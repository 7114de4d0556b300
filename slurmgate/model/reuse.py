"""What `reuse` stores on the cluster. A workload can write there, so each value is signed."""

from attrs import frozen

from slurmgate.model.result import ImageUsed, Omission, Tests

FORMAT = 1


@frozen(kw_only=True)
class Pass:
    """Says that a run passed. It is stored as passes/KEY under the remote root."""

    format: int
    key: str  # a digest of all that was tested, and how
    run_key: str
    attempt: int
    source_sha: str
    began_at: int  # its age counts from here
    tests: Tests | None = None
    image: ImageUsed | None = None
    files_sha256: str | None = None  # of its `PassFiles`, if it has any
    last_failure: str = ""  # as in its run's `Ticket`. It stands only until that changes.
    signature: str = ""


@frozen
class PassFile:
    name: str  # under artifacts/ in the evidence
    size: int
    sha256: str


@frozen
class PassFiles:
    """What a passed run brought back. The list is stored beside the files, in its attempt."""

    files: tuple[PassFile, ...] = ()
    omitted: tuple[Omission, ...] = ()


@frozen(kw_only=True)
class Ticket:
    """What a run's first controller knew, kept in run.json for one that has no checkout."""

    plan_digest: str
    key: str
    began_at: int
    earlier: Pass | None = None  # a pass that was found under that key
    last_failure: str = ""  # a digest of failures/KEY, which names the last run that failed so
    signature: str = ""
