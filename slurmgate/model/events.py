"""The events that a run reports. Their text may come from the job, so treat it as data."""

from collections.abc import Callable

from attrs import frozen

from slurmgate.model.result import Result

__all__ = [
    "Began",
    "Event",
    "Finished",
    "InSuite",
    "Notice",
    "Notify",
    "Output",
    "Phase",
    "Progress",
    "Started",
    "Submitted",
    "Waiting",
]


@frozen
class Event:
    """The base of all events. Later releases may add kinds."""


@frozen
class Began(Event):
    run_key: str
    output: str


@frozen
class Phase(Event):
    """The run has moved on to connect, stage, queue, run, stop or collect."""

    name: str


@frozen
class Progress(Event):
    """Bytes of the source that are sent, or of the artifacts that are received."""

    done: int
    total: int


@frozen
class Submitted(Event):
    job_id: str
    partition: str | None


@frozen
class Waiting(Event):
    partition: str | None
    reason: str  # the scheduler's own word
    explanation: str
    seconds_left: float


@frozen
class Started(Event):
    job_id: str
    partition: str | None
    nodes: str | None


@frozen
class Output(Event):
    """The next piece of the log, which need not end a line. `shard` is None without shards."""

    text: str
    shard: int | None = None


@frozen
class Notice(Event):
    message: str
    warning: bool = False


@frozen
class Finished(Event):
    result: Result


@frozen
class InSuite(Event):
    """An event of one suite of a lane."""

    suite: str
    event: Event


Notify = Callable[[Event], object]


def in_suite(suite: str, event: Event) -> Event:
    """Mark an event as that suite's. An empty name stands for the run or the lane itself."""
    return InSuite(suite, event) if suite else event


def of_suite(event: Event) -> tuple[str, Event]:
    """The reverse of `in_suite`."""
    return (event.suite, event.event) if isinstance(event, InSuite) else ("", event)


def ignore(event: Event) -> None:
    """Discard an event. This is the default listener."""
