"""What `sync` is asked to run, and what its journal says of each run."""

import hashlib
import json

from attrs import field, frozen

from slurmgate.model.result import Failure

FORMAT = 1
PENDING, SUCCESS, FAILURE, ERROR = "pending", "success", "failure", "error"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


@frozen(kw_only=True)
class Target:
    """A commit, and why it is to run: as a branch's tip, or as a pull request's approved head."""

    repository: str  # as host/owner/name
    sha: str
    branch: str | None = None
    pull_request: int | None = None
    comment: int = 0  # the approval's id, which grows; 0 if none was needed

    @property
    def key(self) -> str:
        """The run key. A later release must make the same one, or everything would run again."""
        kind = "push" if self.pull_request is None else f"pr{self.pull_request}"
        whole = digest(self.repository, self.sha, self.branch, self.pull_request, self.comment)
        return f"sync-{kind}-{self.sha[:8]}-{whole}"

    def __str__(self) -> str:
        return f"{self.branch or f'pull request {self.pull_request}'} at {self.sha[:12]}"


@frozen
class SuiteState:
    state: str  # that of a commit status
    text: str


@frozen(kw_only=True)
class Entry:
    """One run in the journal. It is written before the run exists, and outlasts it."""

    format: int = FORMAT
    target: Target
    created_at: float
    config: str  # the trusted branch's tip when it began
    suites: dict[str, SuiteState]
    to_run: tuple[str, ...] = ()  # those of the suites that were not refused
    no_reuse: bool = False
    failures: tuple[Failure, ...] = ()  # the first of the failed tests
    failed_tests: int = 0

    submitted: bool = False  # from then on it needs no config, and is followed by its key
    withdrawn: str = ""  # why it is to be cancelled
    ended: bool = False  # it has no job, and will get none

    trouble: str = ""  # what went wrong at the last look, which the next may mend
    patience: float = 0.0  # how long its suites may stay as they are
    changed_at: float = 0.0
    overdue_at: float | None = None  # when a pass first saw that they had stayed longer

    # Digests of what the forge was last told of its commit, and in its pull request's comment.
    told: str = ""
    commented: str = ""


@frozen(kw_only=True)
class Wishes:
    """What the forge asks for. Whatever it could not be asked about is left out."""

    targets: tuple[Target, ...] = ()
    heads: dict[int, str | None] = field(factory=dict)  # of pull requests; None for a closed one


@frozen
class Answer:
    """Whether a pull request was approved, when it last looked as `stamp` says."""

    stamp: str
    comment: int | None  # as in a Target; None if it was not


@frozen(kw_only=True)
class Memory:
    """What earlier passes read on the forge. It saves work, and admits nothing."""

    format: int = FORMAT
    since: float | None = None  # the time of the newest comment, by the forge's clock
    claims: dict[str, str] = field(factory=dict)  # by number: its newest `/ok to test`
    answers: dict[str, Answer] = field(factory=dict)  # by number, for the open ones with a claim
    tidied_at: float = 0.0  # when a pass last removed what is old
