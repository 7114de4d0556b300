"""What `serve` and `--served` say to each other.

The client's request is the command of an SSH session. With `--wire=1`, `serve` answers with the
line `READY` and then with frames, each of which holds one `Message`:

    hello        the account's uid. Nothing is done until the client has sent a heartbeat.
    event        one event of the run
    log          a piece of the log, at `offset` characters into the stream `name`
    value        a piece of the JSON of a result, a status or preflight's checks
    file         a piece of the evidence, at `offset` bytes. A file's last piece has its digest.
    cancelling   the client's cancel has arrived
    ping         nothing new
    end          the answer is whole, or `name` is the kind of its error

An event or a log of a lane's suite names that suite. A suite's result comes as a `value` that names
it, and then its event `Finished`.

The client sends only single bytes: heartbeats, and at most one cancel.
"""

from typing import Any

from attrs import field, frozen

from slurmgate.model import errors

WIRE = "1"
READY = b"slurmgate-serve-ready\n"
HEARTBEAT, CANCEL = b"\n", b"c"
PING_EVERY = 4.0
MAX_REQUEST = 8192
MAX_STREAMS = 200  # whose position a request may give; any others are sent again from their start
SUITE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"

# Printed in answer to the ordinary mode's command, which looks for it.
NEEDS_SERVED = "This key is behind `slurmgate serve`"

# The most specific comes first.
ERRORS = {
    kind.__name__: kind
    for kind in (
        errors.KeyInUseError,
        errors.RefusedError,
        errors.InputError,
        errors.InfrastructureError,
        errors.SlurmgateError,
    )
}


@frozen
class Message:
    kind: str
    name: str = ""
    offset: int = 0
    text: str = ""
    fields: dict[str, Any] = field(factory=dict)
    suite: str = ""


@frozen(kw_only=True)
class Question:
    """What a client asked to have run. A part that is empty was left to `serve`."""

    suites: tuple[str, ...] = ()
    source_sha: str | None = None
    pull_request: int | None = None

    def fits(self, run: "Question") -> bool:
        """Whether a run that was started for `run` answers this question."""
        return (
            (not self.suites or set(self.suites) == set(run.suites))
            and self.source_sha in (None, run.source_sha)
            and self.pull_request in (None, run.pull_request)
        )


def is_artifact(name: str) -> bool:
    """Whether a file of the evidence is the same in every collection, and so is sent only once."""
    return "artifacts" in name.split("/")[:-1]
