"""What nvidia-smi, amd-smi and sinfo print, and what is made of it."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.backends.host import amd, nvidia
from slurmgate.backends.host.devices import parse_pool, select
from slurmgate.backends.host.readings import MIB, Reading, judge
from slurmgate.backends.slurm import sinfo
from slurmgate.cli.gpus import parse_tiers
from slurmgate.model.errors import InputError

UNREADABLE = ["[N/A]", "[Not Supported]", "[Insufficient Permissions]", "[Unknown Error]"]
UNREADABLE += ["[GPU requires reset]"]
NO_PROCESS = [{"process_info": "No running processes detected"}]


def nvidia_gpus(*figures, processes="", idle_memory=None, end="\n"):
    rows = [f"{i}, GPU-{i}, {use}, {mem}, NVIDIA L40S" for i, (use, mem) in enumerate(figures)]
    readings = nvidia.with_processes(nvidia.parse_gpus(end.join(rows)), processes)
    return judge("nvidia", [readings], idle_memory)


def states(gpus):
    return [gpu.state for gpu in gpus]


@pytest.mark.parametrize("cell", UNREADABLE)
def test_an_unreadable_cell_spoils_only_its_gpu(cell):
    gpus = nvidia_gpus((cell, 1), (0, cell), (0, 1), (cell, 9000))
    assert states(gpus) == ["unknown", "unknown", "idle", "busy"]
    assert cell in gpus[0].reason
    assert states(nvidia_gpus((0, 1), (0, 1), processes=f"GPU-1, {cell}")) == ["idle", "busy"]
    assert states(nvidia_gpus((0, 1), processes=f"{cell}, 77")) == ["unknown"]


def test_full_utilization_with_no_process_is_busy():
    (gpu,) = nvidia_gpus((100, 1))
    assert (gpu.state, gpu.reason) == ("busy", "100% utilization with no process")


def test_the_memory_threshold():
    assert states(nvidia_gpus((0, 255), (0, 256))) == ["idle", "busy"]
    assert states(nvidia_gpus((0, 600), idle_memory=1024 * MIB)) == ["idle"]
    assert states(nvidia_gpus((0, 0), (0, 1), idle_memory=0)) == ["idle", "busy"]


def test_one_sample_is_enough_to_spoil_a_gpu():
    def seen(index, use=0):
        return Reading(
            index=index, uuid=f"GPU-{index}", utilization=use, memory_used=0, processes=0
        )

    calm = [seen(index) for index in range(4)]
    gpus = judge("nvidia", [calm, [seen(0), seen(1, 3), seen(2, None)], calm], None)
    assert states(gpus) == ["idle", "busy", "unknown", "unknown"]


CELLS = st.sampled_from([0, 0, 1, 255, 256, *UNREADABLE])


@given(
    st.lists(st.tuples(CELLS, CELLS, st.booleans()), max_size=8), st.sampled_from(["\n", "\r\n\n"])
)
def test_nvidia_is_idle_exactly_when_all_is_read_and_unused(rows, end):
    processes = end.join(f"GPU-{index}, 7" for index, row in enumerate(rows) if row[2])
    gpus = nvidia_gpus(*(row[:2] for row in rows), processes=processes, end=end)
    expected = [use == 0 and memory in (0, 1, 255) and not taken for use, memory, taken in rows]
    assert [gpu.state == "idle" for gpu in gpus] == expected


def amd_gpu(wrap=lambda entries: entries, usage=None, memory=284, processes=NO_PROCESS):
    entry = {
        "gpu": 0,
        "uuid": "1fff74a1-0000-1000-80aa-0123456789ab",
        "asic": {"market_name": "MI300X"},
        "usage": usage or {"gfx_activity": {"value": 0, "unit": "%"}},
        "mem_usage": {"used_vram": {"value": memory, "unit": "MB"}},
        "process_list": processes,
    }
    entries = amd.parse_entries("WARNING: [a] group\n" + json.dumps(wrap([entry]), indent=4))
    return judge("amd", [amd.readings(*[entries] * 4)], None)[0]


@pytest.mark.parametrize("wrap", [lambda e: e, lambda e: {"gpu_data": e}, lambda e: e[0]])
def test_an_idle_mi300x_in_each_shape(wrap):
    gpu = amd_gpu(wrap)
    assert (gpu.state, gpu.name, gpu.memory_used, gpu.device) == ("idle", "MI300X", 284 * MIB, "0")


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"usage": "N/A"}, "unknown"),
        ({"usage": {"gfx_activity": "N/A"}}, "unknown"),
        ({"usage": {"gfx_activity": 42}}, "busy"),
        ({"usage": {"gfx_activity": "0 %"}}, "idle"),
        ({"memory": "N/A"}, "unknown"),
        ({"memory": 512}, "busy"),
        ({"processes": []}, "idle"),
        ({"processes": "N/A"}, "unknown"),
        ({"processes": [{"process_info": "N/A"}]}, "unknown"),
        ({"processes": [{"process_info": {"pid": 7}}]}, "busy"),
    ],
)
def test_amd_figures(fields, state):
    assert amd_gpu(**fields).state == state


KEYS = st.sampled_from(["value", "unit", "gfx_activity", "process_info"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(JSON, JSON, JSON)
def test_amd_has_a_reason_for_any_gpu_that_is_not_idle(usage, memory, processes):
    gpu = amd_gpu(usage=usage, memory=memory, processes=processes)
    assert (gpu.state == "idle") == (not gpu.reason)


@given(st.text())
def test_noise_holds_no_idle_gpu(text):
    assert "idle" not in states(judge("nvidia", [nvidia.parse_gpus(text)], None))
    assert sinfo.report(sinfo.parse_rows(text)).idle_gpu_count == 0
    with contextlib.suppress(ValueError):
        assert all(r.processes is None for r in amd.readings(*[amd.parse_entries(text)] * 4))


def test_pools():
    assert parse_pool(" 02,\tGPU-0 ") == parse_pool([2, "GPU-0"]) == ("2", "GPU-0")
    gpus = nvidia_gpus((0, 0), (0, 0), (0, 0))
    assert [gpu.index for gpu in select(gpus, ("2", "gpu-0"))] == [0, 2]
    for pool in (["3"], ["GPU-9"], ["0", "GPU-0"]):
        with pytest.raises(InputError, match="The pool names"):
            select(gpus, pool)


@pytest.mark.parametrize("pool", ["", "0,", "0,0", "-1", "0-3", "a", [], [True], 1.5, range(300)])
def test_bad_pools(pool):
    with pytest.raises(ValueError, match=r"(?i)list"):
        parse_pool(pool)


@pytest.mark.parametrize(
    "tiers", [["a"], ["a=0"], ["=1"], ["a\nb=1"], ["a=1", "A=2"], ["a=1"] * 65]
)
def test_bad_tiers(tiers):
    with pytest.raises(InputError, match="tier"):
        parse_tiers(tiers)


def row(partition="p", up="up", node="n", state="idle", gres="gpu:2", used="gpu:0"):
    return "|~|".join(["1", partition, up, node, state, gres, used, "\n"])


@pytest.mark.parametrize(
    ("fields", "idle"),
    [
        ({}, 2),
        ({"gres": "(null)"}, 0),
        ({"used": "gpu:(null):1(IDX:0)", "state": "mixed+planned"}, 1),
        ({"gres": "gpu:h100:2(S:0-1)", "used": "gpu:h100:2(IDX:0-1)"}, 0),
        ({"gres": "gpu:a:4,gpu:1g.5gb:2,nic:9", "used": "gpu:a:2(IDX:0,3),nic:1"}, 4),
        ({"gres": "gpu:a:1,gpu:b:2", "used": "gpu:2"}, 1),
        ({"up": "down"}, 0),
        *(({"state": state}, 2) for state in ("idle~", "idle+cloud+powered_down")),
        *(({"state": state}, 0) for state in ("idle+drain", "drained", "down", "allocated")),
        *(({"state": state}, 0) for state in ("idle*", "idle+not_responding", "mixed+reserved")),
    ],
)
def test_sinfo_forms_behind_a_banner(fields, idle):
    rows = sinfo.parse_rows("Welcome | to\nthe cluster" + row(**fields))
    assert [r.partition for r in rows] == ["p"]
    assert sinfo.report(rows).idle_gpu_count == idle


@given(st.lists(st.tuples(st.integers(0, 8), st.sets(st.sampled_from("abc"), min_size=1))))
def test_a_node_counts_once_however_many_partitions_it_is_in(nodes):
    lines = [
        row(name, node=f"n{index}", gres="gpu:8", used=f"gpu:{used}")
        for index, (used, names) in enumerate(nodes)
        for name in sorted(names)
    ]
    report = sinfo.report(sinfo.parse_rows("".join(lines)))
    assert report.gpu_count == 8 * len(nodes)
    assert report.idle_gpu_count == sum(8 - used for used, _ in nodes)
    for found in report.partitions:
        assert found.idle == sum(8 - used for used, names in nodes if found.partition in names)
