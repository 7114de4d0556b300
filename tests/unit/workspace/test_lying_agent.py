"""The controller's end against a child process that sends what no agent would."""

import contextlib
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.events import ignore
from slurmgate.model.plan import Limits
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace import agent_client, channel
from slurmgate.workspace.artifacts import ArtifactFetcher
from slurmgate.workspace.folders import AttemptFolder
from slurmgate.workspace.logs import LogReader
from slurmgate.workspace.transport import Transport, open_process
from tests.support import scripted_agent

PLAN = SimpleNamespace(
    shards=1,
    log_segment=1000,
    limits=Limits(files=100),
    reports=SimpleNamespace(junit=(), artifacts=("**",), patterns=("**",)),
)


@contextlib.asynccontextmanager
async def scripted(*scripts):
    """An attempt's folder. Each connection gets the next script, and the last one stays."""
    left = list(scripts)

    def start():
        script = left.pop(0) if len(left) > 1 else left[0]
        return open_process([sys.executable, "-P", scripted_agent.__file__, script])

    async with open_tasks() as tasks:
        connection = agent_client.AgentConnection(
            tasks, Transport("the fake", start, start_timeout=100), 1000
        )
        try:
            yield AttemptFolder(None, agent_client.AgentClient(connection), 1, "/run")
        finally:
            connection.close()


@pytest.fixture
def output(tmp_path):
    with contextlib.closing(OutputFolder.open(tmp_path / "out", "key")) as folder:
        folder.begin(None)
        yield folder


@pytest.fixture(autouse=True)
def _no_second_tries(monkeypatch):
    monkeypatch.setattr(agent_client, "_SHORT_TRIES", 1)
    monkeypatch.setattr(agent_client, "_FIRST_CONTACT", 0)


async def test_the_uid_is_checked_again_on_a_new_connection():
    async with scripted("def touch(path): os._exit(0)", "uid = 0", "touch = str") as folder:
        assert (await folder.agent.connection.hello()).uid == 1000
        for _ in range(2):
            with pytest.raises(RefusedError, match="uid 0, not the expected 1000"):
                await folder.agent.do("touch", "/run/lease")


NONSENSE = {
    "text": "raw(b'Segmentation fault\\n')",
    "a huge frame": "raw(b'sg\\0' + b'\\xff' * 8)",
    "deep JSON": "framed(b'[' * 1000000)",
    "a bomb": "framed(b'{}', __import__('zlib').compress(bytes(64 << 20), 1), True)",
    "an odd id": "send([1], None)",
    "endless chatter": "[send(0, None) for _ in iter(int, 1)]",
    "an odd error": """framed(b'{"id": 1, "error": 5}')""",
    "a wrong shape": "{'files': [['a', 'file', 1.5]], 'more': False}",
    "endless empty pages": "{'files': [], 'more': True}",
    "endless small pages": "{'files': [[str(skip), 'file', 0]], 'more': True}",
}


@pytest.mark.parametrize("answer", NONSENSE.values(), ids=NONSENSE)
async def test_nonsense_is_one_short_error_in_bounded_memory(output, answer):
    async with scripted(f"def find_files(top, patterns, skip): return {answer}") as folder:
        tracemalloc.start()
        try:
            with pytest.raises(InfrastructureError, match=r"garbled|malformed|not end") as caught:
                await ArtifactFetcher(folder, PLAN, output, ignore).collect(0, None)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(str(caught.value)) < 400
    assert peak < 24 << 20


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("while True: raw(b'noise' * 9999)", "printed over 1 MiB"),
        ("def greet(): send(0, {'uid': '1000'})", "garbled"),
        ("sys.exit('no \\x1b[2J')", r"closed before the agent started: no \\x1b"),
        ("def touch(): return SILENCE", "did not finish touch"),
    ],
)
async def test_an_agent_that_never_gets_to_the_point_is_given_up(script, words):
    async with scripted(script) as folder:
        with pytest.raises(InfrastructureError, match=words):
            await folder.agent.do("touch", timeout=0.2)


