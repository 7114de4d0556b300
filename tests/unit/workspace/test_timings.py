"""The stored durations of tests, and how pytest.sbatch deals by them."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slurmgate.evidence import junit
from slurmgate.shipped import sbatch_script
from slurmgate.workspace import timings

SCRIPT = sbatch_script("pytest.sbatch")
SAMPLE = Path(__file__).parents[2] / "fixtures/timings-1.json"
DAMAGED = (
    *(b"", b"\xff\0", b"[]", b"7", b'{"a": 1', b"[" * 100_000, b'{"a": null}', b'{"a": "x"}'),
    *(b'{"a": NaN}', b'{"a": 1e999}', b'{"a": [1]}', b'{"a": -5}'),
)
NAMES = """
import pytest

class TestOuter:
    class TestInner:
        @pytest.mark.parametrize("text", ["a/b.py", "x::y", "é [1]", "<&>"])
        def test_it(self, text): ...

def test_plain(): ...
"""


def hook():
    names = {}
    exec(SCRIPT.partition("<<'PYTHON'\n")[2].partition("\nPYTHON\n")[0], names)
    return SimpleNamespace(**names)


def shares(nodeids, shards, monkeypatch):
    """What each shard keeps, when each collects the tests in another order."""
    config = SimpleNamespace(
        getoption=lambda name: None, hook=SimpleNamespace(pytest_deselected=lambda items: None)
    )
    monkeypatch.setenv("SLURMGATE_JOB_SHARDS", str(shards))
    kept, modify = [], hook().pytest_collection_modifyitems
    for shard in range(shards):
        monkeypatch.setenv("SLURMGATE_JOB_SHARD", str(shard))
        items = [SimpleNamespace(nodeid=each) for each in nodeids[shard:] + nodeids[:shard]]
        modify(config, items)
        kept.append(sorted(item.nodeid for item in items))
    return kept


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURMGATE_JOB_TIMINGS", str(tmp_path / "timings.json"))
    return tmp_path / "timings.json"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    tests=st.lists(st.integers(0, 40), unique=True, min_size=1),
    earlier=st.dictionaries(st.integers(0, 60), st.integers(-5, 100_000)),
    shards=st.integers(1, 6),
)
def test_each_test_is_dealt_once_and_evenly(file, monkeypatch, tests, earlier, shards):
    file.write_text(json.dumps({f"t.test_{n}": took / 1000 for n, took in earlier.items()}))
    nodeids = [f"t.py::test_{n}" for n in tests]

    kept = shares(nodeids, shards, monkeypatch)

    assert sorted(each for share in kept for each in share) == sorted(nodeids)
    assert kept[0], "the script takes an empty first shard for an empty suite"
    if set(tests) <= earlier.keys():
        took = {f"t.py::test_{n}": max(earlier[n], 1) for n in tests}
        loads = [sum(map(took.get, share)) for share in kept]
        assert max(loads) - min(loads) <= max(took.values())


@pytest.mark.parametrize("content", [None, *DAMAGED], ids=lambda data: repr(data)[:20])
def test_with_no_usable_timings_the_tests_are_dealt_in_turn(file, monkeypatch, content):
    if content is not None:
        file.write_bytes(content)
    assert shares(list("edcba"), 2, monkeypatch) == [["a", "c", "e"], ["b", "d"]]


@pytest.mark.parametrize("prefix", [None, "gpu"])
def test_the_script_knows_a_test_by_its_name_in_the_report(tmp_path, prefix):
    (tmp_path / "v1.0").mkdir()
    (tmp_path / "v1.0/test_a.py").write_text(NAMES)
    options = "-rp" + (f" --junit-prefix={prefix}" if prefix else "")
    env = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "PYTEST_ADDOPTS": options}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    said = subprocess.check_output(["bash", "-c", SCRIPT], cwd=tmp_path, env=env, text=True)
    nodeids = [line[7:] for line in said.splitlines() if line.startswith("PASSED ")]
    durations, config = timings.Durations(), SimpleNamespace(getoption=lambda name: prefix)

    with (tmp_path / "junit.xml").open("rb") as report:
        junit.parse(report, durations.add)

    assert len(nodeids) == 5
    assert durations.seconds.keys() == {hook().name_in_report(config, each) for each in nodeids}


def test_tries_add_up_and_a_time_that_is_none_is_left_out():
    times = [("a", "1.5"), ("a", "2"), ("b", "nan"), ("c", "-1"), ("d", "1,5"), ("e", "inf")]
    cases = "".join(f'<testcase name="{name}" time="{took}"/>' for name, took in times)
    durations = timings.Durations()
    junit.parse(io.BytesIO(f"<testsuite>{cases}<testcase/></testsuite>".encode()), durations.add)
    assert durations.seconds == {"a": 3.5}


def test_new_durations_replace_old_ones_and_the_longest_are_kept():
    assert timings.merge({"a": 1}, {"a": 5, "b": 2}) == {"a": 1, "b": 2}

    kept = timings.merge({f"{n}{'é' * 100}": n for n in range(5000)}, {"old": 1e6})

    assert 1000 < len(kept) < 5000
    assert sorted(kept.values()) == list(range(5000 - len(kept), 5000))
    assert len(json.dumps(json.dumps(kept))) <= timings.MAX_SIZE


def test_format_1_is_read_and_a_damaged_file_is_empty():
    assert timings.parse(SAMPLE.read_bytes()) == {"tests.test_a.test_b[1]": 2.5}
    assert timings.parse(b'{"format": 2, "seconds": {"a": 1}}') == {}
    for data in DAMAGED:
        assert timings.parse(data) == timings.parse(b'{"format":1,"seconds":%s}' % data) == {}
