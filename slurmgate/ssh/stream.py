"""Run a command at the end of a pinned route, as a trio byte stream.

asyncssh runs on its own asyncio thread. Bytes cross between the threads through two socket pairs,
one for each direction. So the kernel provides the back-pressure and the wake-ups, and a cancelled
read cannot lose data.
"""

import asyncio
import socket

import trio

from slurmgate.model.errors import SlurmgateError
from slurmgate.model.text import printable
from slurmgate.ssh import failures, handshake, loop
from slurmgate.ssh.loop import asyncssh
from slurmgate.ssh.routes import Route

_CHUNK_BYTES = 256 * 1024
STDERR_TAIL_BYTES = 2048

_BUFFER_BYTES = 512 * 1024


class SshStream(trio.abc.HalfCloseableStream):
    """The command's standard input and output."""

    def __init__(self, session: "_Session", upload: socket.socket, download: socket.socket) -> None:
        self._session = session
        self._upload = trio.SocketStream(trio.socket.from_stdlib_socket(upload))
        self._download = trio.SocketStream(trio.socket.from_stdlib_socket(download))

    @property
    def host_keys(self) -> tuple[tuple[str, str], ...]:
        """("host:port", "SHA256:...") for each hop, as it was presented."""
        return self._session.host_keys

    def stderr_tail(self) -> str:
        """The last 2 KB of the command's standard error. It is untrusted text."""
        return self._session.stderr.decode(errors="replace")

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await self._upload.send_all(data)
        except trio.BrokenResourceError:
            raise self._broken() from None

    async def wait_send_all_might_not_block(self) -> None:
        await self._upload.wait_send_all_might_not_block()

    async def send_eof(self) -> None:
        await self._upload.send_eof()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        data = await self._download.receive_some(_CHUNK_BYTES if max_bytes is None else max_bytes)
        if not data and not self._session.ended:
            raise self._broken()
        return data

    async def aclose(self) -> None:
        """Drop every hop now. Input that the far side has not yet received is lost."""
        self._close()
        await trio.lowlevel.checkpoint()

    def _close(self) -> None:
        loop.call_soon(self._session.abort)
        self._upload.socket.close()
        self._download.socket.close()

    def _broken(self) -> trio.BrokenResourceError:
        reason = (
            "the command ended" if self._session.ended else printable(self._session.failure, 300)
        )
        return trio.BrokenResourceError(f"SSH to {self.host_keys[-1][0]}: {reason}")


async def open_stream(route: Route, command: str, *, timeout: float = 20) -> SshStream:
    """Connect to each hop, check its host key, and run `command` on the last, within `timeout`.

    Raises RefusedError for a host key, ConnectionLostError where another try may help, and
    InfrastructureError where it will not.
    """
    await trio.lowlevel.checkpoint()
    upload, upload_end = socket.socketpair()
    download, download_end = socket.socketpair()
    session = _Session(upload_end, download_end)
    stream = SshStream(session, upload, download)
    try:
        await loop.run(session.open(route, command, timeout))
    except BaseException:
        stream._close()
        raise
    return stream


