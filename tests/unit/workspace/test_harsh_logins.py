"""A login node that kills the agent again and again, or has no room for another process."""

import contextlib
import errno
import os
import sys

import pytest
import trio

from slurmgate.agent import frames, server
from slurmgate.backends.kubectl import KubectlError
from slurmgate.model.errors import ConnectionLostError, InfrastructureError
from slurmgate.model.tasks import open_tasks
from slurmgate.ssh.failures import explain_session
from slurmgate.ssh.loop import asyncssh
from slurmgate.ssh.openssh import explain_failure
from slurmgate.workspace import agent_client, bundle
from slurmgate.workspace.commands import run_command
from slurmgate.workspace.transport import Transport, open_process

HELLO = {"uid": 1000, "host": "h", "python": "p", "version": "3"}
ANSWER = {"result": {"status": 0, "stdout": "7\n", "stderr": ""}}


class Login:
    """An agent's stream on the mock clock. `answer` gives each reply, or None for none yet."""

    host_keys = ()

    def __init__(self, answer, life=1e9, greeting=bundle.READY):
        self._answer, self._killed_at = answer, trio.current_time() + life
        self._say, self._said = trio.open_memory_channel(100)
        self._say.send_nowait(greeting + b"\n")

    async def send_all(self, data):
        if data == bundle.packed():
            self._say.send_nowait(frames.encode({"id": 0, "result": HELLO}))
            return
        ((request, _),) = frames.Decoder().feed(data)
        if reply := {"result": None} if request["op"] == "ping" else self._answer():
            self._say.send_nowait(frames.encode(reply | {"id": request["id"]}))

    async def receive_some(self, max_bytes=None):
        with trio.move_on_at(self._killed_at):
            return await self._said.receive()
        return b""

    async def aclose(self):
        pass

    def stderr_tail(self):
        return ""


@contextlib.asynccontextmanager
async def connected(log_in):
    async def start():
        return log_in()

    async with open_tasks() as tasks:
        connection = agent_client.AgentConnection(tasks, Transport("the login", start), 1000)
        try:
            yield agent_client.AgentClient(connection)
        finally:
            connection.close()


def until(seconds, before, after=ANSWER):
    return lambda: before if trio.current_time() < seconds else after


@pytest.mark.parametrize("life", [2, 20])
async def test_a_quiet_job_outlasts_any_number_of_killed_agents(autojump_clock, life):
    logins = []

    def log_in():
        logins.append(Login(lambda: ANSWER if len(logins) > 70 else None, life))
        return logins[-1]

    async with connected(log_in) as agent:
        await agent.do("watch")
    assert trio.current_time() <= 71 * life, "each reconnect is prompt"


@pytest.mark.parametrize(("operation", "life"), [("watch", 0.01), ("materialize", 20)])
async def test_an_agent_that_dies_at_once_or_never_finishes_its_work_is_an_error(
    autojump_clock, operation, life
):
    with trio.fail_after(1800):
        async with connected(lambda: Login(lambda: None, life)) as agent:
            with pytest.raises(InfrastructureError, match="connection was lost"):
                await agent.do(operation)


def failed_fork(number):
    return server._failure(OSError(number, os.strerror(number)))


def wrapper_says(words, status=254):
    return {"result": {"status": status, "stdout": "", "stderr": words + "\n"}}


NO_ROOM = {
    "EAGAIN": failed_fork(errno.EAGAIN),
    "ENOMEM": failed_fork(errno.ENOMEM),
    "bash": wrapper_says("/usr/bin/squeue: fork: Resource temporarily unavailable"),
    "dash": wrapper_says("/usr/bin/squeue: 3: Cannot fork", 2),
    "tcsh": wrapper_says("No more processes.", 1),
    "an empty success": wrapper_says("/usr/bin/squeue: 3: Cannot fork", 0),
}


@pytest.mark.parametrize("refusal", NO_ROOM.values(), ids=NO_ROOM)
async def test_a_command_is_asked_again_until_there_is_room_but_not_for_ever(
    autojump_clock, refusal
):
    async with connected(lambda: Login(until(20, refusal))) as agent:
        assert (await run_command(agent, ["squeue"])).stdout == "7\n"
    async with connected(lambda: Login(lambda: refusal)) as agent:
        with pytest.raises(InfrastructureError, match="No process can be started"):
            await run_command(agent, ["squeue"])


async def test_sbatch_goes_again_only_if_it_is_sure_not_to_have_run(autojump_clock):
    async with connected(lambda: Login(until(20, NO_ROOM["EAGAIN"]))) as agent:
        assert (await run_command(agent, ["sbatch"], repeat=False)).stdout == "7\n"
    replies = [ANSWER, NO_ROOM["bash"]]
    async with connected(lambda: Login(replies.pop)) as agent:
        assert (await run_command(agent, ["sbatch"], repeat=False)).status == 254


async def test_a_python_that_was_there_and_now_does_not_start_is_tried_again(autojump_clock):
    logins = [
        lambda: Login(lambda: ANSWER),
        lambda: Login(None, greeting=bundle.NO_PYTHON),
        lambda: Login(lambda: None, life=1),
    ]
    async with connected(lambda: logins.pop()()) as agent:
        await agent.do("watch")
    assert not logins


@pytest.mark.parametrize(
    "words",
    [
        "exec request failed on channel 0",
        "bash: fork: retry: Resource temporarily unavailable",
        "sh: 1: Cannot fork",
    ],
)
def test_a_login_that_cannot_fork_is_worth_another_try(words):
    assert isinstance(explain_failure("login", words), ConnectionLostError)
    refused = asyncssh.ChannelOpenError(asyncssh.OPEN_REQUEST_SESSION_FAILED, "Request failed")
    assert isinstance(explain_session(refused, "login"), ConnectionLostError)


async def test_so_is_this_machine_when_it_cannot_fork(monkeypatch):
    async def refuse(*arguments, **options):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    monkeypatch.setattr(trio.lowlevel, "open_process", refuse)
    with pytest.raises(ConnectionLostError, match="temporarily unavailable"):
        await open_process([sys.executable])


async def test_a_refusal_on_a_reconnect_reaches_each_caller_as_it_is(autojump_clock):
    logins = [Login(lambda: None, life=1)]

    def log_in():
        if logins:
            return logins.pop()
        raise KubectlError("kubectl get failed: Unauthorized", "Unauthorized")

    async with connected(log_in) as agent:
        for _ in range(2):
            with pytest.raises(KubectlError, match=r"^kubectl get failed: Unauthorized$") as caught:
                await agent.do("watch")
            assert (caught.value.reason, caught.value.exit_code) == ("Unauthorized", 7)
