"""Calls to the agent, over a connection that reconnects and checks the uid again each time."""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import trio
from attrs import frozen

from slurmgate.agent.artifacts import RANGE_SIZE
from slurmgate.model import backoff, codec
from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    RefusedError,
    SlurmgateError,
    copy_of,
)
from slurmgate.model.events import Notice
from slurmgate.model.result import HostKey
from slurmgate.model.text import printable
from slurmgate.workspace.channel import (
    Channel,
    GarbledError,
    Hello,
    NoPythonError,
    OtherCommandError,
    Reply,
    SilenceError,
    caller,
)
from slurmgate.workspace.transport import Transport

T = TypeVar("T")

CALL_TIMEOUT = 300.0
BATCH_BYTES = 2 << 20
BATCH_RANGES = 64  # with the longest paths, still well inside a message

_FIRST_CONTACT = 12.0  # a wrong address should fail soon
_OUTAGE = 600.0  # a cluster that has answered before is worth waiting for
_REMEMBER_REFUSAL = 60.0  # seconds; a site may lock an account if many runs keep trying
_SHORT_TRIES = 3
_LOSSES_IN_A_ROW = 30
_SURVIVED_CALL = 0.5  # if the agent lived this long after a call, the call did not kill it
_WAIT = "watch"  # the only operation that may be repeated forever
_STARTS_A_PROCESS = ("run_command", "spawn_job")
_NO_ROOM = ("EAGAIN", "ENOMEM")


class RemoteError(InfrastructureError):
    """An operation failed in the agent. `code` is the errno's name, if it had one."""

    def __init__(self, code: str, text: str, path: str) -> None:
        if code in ("ENOSPC", "EDQUOT"):
            fix = " The disk or quota is full: run `slurmgate gc`, or choose another --remote-root."
        elif code in ("EACCES", "EPERM", "EROFS", "ENOTDIR"):
            fix = " Choose a --remote-root that this account owns and can write to."
        else:
            fix = ""
        super().__init__(printable(f"On the cluster, {path or 'the agent'}: {text}.") + fix)
        self.code, self.path = code, path


class CutShortError(ConnectionLostError):
    """The agent was working and then ended. Some sites kill every process after a while."""


class ProcessLimit:
    """Waits until a process can be started. A login node limits their number for each account."""

    def __init__(self) -> None:
        self._waited = 0.0
        self._pauses = backoff.pauses(0.5, 5.0)

    async def wait(self, words: str) -> None:
        """Pause before another try. Raises InfrastructureError once it has gone on too long."""
        message = printable(f"No process can be started on the cluster ({words}).", 400)
        if self._waited >= _OUTAGE:
            raise InfrastructureError(f"{message} End some of the account's processes there.")
        if not self._waited:
            caller().notify(Notice(f"{message} Asking again.", warning=True))
        pause = next(self._pauses)
        self._waited += pause
        await trio.sleep(pause)


@frozen
class _Failure:
    code: str
    text: str
    path: str


class Connection(Protocol):
    """What AgentClient needs of a connection. The simulator implements it too."""

    host_keys: tuple[HostKey, ...]

    async def hello(self) -> Hello: ...
    async def freshen(self) -> None: ...
    async def exchange(
        self, operation: str, arguments: Sequence[object], payload: bytes, timeout: float
    ) -> Reply: ...


class AgentConnection:
    def __init__(self, nursery: trio.Nursery, transport: Transport, uid: int | None) -> None:
        self.host_keys: tuple[HostKey, ...] = ()
        self._nursery, self._transport, self._uid = nursery, transport, uid
        self._channel: Channel | None = None
        self._hello: Hello | None = None
        self._connecting = trio.Lock()
        self._failure: SlurmgateError | None = None
        self._failures = 0
        self._next_try = -math.inf

    async def hello(self) -> Hello:
        await self._connected()
        assert self._hello
        return self._hello

    async def exchange(
        self, operation: str, arguments: Sequence[object], payload: bytes, timeout: float
    ) -> Reply:
        """Send one request. After ConnectionLostError it may or may not have been carried out."""
        channel = await self._connected()
        asked = trio.current_time()
        with trio.move_on_after(timeout):
            try:
                reply = await channel.call(operation, arguments, payload)
            except ConnectionLostError as error:
                fell_silent = isinstance(error, SilenceError)
                alive_until = channel.last_heard if fell_silent else trio.current_time()
                if isinstance(error, GarbledError) or alive_until - asked < _SURVIVED_CALL:
                    raise
                self._failures = 0
                raise CutShortError(str(error)) from None
            self._failures = 0
            return reply
        raise InfrastructureError(
            f"{self._transport.name} is connected, but did not finish {operation} within "
            f"{timeout:g}s. Its file system may be hanging."
        )

    async def freshen(self) -> None:
        """Prepare for a cancel: drop a stalled channel now, and skip the wait to reconnect."""
        if isinstance(self._failure, ConnectionLostError):
            self._next_try = -math.inf
        self._failures = 0
        if self._channel:
            await self._channel.drop_if_silent(1.0)

    def close(self) -> None:
        if self._channel:
            self._channel.drop(ConnectionLostError("The connection is closed."))

    async def _connected(self) -> Channel:
        give_up = trio.current_time() + (_OUTAGE if self._hello else _FIRST_CONTACT)
        while not self._channel or self._channel.failure:
            async with self._connecting:
                if trio.current_time() >= self._next_try:
                    await self._try_to_connect()
            if self._channel and not self._channel.failure:
                break
            if self._failure and not isinstance(self._failure, ConnectionLostError):
                raise copy_of(self._failure)
            # Always try twice: one stalled try can use up the time though the address is right.
            if self._next_try > give_up and self._failures != 1:
                last = self._channel.failure if self._channel else self._failure
                raise InfrastructureError(str(last))
            # In short steps, because `freshen` may bring the next try forward.
            await trio.sleep_until(min(self._next_try, trio.current_time() + 0.5))
        return self._channel

    async def _try_to_connect(self) -> None:
        if self._channel:
            if not self._channel.failure:
                return
            message = f"{self._channel.failure} Reconnecting to {self._transport.name}."
            caller().notify(Notice(message, warning=True))
            self._channel = None
        self._failures += 1
        try:
            self._channel = await self._open()
            self._failure = None
        except SlurmgateError as failure:
            # If Python started before, the login more likely could not fork this time.
            temporary = bool(self._hello) and isinstance(failure, NoPythonError | OtherCommandError)
            # A shell that was killed after its greeting looks like a forced command, but only once.
            temporary |= isinstance(failure, OtherCommandError) and self._failures < _SHORT_TRIES
            self._failure = ConnectionLostError(str(failure)) if temporary else failure
            if not isinstance(self._failure, ConnectionLostError):
                self._next_try = trio.current_time() + _REMEMBER_REFUSAL
                return
        # Set a pause even after a success, in case the new channel breaks at once.
        pause = backoff.pause(self._failures + 1, 0.1, 20) * random.uniform(0.5, 1.0)
        self._next_try = trio.current_time() + pause

    async def _open(self) -> Channel:
        channel = Channel(await self._transport.open())
        try:
            hello = await channel.start_agent(self._transport)
            if self._uid is not None and hello.uid != self._uid:
                raise RefusedError(
                    f"The account on {self._transport.name} has uid {hello.uid}, not the expected "
                    f"{self._uid}. Check the user in the route, and --expected-uid."
                )
        except BaseException:
            await trio.aclose_forcefully(channel.stream)  # type: ignore[arg-type]
            raise
        self._hello = hello
        presented = (HostKey(*pair) for pair in channel.stream.host_keys)
        self.host_keys = tuple(dict.fromkeys((*self.host_keys, *presented)))
        self._nursery.start_soon(channel.carry)
        return channel


