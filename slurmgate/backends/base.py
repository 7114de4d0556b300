"""The protocol between the controller and a back end."""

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
    """A location that has a workspace: a permanent cluster, or a machine rented for one attempt."""

    name: str


class UnansweredError(InfrastructureError):
    """The scheduler did not answer, so nothing is known about the state of any job."""


class CannotStartError(InfrastructureError):
    """The workload will never start, however long the queue timeout is."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.detail)
        self.stop = stop

    @classmethod
    def because(cls, detail: str) -> "CannotStartError":
        return cls(Stop(Cause.CANNOT_START, printable(detail)))


class Backend(Protocol):
    """Runs attempts on one kind of cluster.

    A run calls `acquire`, `open`, `start`, `observe`, `stop` and `release`, in that order. A later
    command calls `find` in place of `acquire`. Each of these seven may be cancelled or repeated at
    any point, because a controller can be interrupted anywhere.
    """

    name: str
    # Whether the workspace still exists after `release`. If it does, a controller's commands
    # share one back end object. Otherwise each command gets its own.
    keeps_workspace: bool

    # The steps of a run.

    async def find(self, key: str) -> Place | None:
        """Return where to look for the run, or None if it has no machine that is ready."""

    async def acquire(self, plan: Plan, attempt: int, notify: Notify) -> Place:
        """Get a place for the attempt. The controller cancels this at the queue timeout."""

    async def open(self, place: Place) -> Workspace:
        """Connect to the place, and return its workspace."""

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        """Keep working until the attempt has started, or raise CannotStartError.

        Call `task_status.started()` once the job would start even with no controller attached.
        """

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        """Return every job of the attempt, from a query made after `since` on trio's clock."""

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        """Cancel the run's jobs, up to those of this attempt, and wait until they have ended."""

    async def release(self, key: str) -> float | None:
        """Free all that `acquire` took, confirm that it is gone, and return any cost in dollars."""

    # Checks, descriptions and clean-up.

    def launch(self, plan: Plan) -> Launch:
        """Return what this back end adds to the job. Raise InputError for an unsupported option."""

    def describe(self, plan: Plan, folder: str) -> str:
        """Return the text that a dry run shows: what would be submitted."""

    def scheduler_log(self, attempt: Attempt) -> Sequence[str]:
        """List the remote files with the scheduler's messages, which are appended to the log."""

    def scheduler_reports(self, attempt: Attempt) -> Mapping[str, str]:
        """Map names in the evidence to the remote files that are collected under them."""

    async def strangers(self, key: str) -> Sequence[str]:
        """List live jobs or machines that have the run's name but are not ours, to report only."""

    async def live_keys(self) -> frozenset[str]:
        """Return the keys of the runs that have something queued or running."""

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        """Free whatever runs acquired and can no longer be using."""

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        """Check that a run with these resources could start, without starting one."""


@runtime_checkable
class CountsGpus(Protocol):
    """A back end that can list its GPUs without starting a run."""

    async def gpus(self) -> GpuReport:
        """Report the GPUs. If they cannot be read, raise InfrastructureError; never report 0."""
