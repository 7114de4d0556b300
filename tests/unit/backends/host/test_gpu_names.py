"""How a host's GPUs are matched by type, and named to the workload."""

import pytest

import slurmgate
from slurmgate.backends.host import amd, devices
from slurmgate.backends.host.readings import judge
from slurmgate.model.gpus import Gpu
from slurmgate.model.plan import Gpus


@pytest.mark.parametrize(
    ("name", "wanted", "matches"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100", True),
        ("NVIDIA A100-SXM4-80GB", "a100_80gb", True),
        ("NVIDIA A100-SXM4-80GB", "a10", False),
        ("NVIDIA L40S", "l4", False),
        ("AMD Instinct MI300X", "mi300x", True),
    ],
)
def test_a_type_matches_whole_words_of_the_name(name, wanted, matches):
    assert devices.is_of_type(name, wanted) is matches


def test_hip_numbers_what_rocm_lets_through():
    gpus = [
        Gpu(index=n, uuid=f"u{n}", vendor="amd", name="", state="idle", device=f"GPU-{n}")
        for n in (2, 5)
    ]

    assert devices.variables(gpus) == {
        "ROCR_VISIBLE_DEVICES": "GPU-2,GPU-5",
        "HIP_VISIBLE_DEVICES": "0,1",
        "CUDA_VISIBLE_DEVICES": "0,1",
    }


@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ([{"hip_uuid": "GPU-aaaaaaaa"}, {"hip_uuid": "GPU-bbbbbbbb"}], "GPU-aaaaaaaa,GPU-bbbbbbbb"),
        ([{"node_id": 9}, {"node_id": 2}], "1,0"),
        ([{}], "0"),
        ([{}, {}], None),
    ],
)
def test_an_amd_gpu_is_named_as_the_runtime_knows_it_or_not_at_all(told, expected):
    listed = {n: {"uuid": f"uuid-of-{n}", **more} for n, more in enumerate(told)}
    gpus = judge("amd", [amd.readings(listed, {}, {}, {})], None)

    if expected is None:
        with pytest.raises(slurmgate.InfrastructureError, match=r"ROCm 6\.4"):
            devices.suitable(gpus, Gpus(count=1))
    else:
        chosen = devices.suitable(gpus, Gpus(count=len(told)))
        assert devices.variables(chosen)["ROCR_VISIBLE_DEVICES"] == expected


@pytest.mark.parametrize(
    ("held", "counts"),
    [
        ([{"vram_mem": 0}, {"vram_mem": 1 << 30}, {"vram_mem": 56_000}], [0, 1, 0]),
        ([{"vram_mem": 0, "gtt_mem": 1 << 30}, {"vram_mem": 0, "gtt_mem": 6 << 20}], [1, 0]),
        ([{"vram_mem": "N/A"}, {}], [1, 1]),
        ([{"vram_mem": 0}], [1]),
    ],
)
def test_a_process_under_several_amd_gpus_counts_where_it_may_hold_memory(held, counts):
    rows = [{"process_info": {"pid": 7, "memory_usage": each}} for each in held]
    entries = {index: {"process_list": [row]} for index, row in enumerate(rows)}

    assert [each.processes for each in amd.readings(entries, {}, {}, entries)] == counts
