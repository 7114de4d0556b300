"""Open the TCP connection to the first hop. This runs on the private asyncio loop."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

# A dead address, often the IPv6 one, must leave time for the next.
_SECONDS_PER_ADDRESS = 4


class _PromptAcks(asyncio.Protocol):
    """Acknowledges what arrives at once, where the system allows that.

    sshd leaves Nagle's algorithm on during the handshake, so a delayed acknowledgement holds back
    its next message for 40 ms.
    """

    def __init__(self, inner: asyncio.Protocol, sock: socket.socket) -> None:
        self.inner, self._socket = inner, sock

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.inner.data_received(data)
        with contextlib.suppress(AttributeError, OSError):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self.inner.connection_lost(exc)


async def connect(factory: Callable[[], Any], host: str, port: int) -> tuple[Any, Any]:
    """Connect like asyncio's `create_connection`, which can leak a socket when it is cancelled."""
    sock = await _first_to_answer(host, port)
    loop = asyncio.get_running_loop()
    transport, acks = await loop.create_connection(lambda: _PromptAcks(factory(), sock), sock=sock)
    return transport, acks.inner


async def _first_to_answer(host: str, port: int) -> socket.socket:
    *others, last = await asyncio.get_running_loop().getaddrinfo(
        host, port, type=socket.SOCK_STREAM
    )
    for family, *_, address in others:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_SECONDS_PER_ADDRESS):
                return await _connected(family, address)
    return await _connected(last[0], last[-1])


async def _connected(family: int, address: tuple[Any, ...]) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, address)
    except BaseException:
        sock.close()
        raise
    return sock
