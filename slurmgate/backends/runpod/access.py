"""SSH to pods, with a pinned host key, at whatever address each has at the moment."""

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
        """With its address, which no list has. If the pod has gone, the next list tells."""
        if own.pod.address or own.pod.is_dead:
            return own
        return OwnPod(await self._api.pod(own.id) or own.pod, own.marker)

    async def workspace(self, own: OwnPod) -> Workspace:
        connector = _PodConnector(self._settings, self._api, own)
        agent = self._connections.agent(
            ("runpod", own.id), lambda: Transport(connector.name, connector.open)
        )
        await agent.connection.freshen()  # a pod that was booting has earned no long back-off
        return await Workspace.at(agent, DEFAULT_ROOT)

    async def holds_run(self, own: OwnPod) -> bool:
        """Raises InfrastructureError if the pod has an address and cannot be asked."""
        if own.pod.address is None:
            return False
        return await (await self.workspace(own)).find(own.marker.key) is not None

    async def is_abandoned(self, own: OwnPod) -> bool:
        """Whether its watchdog has given up on the controller. A silent pod has not said so."""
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
            # Ports are handed on, so another pod answered at the one that ours had just left.
            raise ConnectionLostError(f"The address of {self.name} has changed.") from None
        except (InfrastructureError, InputError) as error:
            raise ConnectionLostError(str(error)) from None  # its sshd may not be up yet

    async def _look_up(self) -> Address | None:
        """The last known address, if the API is down: that must not cut a run off from its pod."""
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