class _Session(asyncssh.SSHClientSession[bytes]):
    """The asyncio side of a stream: the hops, one exec channel and two local sockets.

    Other threads may read the public attributes. Methods run on the private loop only.
    """

    def __init__(self, upload: socket.socket, download: socket.socket) -> None:
        self.host_keys: tuple[tuple[str, str], ...] = ()
        self.stderr = b""
        self.ended = False  # True once the far side has said that there is no more output
        self.failure = "the connection was closed"
        self._connections: list[asyncssh.SSHClientConnection] = []
        self._channel: asyncssh.SSHClientChannel[bytes] | None = None
        self._upload, self._download = _Upload(self, upload), _Download(self, download)

    async def open(self, route: Route, command: str, timeout: float) -> None:
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            await self._download.attach()
            name = await self._open_hops(route, deadline)
            await self._open_channel(command, name, deadline)
        except BaseException:
            self.abort()
            raise

    async def _open_hops(self, route: Route, deadline: float) -> str:
        connection, name = None, ""
        for number, hop in enumerate(route.hops, start=1):
            name = f"{'login' if number == len(route.hops) else 'jump'} host {hop.address}"
            try:
                async with asyncio.timeout_at(deadline):
                    connection, fingerprint = await handshake.open_hop(hop, name, connection)
            except SlurmgateError:
                raise
            except Exception as error:
                raise failures.explain_hop(error, hop, name) from error
            self._connections.append(connection)
            self.host_keys += ((hop.address, fingerprint),)
        return name

    async def _open_channel(self, command: str, name: str, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self._connections[-1].create_session(
                    lambda: self,
                    command,
                    encoding=None,
                    request_pty=False,
                    window=handshake.WINDOW_BYTES,
                    max_pktsize=handshake.PACKET_BYTES,
                )
        except (OSError, asyncssh.Error) as error:
            raise failures.explain_session(error, name) from error
        await self._upload.attach()

    def abort(self) -> None:
        """Drop every hop at once, without waiting for any peer."""
        self._hang_up()
        self._download.abort()

    def _hang_up(self) -> None:
        self._channel = None
        while self._connections:
            self._connections.pop().abort()
        self._upload.abort()

    # Called by the local sockets.

    def send(self, data: bytes | None) -> None:
        """Send input to the command. None means the end of input."""
        try:
            if self._channel is None:
                raise BrokenPipeError
            if data is None:
                self._channel.write_eof()
            else:
                self._channel.write(data)
        except BrokenPipeError:
            self._upload.abort()

    def hold_output(self, hold: bool) -> None:
        if self._channel and hold:
            self._channel.pause_reading()
        elif self._channel:
            self._channel.resume_reading()

    # Called by asyncssh.

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan
        chan.set_write_buffer_limits(_BUFFER_BYTES)

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if datatype is not None:
            self.stderr = (self.stderr + data)[-STDERR_TAIL_BYTES:]
        elif transport := self._download.transport:
            transport.write(data)

    def eof_received(self) -> bool:
        self.ended = True
        self._download.finish()
        return True  # the command may go on reading

    def pause_writing(self) -> None:
        if transport := self._upload.transport:
            transport.pause_reading()

    def resume_writing(self) -> None:
        if transport := self._upload.transport:
            transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is not None:
            self.failure = str(exc) or type(exc).__name__
        # Wait one turn of the loop, to tell a closed channel from a lost connection.
        asyncio.get_running_loop().call_soon(self._channel_closed)

    def _channel_closed(self) -> None:
        # A channel that closes while its output is held back skips `eof_received`.
        if self._channel and self._channel.get_returncode() is not None:
            self.ended = self.ended or not self._connections[-1].is_closed()
        self._hang_up()
        self._download.finish()


class _LocalSocket(asyncio.Protocol):
    def __init__(self, session: _Session, sock: socket.socket) -> None:
        self.transport: asyncio.Transport | None = None
        self._session = session
        self._unattached: socket.socket | None = sock
        self._aborted = False

    async def attach(self) -> None:
        sock, self._unattached = self._unattached, None
        if sock is not None:
            await asyncio.get_running_loop().create_connection(lambda: self, sock=sock)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        transport.set_write_buffer_limits(_BUFFER_BYTES)
        if self._aborted:
            self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.transport = None

    def abort(self) -> None:
        self._aborted = True
        if self._unattached is not None:
            self._unattached.close()
        if self.transport is not None:
            self.transport.abort()
        self._unattached = self.transport = None


class _Upload(_LocalSocket):
    def data_received(self, data: bytes) -> None:
        self._session.send(data)

    def eof_received(self) -> None:
        self._session.send(None)


class _Download(_LocalSocket):
    def finish(self) -> None:
        """Close once the reader has taken what already arrived."""
        if self.transport is not None:
            self.transport.close()

    def pause_writing(self) -> None:
        self._session.hold_output(True)

    def resume_writing(self) -> None:
        # Resume on the next turn: asyncio is in the middle of a write, and more output may close
        # the socket.
        asyncio.get_running_loop().call_soon(self._session.hold_output, False)

    def eof_received(self) -> None:
        self._session.abort()  # the stream was dropped without being closed
