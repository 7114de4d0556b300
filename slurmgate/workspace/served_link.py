"""Carry one request to `serve`, over as many connections as that takes.

Every request can be repeated. A repeat says how much has arrived, so nothing is shown twice.
"""

import random
from collections.abc import Callable, Sequence
from typing import Protocol

import trio

from slurmgate.agent import frames
from slurmgate.model import backoff, codec, serving
from slurmgate.model.clusters import Machine
from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    InputError,
    RefusedError,
    SlurmgateError,
)
from slurmgate.model.result import HostKey
from slurmgate.model.serving import Message
from slurmgate.model.settings import Settings, integer
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.ssh.openssh import may_pass
from slurmgate.workspace.channel import caller
from slurmgate.workspace.transport import Stream, to_machine

STALLED_AFTER = 16.0

_START_TIMEOUT = 60.0  # Python may start slowly from a shared disk
_FIRST_CONTACT = 12.0
_OUTAGE = 600.0
_LOSSES_IN_A_ROW = 40
_SOUND_CONNECTION = 10.0
_CANCEL_ANSWER = 1.5
_MAX_NOISE = 1 << 20
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


class Receiver(Protocol):
    def progress(self) -> Sequence[str]:
        """The flags that say how much has arrived."""

    def begin(self) -> None:
        """Another answer starts."""

    def take(self, message: Message, payload: bytes) -> None:
        """Raises ValueError for what `serve` never sends."""

    def warn(self, text: str) -> None: ...


