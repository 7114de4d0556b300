"""What is common to the back ends that rent a machine for one attempt."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import trio

from slurmgate.backends import keeper
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import REMIND_EVERY, Place
from slurmgate.model.errors import InfrastructureError, WorkspaceGoneError
from slurmgate.model.events import Notify, Waiting
from slurmgate.model.plan import Plan
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.folders import Workspace

T = TypeVar("T")
M = TypeVar("M")  # what the back end knows of one machine

_TIME_TO_COLLECT = 3600


def latest_end(plan: Plan, now: float) -> int:
    """Return the time after which no controller can still need a machine rented now."""
    longest = max(plan.controller_timeout, plan.queue_timeout + plan.time_limit)
    return round(now + longest + _TIME_TO_COLLECT)


async def try_each(
    items: Iterable[T], act: Callable[[T], Awaitable[None]]
) -> list[tuple[T, InfrastructureError]]:
    """Act on all items at once, and return the failures, so that one does not stop the rest."""
    failures = []

    async def try_one(item: T) -> None:
        try:
            await act(item)
        except InfrastructureError as error:
            failures.append((item, error))

    async with open_tasks() as tasks:
        for item in items:
            tasks.start_soon(try_one, item)
    return failures


class EphemeralBackend(ABC, Generic[M]):
    """The base of a back end whose workspace disappears with its machine.

    One object serves one command. It releases what that command acquired or, if it acquired
    nothing, all that belongs to the run key.
    """

    keeps_workspace = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._machines: dict[str, M] = {}  # by the name of their place
        self._opened: dict[Workspace, M] = {}

    @abstractmethod
    async def _connect(self, machine: M, /) -> Workspace: ...

    @abstractmethod
    def _job_id(self, machine: M, /) -> str: ...

    async def open(self, place: Place) -> Workspace:
        machine = self._machines[place.name]
        workspace = await self._connect(machine)
        self._opened[workspace] = machine
        return workspace

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        await keeper.start(attempt, self._job_id(self._machine_of(attempt)))
        task_status.started()
        await keeper.until_ended(attempt)

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        """Stop the attempt's job. Without an attempt do nothing: `release` ends the machine."""
        if attempt:
            with contextlib.suppress(WorkspaceGoneError):
                await keeper.stop(attempt)

    def scheduler_log(self, attempt: Attempt) -> Sequence[str]:
        return keeper.scheduler_log(attempt)

    def scheduler_reports(self, attempt: Attempt) -> Mapping[str, str]:
        return {}

    def _offer(self, place: Place, machine: M) -> Place:
        self._machines[place.name] = machine
        return place

    def _machine_of(self, attempt: Attempt) -> M:
        return self._opened[attempt.folder.run.workspace]


class WaitReporter:
    """Tells the user why a machine is not ready: when the reason changes, and once a minute."""

    def __init__(self, queue_timeout: float, notify: Notify) -> None:
        self._queue_timeout, self._notify = queue_timeout, notify
        self._began = self._said_at = trio.current_time()
        self._said: tuple[str | None, str] | None = None

    @property
    def seconds(self) -> float:
        return trio.current_time() - self._began

    def explain(self, where: str | None, reason: str, explanation: str) -> None:
        now = trio.current_time()
        if self._said != (where, reason) or now >= self._said_at + REMIND_EVERY:
            self._said, self._said_at = (where, reason), now
            left = max(self._queue_timeout - self.seconds, 0)
            self._notify(Waiting(where, reason, explanation.rstrip("."), left))

    async def pause(self, first: float, longest: float, growth: float) -> None:
        """Sleep before the next poll: `first` seconds, plus `growth` times the wait so far."""
        await trio.sleep(min(first + self.seconds * growth, longest))