class AgentClient:
    """Typed calls over a connection. Every operation but a command can safely be repeated."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def do(
        self,
        operation: str,
        *arguments: object,
        payload: bytes = b"",
        timeout: float = CALL_TIMEOUT,
    ) -> None:
        await self._call(operation, arguments, payload, timeout, repeat=True)

    async def fetch(self, operation: str, *arguments: object, payload: bytes = b"") -> bytes:
        return (await self._call(operation, arguments, payload, CALL_TIMEOUT, repeat=True))[1]

    async def ask(
        self,
        kind: type[T] | Any,
        operation: str,
        *arguments: object,
        payload: bytes = b"",
        timeout: float = CALL_TIMEOUT,
        repeat: bool = True,
    ) -> T:
        message, _ = await self._call(operation, arguments, payload, timeout, repeat)
        return _parse_reply(message.get("result"), kind, operation)

    async def _call(
        self,
        operation: str,
        arguments: Sequence[object],
        payload: bytes,
        timeout: float,
        repeat: bool,
    ) -> Reply:
        losses = faults = 0
        process_limit = ProcessLimit()
        # An operation that outlasts every agent can never finish, so give up on it eventually.
        patient_until = math.inf if operation == _WAIT else trio.current_time() + _OUTAGE
        while True:
            try:
                reply = await self.connection.exchange(operation, arguments, payload, timeout)
            except ConnectionLostError as error:
                if isinstance(error, CutShortError) and trio.current_time() < patient_until:
                    losses = faults = 0
                else:
                    losses += 1
                faults += isinstance(error, GarbledError)
                if not repeat:
                    raise
                if faults >= _SHORT_TRIES or losses >= _LOSSES_IN_A_ROW:
                    raise InfrastructureError(str(error)) from None
                continue
            if "error" not in reply[0]:
                return reply
            failure = _parse_reply(reply[0]["error"], _Failure, operation)
            if failure.code in _NO_ROOM and operation in _STARTS_A_PROCESS:
                await process_limit.wait(failure.text)  # nothing ran, so even sbatch may go again
                continue
            faults += 1
            if failure.code not in ("ESTALE", "EIO") or faults >= _SHORT_TRIES or not repeat:
                raise RemoteError(failure.code, failure.text, failure.path)
            await trio.sleep(faults)


class Range(NamedTuple):
    path: str
    offset: int
    size: int


async def read_ranges(agent: AgentClient, ranges: Sequence[Range]) -> list[bytes | None]:
    """Read pieces of many remote files in one round trip.

    A piece is shorter than asked if its file ends early, and None if it cannot be read.
    """
    data = await agent.fetch("read_ranges", ranges)
    pieces: list[bytes | None] = []
    at = 0
    for asked in ranges:
        start = at + RANGE_SIZE.size
        size = RANGE_SIZE.unpack_from(data, at)[0] if start <= len(data) else -2
        at = start + max(size, 0)
        if not -1 <= size <= asked.size or at > len(data):
            raise InfrastructureError("The agent's answer to read_ranges is malformed.")
        pieces.append(data[start:at] if size >= 0 else None)
    return pieces


def _parse_reply(data: object, kind: type[T], operation: str) -> T:
    try:
        return codec.structure(data, kind)
    except ValueError as error:
        detail = printable(str(error), 200)
        raise InfrastructureError(
            f"The agent's answer to {operation} is malformed ({detail})."
        ) from None
