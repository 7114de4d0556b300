"""What the lifecycle asks of a back end."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import trio
from attrs import frozen

from slurmgate.backends.attempt import Attempt
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notify
from slurmgate.model.gpus import GpuReport
from slurmgate.model.observations import Cause, Job, Stop
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check, Removal
from slurmgate.model.text import printable
from slurmgate.workspace.folders import Workspace
from slurmgate.workspace.jobfiles import Launch

REMIND_EVERY = 60.0  # seconds between two reports of the same reason for waiting


@frozen
class Place:
    """Somewhere with a workspace: a cluster's shared disk, or a machine made for one attempt."""

    name: str


class UnansweredError(InfrastructureError):
    """The scheduler could not be asked. That says nothing about any job."""


class CannotStartError(InfrastructureError):
    """The workload will never start, however long the queue timeout is."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.detail)
        self.stop = stop

    @classmethod
    def because(cls, detail: str) -> "CannotStartError":
        return cls(Stop(Cause.CANNOT_START, printable(detail)))


class Backend(Protocol):
    name: str
    # After `release`. If so, a controller's commands share the back end; if not, each has its own.
    keeps_workspace: bool

    # The seven verbs of the lifecycle. Each can be cancelled or repeated at any point.

    async def find(self, key: str) -> Place | None:
        """Where that run would be, if it exists. A machine that is not ready yet is nowhere."""

    async def acquire(self, plan: Plan, attempt: int, notify: Notify) -> Place:
        """A place for the attempt. The lifecycle ends the wait at the queue timeout."""

    async def open(self, place: Place) -> Workspace: ...

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        """Work to get the attempt started, for as long as it takes; or raise CannotStartError.

        Report `started` once it would get there with no controller attached.
        """

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        """Every job of the attempt, as seen later than `since` by trio's clock."""

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        """Cancel the run's jobs, up to those of this attempt, and return once they have ended."""

    async def release(self, key: str) -> float | None:
        """Give back all that `acquire` took, and see it gone. Returns its cost in dollars."""

    # What it says about itself.

    def launch(self, plan: Plan) -> Launch:
        """Its additions to the job. Raises InputError for an option that it cannot honour."""

    def describe(self, plan: Plan, folder: str) -> str:
        """What would be submitted, for a dry run."""

    def scheduler_log(self, attempt: Attempt) -> Sequence[str]:
        """Remote files with the scheduler's own words about the attempt, to end its log."""

    def scheduler_reports(self, attempt: Attempt) -> Mapping[str, str]:
        """Remote files that are evidence of their own, by the name that each gets there."""

    async def strangers(self, key: str) -> Sequence[str]:
        """Live things that bear the run's name but are not ours. They are never touched."""

    async def live_keys(self) -> frozenset[str]:
        """The runs that have something queued or running."""

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        """Release what runs acquired and can no longer be using."""

    async def preflight(self, resources: Resources) -> Sequence[Check]: ...


@runtime_checkable
class CountsGpus(Protocol):
    """For a back end whose GPUs are there before a run asks for them."""

    async def gpus(self) -> GpuReport:
        """Raises InfrastructureError if it could not look, and never reports 0 instead."""
