"""The verbs that are the same wherever a machine is made for one attempt, and dies with it."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import trio

from slurmgate.backends import keeper
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Place
from slurmgate.model.errors import WorkspaceGoneError
from slurmgate.model.plan import Plan
from slurmgate.workspace.folders import Workspace

M = TypeVar("M")  # what the back end knows of one machine

_TIME_TO_COLLECT = 3600


def latest_end(plan: Plan, now: float) -> int:
    """When no controller can need a machine any longer that is asked for now."""
    longest = max(plan.controller_timeout, plan.queue_timeout + plan.time_limit)
    return round(now + longest + _TIME_TO_COLLECT)


class EphemeralBackend(ABC, Generic[M]):
    """Serves one command: it releases what that acquired, or with nothing acquired, the key's."""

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
        """With no attempt in hand there is no job to signal, and `release` ends the machine."""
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
