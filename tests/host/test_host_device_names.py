"""How the workload is told which GPUs are its own."""

import json

import pytest

SHOW = 'echo "$CUDA_VISIBLE_DEVICES ${CUDA_DEVICE_ORDER-} ${ROCR_VISIBLE_DEVICES-}"'
BY_INDEX = 'device_names = "index"\n'
HIP = ("GPU-aaaaaaaaaaaaaaaa", "GPU-bbbbbbbbbbbbbbbb")


def test_indices_follow_the_bus_as_nvidia_smis_do(host):
    host.add_suites(BY_INDEX)
    host.gpus.busy(0, 2)

    host.run(SHOW, "--gpus", "2")

    assert host.log().split() == ["1,3", "PCI_BUS_ID"]
    other_order = ("--gpus", "2", "--env", "CUDA_DEVICE_ORDER=FASTEST_FIRST", "--dry-run")
    assert "CUDA_DEVICE_ORDER must be" in host.run("true", *other_order, expect=2).text


def test_no_index_is_trusted_once_a_gpu_has_failed(host):
    host.add_suites(BY_INDEX + "pool = [2]\n")
    host.gpus.lose(0)

    assert "device_names" in host.run("true", "--gpus", "1", expect=7).text


def install_rocm(folder, known):
    """Two GPUs that the driver numbers the other way round. One process is listed under both."""

    def gpu(index, vram):
        held = {
            "vram_mem": {"value": vram, "unit": "B"},
            "gtt_mem": {"value": 2 << 20, "unit": "B"},
        }
        return {
            "gpu": index,
            "uuid": f"uuid-of-{index}",
            "hip_uuid": HIP[index],
            "node_id": 3 - index,
            "usage": {"gfx_activity": 0},
            "mem_usage": {"used_vram": 284},
            "process_list": [{"process_info": {"pid": 7, "memory_usage": held}}],
        }

    (folder / "nvidia-smi").write_text("#!/bin/sh\nexit 9\n")
    agents = "".join(f"  Uuid:     {uuid}   \n" for uuid in ("CPU-XX", *known))
    answers = {"amd-smi": json.dumps([gpu(0, 100 << 20), gpu(1, 0)]), "rocminfo": agents}
    for name, text in answers.items():
        (folder / name).write_text(f"#!/bin/sh\necho '{text}'\n")
        (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("known", "setting", "name"),
    [(HIP, "# none", HIP[1]), (("GPU-1111", "GPU-2222"), "# none", "0"), (HIP, BY_INDEX, "0")],
)
def test_an_amd_gpu_is_named_by_uuid_only_if_the_runtime_knows_it(host, known, setting, name):
    install_rocm(host.folder / "bin", known)
    host.add_suites(setting)

    host.run(SHOW, "--gpus", "1", "--queue-timeout", "60s")

    assert host.log().split() == ["0", name]
