"""A TCP relay on loopback that can be slow, reset its connections or fall silent."""

import contextlib
import queue
import select
import socket
import struct
import threading
import time

_LOOPBACK = "127.0.0.1"
_CHUNK = 64 << 10
_IN_FLIGHT = 1024  # chunks in each direction; far more than SSH's window


class Relay:
    """`delay` is the latency each way. "up" is towards the target, and "down" is back.

    `accepted` counts connections, `carried` bytes by direction, and `fired` the faults that
    `reset_after` and `stall_after` have caused.
    """

    def __init__(self, target_port, *, delay=0, bits_per_second=None):
        self.delay, self.bits_per_second = delay, bits_per_second
        self.accepted = self.fired = 0
        self.carried = {"up": 0, "down": 0}
        self.target_port = target_port
        self._listener = socket.create_server((_LOOPBACK, 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self._lock = threading.RLock()
        self._connections, self._triggers = [], []
        self._busy_until = {"up": 0.0, "down": 0.0}
        self._refusing = self._closed = False
        self._acceptor = _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._closed = True
        self._acceptor.join()
        self._listener.close()
        self.reset()

    def reset(self):
        """Both ends of every present connection get a TCP reset."""
        with self._lock:
            for connection in self._connections:
                connection.ended.set()
            self._connections = []

    def stall(self):
        """Present connections stay open and carry nothing more. New ones work."""
        with self._lock:
            for connection in self._connections:
                connection.stalled = True

    def refuse(self, refusing=True):
        """Reset each new connection at once, or stop doing so."""
        self._refusing = refusing

    def reset_after(self, count, direction):
        """Reset once, when `count` more bytes have gone "up" or "down"."""
        self._after(count, direction, self.reset)

    def stall_after(self, count, direction):
        self._after(count, direction, self.stall)

    def _after(self, count, direction, fault):
        with self._lock:
            self._triggers.append((direction, self.carried[direction] + count, fault))

    def _accept(self):
        while not self._closed:
            if not _is_readable(self._listener, 0.05):
                continue
            client, _ = self._listener.accept()
            self.accepted += 1
            try:
                if self._refusing:
                    raise ConnectionRefusedError
                server = socket.create_connection((_LOOPBACK, self.target_port))
            except OSError:
                _abort(client)
                continue
            with self._lock:
                self._connections.append(_Connection(self, client, server))

    def _arrival(self, size, direction):
        """All connections share the line, and a chunk travels once it has been put on it."""
        with self._lock:
            sending = 8 * size / self.bits_per_second if self.bits_per_second else 0
            sent = max(self._busy_until[direction], time.monotonic()) + sending
            self._busy_until[direction] = sent
        return sent + self.delay

    def _count(self, size, direction):
        """Fires the faults that these bytes reach, before the bytes are delivered."""
        with self._lock:
            self.carried[direction] += size
            for trigger in [t for t in self._triggers if self.carried[t[0]] > t[1]]:
                self._triggers.remove(trigger)
                self.fired += 1
                trigger[2]()


class _Connection:
    def __init__(self, relay, client, server):
        self.stalled, self.ended = False, threading.Event()
        self._relay = relay
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.settimeout(0.05)  # so that each thread notices `ended`
        _spawn(self._carry, client, server)

    def _carry(self, client, server):
        threads = []
        for source, sink, direction in ((client, server, "up"), (server, client, "down")):
            line = queue.Queue(_IN_FLIGHT)
            threads.append(_spawn(self._read, source, line, direction))
            threads.append(_spawn(self._write, sink, line, direction))
        for thread in threads:
            thread.join()
        for end in (client, server):
            (_abort if self.ended.is_set() else socket.socket.close)(end)

    def _read(self, source, line, direction):
        with contextlib.suppress(_EndedError):
            data = None
            while data != b"":
                try:
                    data = self._patiently(source.recv, _CHUNK)
                except OSError:
                    data = b""
                item = (self._relay._arrival(len(data), direction), data)
                self._patiently(line.put, item, True, 0.05)

    def _write(self, sink, line, direction):
        with contextlib.suppress(_EndedError):
            try:
                while True:
                    due, data = self._patiently(line.get, True, 0.05)
                    self.ended.wait(due - time.monotonic())
                    if not data:
                        self._patiently(sink.shutdown, socket.SHUT_WR)
                        return
                    if not self.stalled:
                        self._relay._count(len(data), direction)
                    while data:
                        data = data[self._patiently(sink.send, data) :]
            except OSError:
                self.ended.set()

    def _patiently(self, step, *arguments):
        while not self.ended.is_set():
            if self.stalled:
                self.ended.wait()
                break
            with contextlib.suppress(TimeoutError, queue.Empty, queue.Full):
                return step(*arguments)
        raise _EndedError


class _EndedError(Exception):
    pass


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _abort(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def relayed_config(lab, relay, folder):
    """The lab's ssh config, with its jump hop through `Relay(lab.jump_port)`."""
    folder.mkdir(parents=True, exist_ok=True)
    pins, config = folder / f"known_hosts-{relay.port}", folder / f"ssh_config-{relay.port}"
    pins.write_text(lab.known_hosts.read_text().replace(f":{lab.jump_port} ", f":{relay.port} "))
    text = lab.ssh_config.read_text().replace(f"Port {lab.jump_port}\n", f"Port {relay.port}\n")
    config.write_text(text.replace(str(lab.known_hosts), f'"{pins}"'))
    for path in (pins, config):
        path.chmod(0o600)
    return config


def _is_readable(connection, seconds):
    """select() cannot take the high descriptors of a long chaos campaign."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(1000 * seconds))
