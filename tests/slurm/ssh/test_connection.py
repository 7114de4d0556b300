import contextlib
import gc
import hashlib
import random
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest
import trio
import trio.testing

from slurmgate.model.errors import ConnectionLostError, InfrastructureError, RefusedError
from slurmgate.ssh.keys import ClientKey, SshPublicKey
from slurmgate.ssh.pins import Pins
from slurmgate.ssh.routes import Route, direct_route, load_route
from slurmgate.ssh.stream import open_stream
from tests.support.ssh_keys import make_key, ssh_keygen

MIB = 1024 * 1024
EITHER_HOP = pytest.mark.parametrize(("index", "role"), [(0, "jump"), (1, "login")])


@pytest.fixture
def route(lab):
    return load_route(lab.ssh_config, lab.ssh_host)


def changed(route, index, **changes):
    hops = list(route.hops)
    hops[index] = attrs.evolve(hops[index], **changes)
    return Route(tuple(hops))


async def read_all(stream):
    return b"".join([chunk async for chunk in stream])


async def output(route, command):
    async with await open_stream(route, command) as stream:
        return await read_all(stream)


async def failure(route, **options):
    with pytest.raises((RefusedError, InfrastructureError)) as caught:
        await open_stream(route, "true", **options)
    return caught.value


@attrs.define
class Relay:
    """Stands before a lab's port, so that a test can stall or cut the connection."""

    target: int
    port: int = 0
    forwarding: bool = True
    cut: trio.CancelScope = attrs.Factory(trio.CancelScope)
    accepted: trio.Event = attrs.Factory(trio.Event)
    client_left: trio.Event = attrs.Factory(trio.Event)

    async def start(self, nursery):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listeners[0].socket.getsockname()[1]
        await nursery.start(trio.serve_listeners, self._serve, listeners)
        return self

    async def _serve(self, client):
        async with await trio.open_tcp_stream("127.0.0.1", self.target) as server:
            self.accepted.set()
            with self.cut:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._copy, server, client)
                    await self._copy(client, server)
                    self.client_left.set()
                    nursery.cancel_scope.cancel()

    async def _copy(self, source, sink):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                if self.forwarding:
                    await sink.send_all(data)


async def test_a_command_runs_through_the_jump(lab, route):
    async with await open_stream(route, "id -u; echo oops >&2") as stream:
        assert int(await read_all(stream)) == lab.uid
        assert await stream.receive_some() == b""
        assert stream.stderr_tail() == "oops\n"
    listed = [line.split() for line in ssh_keygen("-lf", lab.known_hosts).splitlines()]
    assert stream.host_keys == tuple(
        (name.replace("[", "").replace("]", ""), fingerprint) for _, fingerprint, name, _ in listed
    )
    with pytest.raises(trio.ClosedResourceError):
        await stream.receive_some()


async def test_a_route_from_memory_connects(lab, route):
    machine = direct_route(
        hostname="127.0.0.1",
        port=lab.login_port,
        user=lab.user,
        private_key=lab.cluster_key.read_text(),
        host_key=route.hops[1].pins.keys[0].line,
    )
    assert await output(machine, "echo hi") == b"hi\n"


async def test_bytes_survive_both_ways_and_cancelled_reads(route):
    data, received = random.Random(0).randbytes(16 * MIB), hashlib.sha256()

    async def send():
        await stream.send_all(data)
        await stream.send_eof()

    async with await open_stream(route, "cat") as stream, trio.open_nursery() as nursery:
        nursery.start_soon(send)
        chunk = None
        while chunk != b"":
            with trio.move_on_after(0.001):
                chunk = await stream.receive_some()
                received.update(chunk)
    assert received.digest() == hashlib.sha256(data).digest()


async def test_a_reader_that_does_not_read_holds_up_the_writer(route):
    sent = 0
    async with await open_stream(route, "cat") as stream:
        while sent < 64:
            with trio.move_on_after(0.5) as stalled:
                await stream.send_all(bytes(MIB))
            if stalled.cancelled_caught:
                break
            sent += 1
    assert sent < 24


async def test_output_is_whole_when_the_command_ends_before_it_is_read(route):
    async with await open_stream(route, f"head -c {3 * MIB} /dev/zero") as stream:
        with pytest.raises(trio.BrokenResourceError):
            while True:
                await stream.send_all(b"x")
                await trio.sleep(0.01)
        assert len(await read_all(stream)) == 3 * MIB


async def test_stderr_is_drained_and_only_its_tail_kept(route):
    command = rf"{{ head -c {12 * MIB} /dev/zero; printf '\377end'; }} >&2; echo done"
    async with await open_stream(route, command) as stream:
        assert await read_all(stream) == b"done\n"
        assert stream.stderr_tail() == "\0" * 2044 + "\ufffdend"


async def test_a_cut_connection_is_not_an_end_of_file(lab, route, nursery):
    relay = await Relay(lab.jump_port).start(nursery)
    async with await open_stream(changed(route, 0, port=relay.port), "cat") as stream:
        relay.cut.cancel()
        with pytest.raises(trio.BrokenResourceError):
            await stream.receive_some()
        with pytest.raises(trio.BrokenResourceError):
            await stream.send_all(b"x")


async def test_closing_does_not_wait_for_a_stalled_peer(lab, route, nursery):
    relay = await Relay(lab.jump_port).start(nursery)
    stream = await open_stream(changed(route, 0, port=relay.port), "cat")
    relay.forwarding = False

    async def send():
        with pytest.raises(trio.ClosedResourceError):
            await stream.send_all(bytes(32 * MIB))

    async with trio.open_nursery() as sender:
        sender.start_soon(send)
        await trio.testing.wait_all_tasks_blocked()
        await stream.aclose()
    await relay.client_left.wait()


