"""One controller process's link to the agent, whose file operations really happen."""

import json

import trio

from slurmgate.agent import server
from slurmgate.model.errors import ConnectionLostError
from slurmgate.workspace.agent_client import AgentClient
from slurmgate.workspace.channel import Hello
from tests.simulation.scheduler import UID

_WRITES = ("mark", "store")


class KilledError(Exception):
    """Unwinds a controller that is dead. Nothing that it does on the way has any effect."""


class Connection:
    """Stands in for `Connections` too, since a process has only this one."""

    host_keys = ()

    def __init__(self, world):
        self.dead = False
        self.loses = None  # the next call's "request" or "reply"
        self.down_until = 0
        self._world = world

    def agent(self, *_):
        return AgentClient(self)

    async def hello(self):
        await self.freshen()
        return Hello(UID, "login", "/usr/bin/python3", "3.6.8")

    async def freshen(self):
        self._check_alive()
        await trio.lowlevel.checkpoint()

    async def exchange(self, operation, arguments, payload, timeout):
        world = self._world
        await self.freshen()
        world.count_call(self)
        while trio.current_time() < self.down_until and not self.dead:
            await trio.sleep(1)
        loses, self.loses = self.loses, None
        if loses == "request":
            raise ConnectionLostError("The connection was lost.")
        # What has been sent is done, whether or not its sender is still there.
        replies, done = [], trio.Event()
        arguments = json.loads(json.dumps(arguments))

        async def serve():
            await trio.sleep(world.schedule.latency)
            replies.append(await self._perform(operation, arguments, payload))
            done.set()

        world.nursery.start_soon(serve)
        if loses:
            await trio.sleep(2 * world.schedule.latency)
        else:
            await done.wait()
        self._check_alive()
        if loses or trio.current_time() < self.down_until:
            raise ConnectionLostError("The connection was lost.")
        return replies[0]

    async def _perform(self, operation, arguments, payload):
        if operation == "run_command":
            status, stdout, stderr = await self._world.scheduler.command(arguments[0])
            return {"result": {"status": status, "stdout": stdout, "stderr": stderr}}, b""
        if operation == "watch":
            return await self._watch(*arguments)
        reply = server.perform({"op": operation, "args": arguments}, payload)
        if operation in _WRITES:
            self._world.disk_changed()
        return reply

    async def _watch(self, folder, seen, interval, timeout):
        deadline = trio.current_time() + timeout
        while True:
            reply = server.perform({"op": "watch", "args": [folder, seen, 0, 0]}, b"")
            if reply[0].get("result", {}).get("version") != seen or trio.current_time() >= deadline:
                return reply
            with trio.move_on_at(deadline):
                await self._world.next_change.wait()
                await trio.sleep(interval / 2)

    def _check_alive(self):
        if self.dead:
            raise KilledError
