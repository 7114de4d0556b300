"""`slurmgate gpus` on this machine with stand-in tools."""

import asyncio
import json
import os
from pathlib import Path

import pytest
import yaml

import slurmgate
from tests.support.gpu_reports import look
from tests.support.gpus import install_nvidia_smi
from tests.support.runner import Runner


@pytest.fixture
def cards(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return install_nvidia_smi(tmp_path / "bin", 4)


@pytest.fixture
def runner(tmp_path):
    with Runner(tmp_path) as made:
        made.env = {"GITHUB_OUTPUT": tmp_path / "set", "GITHUB_STEP_SUMMARY": tmp_path / "page"}
        yield made


def test_tiers_outputs_and_summary_with_no_repository(cards, runner, tmp_path):
    cards.busy(1)
    cards.set(2, utilization="[N/A]")
    tiers = ["--tier", "layer2=2", "--tier", "layer3=8"]
    shown = runner.cli("gpus", "--backend", "host", *tiers, cwd=tmp_path).stdout
    outputs = (tmp_path / "set").read_text().split()
    assert outputs == ["idle_gpu_count=2", "layer2_ready=true", "layer3_ready=false"]
    for text in (shown, (tmp_path / "page").read_text()):
        assert all(words in text for words in ("2 of 4", "1 process", "[N/A]", "layer2 is ready"))
    assert sum(call.startswith("--query-gpu") for call in cards.calls) == 3


def test_json_with_the_configs_pool_and_a_flags_threshold(cards, runner):
    runner.configure("[host]\npool = [1, 3]\n")
    cards.set(3, memory=600)
    flags = ["--backend", "host", "--idle-memory", "1024", "--tier", "a=2", "--json"]
    found = json.loads(runner.cli("gpus", *flags).stdout)
    assert [gpu["uuid"] for gpu in found["gpus"]] == cards.uuids[1::2]
    assert found["tiers"] == {"a": {"count": 2, "ready": True}}


def test_errors_write_no_count(cards, runner, tmp_path):
    host = ["gpus", "--backend", "host"]
    assert "host has 0, 1, 2, 3" in runner.cli(*host, "--pool", "4", expect=2).stderr
    assert "no use for --pool" in runner.cli("gpus", "--pool", "0", expect=2).stderr
    cards.fail(9)
    failed = runner.cli(*host, "--json", expect=7)
    assert "driver is not loaded" in failed.stderr
    assert not failed.stdout
    runner.configure("[host]\npol = [1]\n")
    assert "pol" in runner.cli(*host, expect=2).stderr
    assert not (tmp_path / "set").exists()


def test_a_gpu_off_the_bus_does_not_hide_the_others(cards):
    cards.lose(1)
    cards.busy(3)
    gpus = look(slurmgate.Host()).gpus
    assert [gpu.state for gpu in gpus] == ["idle", "unknown", "idle", "busy"]
    assert [gpu.state for gpu in look(slurmgate.Host(pool=[cards.uuids[1]])).gpus] == ["unknown"]
    cards.fail(15)
    with pytest.raises(slurmgate.InfrastructureError, match="off the bus"):
        look(slurmgate.Host())


def test_amd_beside_a_useless_nvidia_smi_through_asyncio(cards, tmp_path):
    entry = {"gpu": 0, "uuid": "1fff74a1-0000", "hip_uuid": "GPU-1faa0123", "process_list": []}
    entry |= {"usage": {"gfx_activity": 0}, "mem_usage": {"used_vram": 284}}
    for name, answer in {"amd-smi": json.dumps([entry]), "rocminfo": "Uuid: GPU-1faa0123"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{answer}'\n")
        (tmp_path / "bin" / name).chmod(0o755)
    cards.fail(9)

    async def ask():
        async with slurmgate.aio.connect(slurmgate.Host()) as controller:
            return await controller.gpus()

    (gpu,) = asyncio.run(ask()).gpus
    assert (gpu.vendor, gpu.state, gpu.device) == ("amd", "idle", "GPU-1faa0123")


def test_a_back_end_with_no_standing_gpus_refuses_by_name():
    with pytest.raises(slurmgate.InputError, match="runpod back end has no standing GPUs"):
        look(slurmgate.RunPod(api_key="unused", api_url="http://127.0.0.1:9", image="unused"))


@pytest.mark.parametrize(("pool", "count"), [("", 4), ("0,1", 2)])
def test_the_examples_pool_variable_may_be_unset(cards, runner, tmp_path, pool, count):
    example = Path(__file__).parents[3] / "examples/github-gpu-hourly.yml"
    steps = yaml.safe_load(example.read_text())["jobs"]["idle"]["steps"]
    [probe] = [step for step in steps if step.get("id") == "gpus"]
    [variable] = [name for name, value in probe["env"].items() if "GPU_POOL" in value]

    shown = runner.cli("gpus", "--backend", "host", cwd=tmp_path, env={variable: pool})

    assert f"{count} of {count}" in shown.stdout
    assert all("repository" in step["with"] for step in steps if "uses" in step)