async def test_a_forgotten_stream_hangs_up(lab, route, nursery):
    relay = await Relay(lab.jump_port).start(nursery)
    with pytest.warns(ResourceWarning):
        await open_stream(changed(route, 0, port=relay.port), "cat")
        await trio.lowlevel.checkpoint()
        gc.collect()
    await relay.client_left.wait()


async def test_cancelling_an_opening_hangs_up(lab, route, nursery):
    relay = await Relay(lab.jump_port, forwarding=False).start(nursery)
    async with trio.open_nursery() as opening:
        opening.start_soon(open_stream, changed(route, 0, port=relay.port), "true")
        await relay.accepted.wait()
        opening.cancel_scope.cancel()
    await relay.client_left.wait()


def test_several_threads_share_the_loop(route):
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda n: trio.run(output, route, f"echo {n}"), range(6))
        assert [int(text) for text in outputs] == list(range(6))


@EITHER_HOP
@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
async def test_a_wrong_pin_shows_the_presented_key(route, tmp_path, index, role, kind):
    wrong = Pins((SshPublicKey.parse(make_key(tmp_path / "key", kind).public),))
    error = await failure(changed(route, index, pins=wrong))
    assert type(error) is RefusedError
    assert f"{role} host {route.hops[index].address}" in str(error)
    assert f"presented ssh-ed25519 {route.hops[index].pins.keys[0].fingerprint}" in str(error)


@EITHER_HOP
async def test_a_revoked_or_unpinned_key_is_refused(route, index, role):
    real, other = route.hops[index].pins.keys, route.hops[1 - index].pins.keys
    error = await failure(changed(route, index, pins=Pins(other, revoked=real)))
    assert type(error) is RefusedError
    assert "revoked" in str(error) and real[0].fingerprint in str(error)
    assert type(await failure(changed(route, index, pins=Pins(())))) is RefusedError


@EITHER_HOP
async def test_a_rejected_login_is_final(lab, route, tmp_path, monkeypatch, index, role):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_ed25519").write_text(route.hops[index].client_keys[0].private)
    monkeypatch.setenv("HOME", str(tmp_path))
    wrong = [ClientKey.parse(make_key(tmp_path / str(n)).private, "key") for n in range(7)]
    for changes in [{"client_keys": (wrong[0],)}, {"client_keys": tuple(wrong)}, {"user": "x_x"}]:
        error = await failure(changed(route, index, **changes))
        assert type(error) is InfrastructureError
        assert f"rejected by {role} host" in str(error)


async def test_a_closed_port_may_be_retried(route):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = await failure(changed(route, 0, port=unused.getsockname()[1]))
    assert type(error) is ConnectionLostError
    assert "Connection refused" in str(error)


async def test_a_silent_host_may_be_retried(lab, route, nursery):
    relay = await Relay(lab.jump_port, forwarding=False).start(nursery)
    error = await failure(changed(route, 0, port=relay.port), timeout=0.2)
    assert type(error) is ConnectionLostError
    assert f"jump host 127.0.0.1:{relay.port}: timed out" in str(error)


async def test_what_a_jump_host_forbids_is_final(lab, route):
    error = await failure(changed(route, 1, port=lab.jump_port))
    assert type(error) is InfrastructureError
    assert "does not allow forwarding" in str(error)
    error = await failure(Route(route.hops[:1]))
    assert type(error) is InfrastructureError
    assert "runs no command" in str(error)


@pytest.mark.parametrize(
    ("code", "expected"),
    [(socket.EAI_NONAME, InfrastructureError), (socket.EAI_AGAIN, ConnectionLostError)],
)
async def test_only_a_temporary_dns_failure_may_be_retried(route, monkeypatch, code, expected):
    def lookup(*arguments, **options):
        raise socket.gaierror(code, "no answer")

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    error = await failure(changed(route, 0, hostname="gateway.invalid"))
    assert type(error) is expected
    assert "gateway.invalid" in str(error)


async def test_the_next_address_of_a_name_is_tried(lab, route, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        addresses = [unused.getsockname(), ("127.0.0.1", lab.jump_port)]
        answer = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: answer)
        assert await output(changed(route, 0, hostname="gateway.invalid"), "echo hi") == b"hi\n"


def test_nothing_is_printed_or_leaked_wherever_an_opening_is_cancelled(lab):
    program = """
        import gc, os, pathlib, sys, time, trio
        from slurmgate.ssh.stream import open_stream
        from slurmgate.ssh.routes import load_route

        async def main(seconds):
            with trio.move_on_after(seconds):
                async with await open_stream(route, "cat") as stream:
                    await stream.send_all(bytes(2**20))

        route = load_route(pathlib.Path(sys.argv[1]), sys.argv[2])
        trio.run(main, 1e-9)
        trio.run(main, 30)
        sockets = lambda: sum(pathlib.Path("/dev/fd", n).is_socket() for n in os.listdir("/dev/fd"))
        for step in range(20):
            trio.run(main, 0.0002 * 1.45**step)
        while sockets() > 2:  # the loop's own wake-up pair
            time.sleep(0.01)
        gc.collect()
    """
    command = [sys.executable, "-X", "dev", "-c", textwrap.dedent(program)]
    done = subprocess.run(
        [*command, lab.ssh_config, lab.ssh_host],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
