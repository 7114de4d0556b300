"""The stream to one agent process: start it, carry many calls at once, and notice a stall."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import trio
from attrs import define, field, frozen

from slurmgate.agent import frames
from slurmgate.model import codec
from slurmgate.model.errors import ConnectionLostError, InfrastructureError, InputError, copy_of
from slurmgate.model.events import Notify, ignore
from slurmgate.model.serving import NEEDS_SERVED
from slurmgate.model.text import printable, size_text
from slurmgate.ssh.openssh import may_pass
from slurmgate.workspace import bundle
from slurmgate.workspace.transport import Stream, Transport

PING_EVERY = 4.0
STALLED_AFTER = 16.0

_MAX_NOISE = 1 << 20
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)

Reply = tuple[frames.Message, bytes]


@define(eq=False)
class Caller:
    """The run for which the current task uses a connection, which many runs may share."""

    notify: Notify = ignore
    sent: int = 0
    received: int = 0


_current: ContextVar[Caller] = ContextVar("caller")


def caller() -> Caller:
    return _current.get(None) or Caller()


@contextlib.contextmanager
def calling_as(who: Caller) -> Iterator[None]:
    token = _current.set(who)
    try:
        yield
    finally:
        _current.reset(token)


class GarbledError(ConnectionLostError):
    """What came back is not what an agent sends."""


class SilenceError(ConnectionLostError):
    """The connection is open, but nothing arrives."""


class NoPythonError(InfrastructureError):
    """The login has no Python that can run the agent."""


class OtherCommandError(InfrastructureError):
    """The login worked, but something answered in place of the agent and ended."""


class _EndedError(trio.BrokenResourceError):
    """The far side ended its output, as opposed to a connection that broke."""


@frozen
class Hello:
    uid: int
    host: str
    python: str
    version: str
    cluster_variables: tuple[str, ...] = ()  # those set that would send a job to another cluster


@define
class _Call:
    frame: bytes
    done: trio.Event = field(factory=trio.Event)
    reply: Reply | None = None
    reply_size: int = 0


class Channel:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.failure: ConnectionLostError | None = None
        self.last_heard = trio.current_time()
        self._uncounted = 0
        self._decoder = frames.Decoder()
        self._ids = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._unanswered: set[int] = set()  # includes calls whose caller has stopped waiting
        self._outbox, self._unsent = trio.open_memory_channel[int](math.inf)
        self._scope = trio.CancelScope(shield=True)  # a cancelled run still needs it to clean up

    async def start_agent(self, transport: Transport) -> Hello:
        noise = b""
        with trio.move_on_after(transport.start_timeout):
            try:
                # Nothing is sent before the marker: until then a shell may be the one reading.
                while not (bundle.READY in noise and noise.endswith(b"\n")):
                    noise += await self._receive()
                    _check_noise(transport, noise)
                await self.stream.send_all(bundle.packed())
                caller().sent += len(bundle.packed())
                return await self._read_hello()
            except _BROKEN as error:
                stderr = self.stream.stderr_tail()
                if NEEDS_SERVED in stderr or NEEDS_SERVED.encode() in noise:
                    raise InputError(f"{NEEDS_SERVED}, so it needs --served.") from None
                if isinstance(error, _EndedError) and not may_pass(stderr):
                    _check_answer(transport, noise, stderr)
            raise transport.explain(stderr)
        words = _answer(noise) if transport.is_site_login else ""
        raise ConnectionLostError(
            f"{transport.name} did not start the agent within {transport.start_timeout:g}s. If the "
            "network is sound, a shell start-up file there reads input or starts another shell: "
            "make it do so only in interactive shells."
            + (words and f" Or a forced command is waiting; the login printed: {words}")
        )

    async def _read_hello(self) -> Hello:
        try:
            while True:
                for message, _ in self._decoder.feed(await self._receive()):
                    return codec.structure(message.get("result"), Hello)
        except (frames.FrameError, ValueError) as error:
            raise _garbled(error) from None

    async def carry(self) -> None:
        """Move frames until the stream fails or is dropped."""
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    nursery.start_soon(self._read)
                    nursery.start_soon(self._keep_alive)
        finally:
            self.drop(ConnectionLostError("The connection is closed."))
            await trio.aclose_forcefully(self.stream)  # type: ignore[arg-type]

    def drop(self, failure: ConnectionLostError) -> None:
        self.failure = self.failure or failure
        self._scope.cancel()
        for call in self._calls.values():
            call.done.set()

    async def call(self, operation: str, arguments: Sequence[object], payload: bytes) -> Reply:
        """Send a request and await its reply. Safe to cancel, since only `_write` sends."""
        number = next(self._ids)
        message = {"id": number, "op": operation, "args": arguments}
        try:
            call = self._calls[number] = _Call(frames.encode(message, payload))
        except frames.FrameError:
            raise InfrastructureError(
                f"The request to {operation} is over {size_text(frames.MAX_MESSAGE)}, the most "
                "that the agent takes. Shorten the script, variables or patterns."
            ) from None
        try:
            if not self.failure:
                caller().sent += len(call.frame)
                self._outbox.send_nowait(number)
                await call.done.wait()
        finally:
            del self._calls[number]
        if call.reply is None:
            assert self.failure
            raise copy_of(self.failure)
        caller().received += call.reply_size
        return call.reply

    async def _write(self) -> None:
        with contextlib.suppress(*_BROKEN):
            async for number in self._unsent:
                if call := self._calls.get(number):
                    frame, call.frame = call.frame, b""
                    self._unanswered.add(number)
                    await self.stream.send_all(frame)
        self.drop(ConnectionLostError("The connection was lost."))

    async def _read(self) -> None:
        try:
            while True:
                for message, payload in self._decoder.feed(await self._receive()):
                    number = message.get("id")
                    # Otherwise a stream of unrelated frames would look like a live agent.
                    if type(number) is not int or number not in self._unanswered:
                        raise frames.FrameError("it answers no request")
                    self._unanswered.remove(number)
                    if call := self._calls.get(number):
                        call.reply = message, payload
                        call.reply_size, self._uncounted = self._uncounted, 0
                        call.done.set()
        except frames.FrameError as error:
            self.drop(_garbled(error))
        except _BROKEN:
            self.drop(ConnectionLostError("The connection was lost."))

    async def _keep_alive(self) -> None:
        while True:
            await trio.sleep(PING_EVERY)
            await self.drop_if_silent(STALLED_AFTER - PING_EVERY)

    async def drop_if_silent(self, timeout: float) -> None:
        """Send a ping, and drop the channel if nothing at all arrives in time."""
        asked = trio.current_time()
        with trio.move_on_after(timeout), contextlib.suppress(ConnectionLostError):
            await self.call("ping", (), b"")
        if self.last_heard < asked:
            self.drop(SilenceError("The connection fell silent."))

    async def _receive(self) -> bytes:
        data = await self.stream.receive_some(1 << 20)
        if not data:
            raise _EndedError
        self.last_heard = trio.current_time()
        self._uncounted += len(data)
        return bytes(data)


def _check_noise(transport: Transport, noise: bytes) -> None:
    if bundle.NO_PYTHON in noise:
        raise NoPythonError(
            f"There is no Python 3.6 or later on {transport.name}. {transport.python_advice}"
        )
    if len(noise) > _MAX_NOISE:
        raise InfrastructureError(
            f"The login on {transport.name} printed over 1 MiB before the agent started. Make the "
            "shell's start-up files quiet for non-interactive logins."
        )


def _check_answer(transport: Transport, noise: bytes, stderr: str) -> None:
    if transport.is_site_login and _answer(noise):
        words = _answer(noise + b"\n" + stderr.encode()[-300:])
        raise OtherCommandError(
            f"The login to {transport.name} worked, but it did not run slurmgate's command. It "
            f"answered: '{words}'. That is usually a forced command (ForceCommand, or command= on "
            "the key) or a restricted shell. Ask the site for a login that may run sh and Python."
        )


def _answer(noise: bytes) -> str:
    """Return the end of what came in place of the agent, without an echo of our long command."""
    if bundle.READY in noise:
        return ""
    words = " ".join(noise.decode(errors="replace").split()).replace(bundle.SCRIPT, "...")
    return printable(words[-600:])


def _garbled(error: Exception) -> GarbledError:
    return GarbledError(
        f"The agent's reply was garbled ({printable(str(error), 200)}). Check that nothing in the "
        "account's shell start-up files keeps printing."
    )
