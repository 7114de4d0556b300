"""The connections that one controller holds. Runs that go to the same account share one."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import trio

from slurmgate.workspace.agent_client import AgentClient, AgentConnection
from slurmgate.workspace.transport import Transport

T = TypeVar("T")


class Connections:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._connections: dict[Hashable, AgentConnection] = {}
        self._clients: dict[Hashable, Any] = {}

    def agent(
        self, name: Hashable, transport: Callable[[], Transport], uid: int | None = None
    ) -> AgentClient:
        """Return a client for the shared connection of this name, which opens on first use."""
        if name not in self._connections:
            self._connections[name] = AgentConnection(self._nursery, transport(), uid)
        return AgentClient(self._connections[name])

    def client(self, account: Hashable, make: Callable[[], T]) -> T:
        """Return the account's one API client. Its rate limit and credentials are shared."""
        if account not in self._clients:
            self._clients[account] = make()
        client: T = self._clients[account]
        return client

    def close(self, name: Hashable) -> None:
        if connection := self._connections.pop(name, None):
            connection.close()

    def close_all(self) -> None:
        for name in list(self._connections):
            self.close(name)