async def test_an_agent_that_stops_in_the_middle_of_a_frame_is_replaced(monkeypatch):
    monkeypatch.setattr(channel, "PING_EVERY", 0.05)
    monkeypatch.setattr(channel, "STALLED_AFTER", 0.5)
    frozen = "def locate(): raw(b'sg'); __import__('signal').pause()"
    async with scripted(frozen, "def locate(): return '/root'") as folder:
        assert await folder.agent.ask(str, "locate") == "/root"


async def test_lying_names_and_sizes_are_listed_and_nothing_leaves_the_folder(output, tmp_path):
    names = ["../../up", f"{tmp_path}/absolute", "a/../../../up", "", ".", "a\0", "\ud800"]
    files = [[name, "file", 1] for name in [*names, "x" * 300, "y" * 5000, "d/" * 100 + "x"]]
    files += [["huge", "file", 10**400], ["negative", "file", -1], ["short", "file", 2]]
    files += [["kind", "?" * 999, 1], ["good", "file", 1], ["good/below", "file", 1]]
    script = (
        f"def find_files(*_): return {{'files': {files!a}, 'more': False}}\n"
        "def read_ranges(ranges): return pieces(*[b'x' for _ in ranges])"
    )
    async with scripted(script) as folder:
        collector = ArtifactFetcher(folder, PLAN, output, ignore)
        assert (await collector.collect(0, None)).collected == {"good": "good"}
    assert len(collector.omissions) == len(files) - 1
    assert all(omission.path.isprintable() for omission in collector.omissions)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"out/artifacts/good", "out/job.log", "out/events.jsonl"}


async def test_endless_full_pages_end_at_the_limit(output):
    script = (
        "def find_files(top, patterns, skip):\n"
        "    return {'files': [[str(skip + n), 'file', 0] for n in range(4000)], 'more': True}\n"
        "def read_ranges(ranges): return pieces(*[b'' for _ in ranges])"
    )
    async with scripted(script) as folder:
        collector = ArtifactFetcher(folder, PLAN, output, ignore)
        assert len((await collector.collect(0, None)).collected) == 100
    assert len(collector.omissions) == 10_001
    assert collector.omissions[-1].reason == "more was left out than can be listed"


@pytest.mark.parametrize(
    ("end", "reasons"),
    [
        (10**400, ["its end could not be found"]),
        (-1, ["its end could not be found"]),
        (5500, ["3500 bytes from the middle", *["499 bytes of the log that could not be"] * 2]),
    ],
    ids=["huge", "negative", "plausible"],
)
async def test_a_log_that_trickles_or_lies_about_its_size_ends_and_says_so(output, end, reasons):
    script = f"def log_size(*_): return {end}\ndef read_ranges(ranges): return pieces(b'x')"
    async with scripted(script) as folder:
        reader = LogReader(folder, PLAN, output.write_log, ignore)
        await reader.finish({0: 10**400, 7: 5})
    expected = ["999 bytes of the log that could not be read", *reasons]
    for omission, reason in zip(reader.omissions, expected, strict=True):
        assert omission.reason.startswith(reason)


async def test_more_bytes_than_were_asked_for_are_refused(output):
    async with scripted("def read_ranges(ranges): return pieces(bytes(11))") as folder:
        with pytest.raises(InfrastructureError, match="malformed"):
            await LogReader(folder, PLAN, output.write_log, ignore).catch_up({0: 10})


async def test_odd_marks_and_times_can_be_used_and_sent_back():
    values = {"stop": "cancel \udcff\x1b", "note-staged": "1e300", "exit-0": "[", "claim": "\ud800"}
    script = (
        "def mark(path, value): return value\n"
        "def watch(*_): return {'version': 'v' * ((2 << 20) - 300), 'now': -1e308, 'stop': None, "
        f"'logs': {{'log-0.0': -5}}, 'values': {values!a}}}"
    )
    async with scripted(script) as folder:
        snapshot = await folder.watch()
        await folder.stop(snapshot.stop)
        with pytest.raises(InfrastructureError, match="over 2 MiB"):
            await folder.watch(snapshot.version + "v" * 300)
    assert str(snapshot.stop) == r"cancel ?\x1b"
    assert (snapshot.winner, snapshot.now, snapshot.staged_at) == ("?", 0, 0)
    assert snapshot.exits[0].cause == "unreadable"
