"""Connects to pods over SSH, with a pinned host key, at each pod's current address."""

import contextlib

import trio

from slurmgate.backends.connections import Connections
from slurmgate.backends.runpod import ownership
from slurmgate.backends.runpod.api import Api
from slurmgate.backends.runpod.ownership import OwnPod
from slurmgate.backends.runpod.pods import Address
from slurmgate.backends.runpod.settings import PodSettings
from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    InputError,
    RefusedError,
    WorkspaceGoneError,
)
from slurmgate.ssh.routes import direct_route
from slurmgate.workspace.agent_client import Range, read_ranges
from slurmgate.workspace.folders import DEFAULT_ROOT, Workspace
from slurmgate.workspace.transport import Stream, Transport, pinned_ssh

_LOOK_UP = 5.0


class PodAccess:
    def __init__(self, settings: PodSettings, api: Api, connections: Connections) -> None:
        self._settings, self._api, self._connections = settings, api, connections

    async def locate(self, own: OwnPod) -> OwnPod:
        """Add the pod's address, which lists omit. A pod that is gone is returned unchanged."""
        if own.pod.address or own.pod.is_dead:
            return own
        return OwnPod(await self._api.pod(own.id) or own.pod, own.marker)

    async def workspace(self, own: OwnPod) -> Workspace:
        connector = _PodConnector(self._settings, self._api, own)
        agent = self._connections.agent(
            ("runpod", own.id), lambda: Transport(connector.name, connector.open)
        )
        await agent.connection.freshen()  # drop the back-off from while the pod was booting
        return await Workspace.at(agent, DEFAULT_ROOT)

    async def holds_run(self, own: OwnPod) -> bool:
        """Whether the pod has the run's folder. Raises InfrastructureError if it cannot say."""
        if own.pod.address is None:
            return False
        return await (await self.workspace(own)).find(own.marker.key) is not None

    async def is_abandoned(self, own: OwnPod) -> bool:
        """Whether the pod's watchdog has given up on the controller. No answer means no."""
        own = await self.locate(own)
        with contextlib.suppress(InfrastructureError, RefusedError), trio.move_on_after(20):
            if own.pod.address:
                workspace = await self.workspace(own)
                mark = Range(f"{workspace.root}/abandoned", 0, 1)
                return (await read_ranges(workspace.agent, [mark]))[0] is not None
        return False

    def close(self, own: OwnPod) -> None:
        self._connections.close(("runpod", own.id))


class _PodConnector:
    def __init__(self, settings: PodSettings, api: Api, own: OwnPod) -> None:
        self.name = f"pod {own.id}"
        self._settings, self._api, self._own = settings, api, own
        self._address = own.pod.address

    async def open(self) -> Stream:
        address = await self._look_up()
        if address is None:
            raise ConnectionLostError(f"RunPod gives {self.name} no address for SSH.")
        try:
            return await self._transport(address).open()
        except RefusedError:
            if await self._look_up() == address:
                raise
            # RunPod reuses ports, so another pod answered at our pod's old address.
            raise ConnectionLostError(f"The address of {self.name} has changed.") from None
        except (InfrastructureError, InputError) as error:
            raise ConnectionLostError(str(error)) from None  # its sshd may not be up yet

    async def _look_up(self) -> Address | None:
        """Ask for the pod's address. If the API is down use the last one, so the run goes on."""
        with trio.move_on_after(_LOOK_UP):
            try:
                pod = await self._api.pod(self._own.id)
            except InfrastructureError:
                return self._address
            if pod is None or pod.is_dead:
                state = pod.status if pod else "TERMINATED"
                raise WorkspaceGoneError(f"RunPod reports {self.name} as {state}.")
            self._address = pod.address
        return self._address

    def _transport(self, address: Address) -> Transport:
        api_key, marker = self._settings.api_key, self._own.marker
        route = direct_route(
            hostname=address.host,
            port=address.port,
            user=address.username,
            private_key=ownership.client_key(api_key, marker).private,
            host_key=ownership.host_key(api_key, marker).public,
        )
        return pinned_ssh(self.name, route)