class Link:
    def __init__(self, machine: Machine, receiver: Receiver) -> None:
        if machine.ssh_config is None and machine.ssh_host is None:
            raise InputError("--served needs a key to use. Give --ssh-config or --ssh-host.")
        self.host_keys: tuple[HostKey, ...] = ()
        self.has_asked = False  # whether `serve` may have acted on a request
        self._receiver, self._command = receiver, ""
        self._uid = Settings.of_cluster(machine).get("expected_uid", integer(0, 2**32), None)
        self._transport = to_machine(machine, receiver.warn, lambda: self._command)
        self._stream: Stream | None = None
        self._decoder = frames.Decoder()

    async def ask(self, request: Callable[[], Sequence[str]]) -> SlurmgateError | None:
        """Pass the answer to the receiver, and return the error that `serve` ended it with.

        If this is cancelled, the connection stays open for `cancel`.
        """
        losses, give_up = 0, trio.current_time() + (_OUTAGE if self.has_asked else _FIRST_CONTACT)
        while True:
            progress, connected = self._receiver.progress(), None
            try:
                await self._connect([*request(), f"--wire={serving.WIRE}", *progress])
                connected = trio.current_time()
                return await self._follow(serving.HEARTBEAT, STALLED_AFTER)
            except ConnectionLostError as error:
                now = trio.current_time()
                if connected is not None:
                    give_up = now + _OUTAGE
                    if now > connected + _SOUND_CONNECTION or progress != self._receiver.progress():
                        losses = 0
                    self._receiver.warn(f"{error} Reconnecting to {self._transport.name}.")
                losses += 1
                if losses > _LOSSES_IN_A_ROW or (now > give_up and losses > 1):
                    raise InfrastructureError(str(error)) from None
            await trio.sleep(backoff.pause(losses, 0.1, 20) * random.uniform(0.5, 1.0))

    async def cancel(self) -> bool:
        """Cancel the run over the open connection. Returns whether a whole answer came."""
        try:
            return bool(self._stream) and not await self._follow(serving.CANCEL, _CANCEL_ANSWER)
        except ConnectionLostError:
            return False

    async def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await trio.aclose_forcefully(stream)  # type: ignore[arg-type]

    async def _connect(self, words: Sequence[str]) -> None:
        await self.close()
        self._command, self._decoder = " ".join(["slurmgate", *words]), frames.Decoder()
        stream = await self._transport.open()
        try:
            await self._greet(stream)
        except BaseException:
            await trio.aclose_forcefully(stream)  # type: ignore[arg-type]
            raise
        presented = (HostKey(*pair) for pair in stream.host_keys)
        self.host_keys = tuple(dict.fromkeys((*self.host_keys, *presented)))
        self._stream, self.has_asked = stream, True
        self._receiver.begin()

    async def _greet(self, stream: Stream) -> None:
        """Skip what the login prints, and check the account before `serve` does anything."""
        noise, name = b"", self._transport.name
        with trio.move_on_after(max(self._transport.start_timeout, _START_TIMEOUT)):
            try:
                while len(noise) < _MAX_NOISE and (data := await stream.receive_some(1 << 16)):
                    noise += data
                    self._decoder = frames.Decoder()
                    for hello, _ in self._decoder.feed(noise.partition(serving.READY)[2]):
                        self._check_account(str(hello.get("text")))
                        return
            except frames.FrameError as error:
                raise _garbled(error) from None
            except _BROKEN:
                raise ConnectionLostError(f"The connection to {name} was lost.") from None
            raise self._not_served(noise, stream.stderr_tail())
        raise ConnectionLostError(f"`slurmgate serve` on {name} did not answer in time.")

    def _check_account(self, uid: str) -> None:
        if self._uid is not None and uid != str(self._uid):
            raise RefusedError(
                f"The account on {self._transport.name} has uid {printable(uid, 20)}, not the "
                f"expected {self._uid}. Check the user in the route, and --expected-uid."
            )

    def _not_served(self, noise: bytes, stderr: str) -> SlurmgateError:
        words = printable(" ".join((noise.decode(errors="replace") + stderr).split())[-600:])
        if "slurmgate: error: " in words:
            return InputError(f"serve refused: {words.rpartition('slurmgate: error: ')[2]}")
        if not words or may_pass(stderr):
            return ConnectionLostError(f"The connection closed before serve answered. {words}")
        if isinstance(failure := self._transport.explain(stderr), RefusedError):
            return failure  # the user's own ssh refused a host key
        return InfrastructureError(
            f"{self._transport.name} did not answer as `slurmgate serve` does: '{words}'. "
            "Check the key's line in authorized_keys, or leave --served out if it has a shell."
        )

    async def _follow(self, first: bytes, patience: float) -> SlurmgateError | None:
        """Send `first` and then heartbeats, and read until the answer ends."""
        stream = self._stream
        assert stream

        async def beat() -> None:
            await stream.send_all(first)
            while True:
                await trio.sleep(serving.PING_EVERY)
                await stream.send_all(serving.HEARTBEAT)

        try:
            async with open_tasks() as tasks:
                tasks.start_soon(beat)
                end = await self._read(stream, patience)
                tasks.cancel_scope.cancel()
        except (*_BROKEN, trio.TooSlowError, ConnectionLostError) as error:
            await self.close()
            how = "fell silent" if isinstance(error, trio.TooSlowError) else "was lost"
            raise ConnectionLostError(f"The connection {how}.") from None
        await self.close()
        kind = serving.ERRORS.get(end.name, InfrastructureError)
        return kind(printable(end.text)) if end.name else None

    async def _read(self, stream: Stream, patience: float) -> Message:
        data: bytes | bytearray = b""  # the decoder may hold frames already
        while True:
            try:
                for fields, payload in self._decoder.feed(bytes(data)):
                    if (message := codec.structure(fields, Message)).kind == "end":
                        return message
                    if message.kind == "cancelling":
                        patience = STALLED_AFTER
                    self._receiver.take(message, payload)
            except (frames.FrameError, ValueError) as error:
                raise _garbled(error) from None
            with trio.fail_after(patience):
                if not (data := await stream.receive_some(1 << 20)):
                    raise trio.BrokenResourceError
            caller().received += len(data)


def _garbled(error: Exception) -> InfrastructureError:
    return InfrastructureError(
        f"The answer of serve is malformed ({printable(str(error), 200)}). Check that nothing in "
        "the account's shell start-up files keeps printing, and that both ends have one version."
    )
