"""What is common to the back ends with a permanent cluster, whose workspace outlives its runs."""

from collections.abc import Mapping, Sequence

import trio

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Place
from slurmgate.backends.connections import Connections
from slurmgate.model.clusters import Machine
from slurmgate.model.events import Notice, Notify
from slurmgate.model.plan import Plan
from slurmgate.model.result import Removal
from slurmgate.model.settings import Settings, integer, text
from slurmgate.model.text import printable
from slurmgate.model.units import parse_size
from slurmgate.workspace.channel import caller
from slurmgate.workspace.folders import DEFAULT_CACHE_SIZE, DEFAULT_ROOT, Workspace
from slurmgate.workspace.transport import to_machine


def _warn(message: str) -> None:
    caller().notify(Notice(printable(message), warning=True))


class PersistentBackend:
    keeps_workspace = True

    def __init__(self, machine: Machine, connections: Connections) -> None:
        self.name = machine.backend
        settings = Settings.of_cluster(machine)
        self._root = settings.get("remote_root", text, DEFAULT_ROOT)
        self._cache_size = settings.get("cache_size", parse_size, DEFAULT_CACHE_SIZE)
        uid = settings.get("expected_uid", integer(0, 2**32), None)
        self._place = Place(machine.ssh_host or "this machine")
        account = (str(machine.ssh_config), machine.ssh_host, uid)
        self.agent = connections.agent(account, lambda: to_machine(machine, _warn), uid)
        self._workspace: Workspace | None = None
        self._opening = trio.Lock()

    async def find(self, key: str) -> Place:
        return self._place

    async def acquire(self, plan: Plan, attempt: int, notify: Notify) -> Place:
        return self._place

    async def open(self, place: Place | None = None) -> Workspace:
        async with self._opening:
            if self._workspace is None:
                self._workspace = await Workspace.at(self.agent, self._root, self._cache_size)
            return self._workspace

    async def release(self, key: str) -> float | None:
        return None  # `acquire` rented nothing

    def scheduler_reports(self, attempt: Attempt) -> Mapping[str, str]:
        return {}

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        return ()
