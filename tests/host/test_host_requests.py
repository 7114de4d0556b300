"""What a run may ask of a host, and what it then sees."""

import pytest

import slurmgate
from slurmgate import events
from slurmgate.cli import demonstration
from slurmgate.lab import LabUnavailableError
from tests.support import pythons

SHOW = 'echo "[${CUDA_VISIBLE_DEVICES-unset}] [${ROCR_VISIBLE_DEVICES-unset}]"'


def test_it_waits_says_why_and_then_shows_exactly_its_gpus(host):
    host.gpus.busy(0, 1, 2)
    waits = []

    def hear(event):
        if isinstance(event, events.Waiting):
            waits.append(event)
            host.gpus.idle(1)

    result = slurmgate.run(host.cluster(), host.request(SHOW, gpus="h100:2"), on_event=hear)

    assert result.outcome == "passed", result.reason
    assert host.log() == f"[{host.gpus.uuids[1]},{host.gpus.uuids[3]}] [unset]\n"
    assert waits[0].reason.startswith("1 of 4 GPUs idle, 2 needed (GPU 0 is busy")
    assert 0 < waits[0].seconds_left <= 1800
    assert not host.locked()


def test_a_gpu_that_is_taken_while_it_is_being_locked_is_given_back(host):
    program = host.folder / "bin/nvidia-smi"
    real = program.rename(program.with_name("real"))
    first = host.gpus.uuids[0]
    # From the moment that its lock is held, the first GPU has a process.
    program.write_text(
        f'#!/bin/sh\n{real} "$@"\nlock={host.lock_dir}/{first}.lock\n'
        "[ ! -e $lock ] || flock -sn $lock true || touch $0.taken\n"
        f'case $1 in *compute-apps*) [ ! -e $0.taken ] || echo "{first}, 7" ;; esac\n'
    )
    program.chmod(0o755)

    slurmgate.run(host.cluster(), host.request(SHOW, gpus=1))

    assert host.log() == f"[{host.gpus.uuids[1]}] [unset]\n"
    assert not host.locked()


def test_with_no_gpus_asked_for_none_is_probed_or_visible(host):
    assert slurmgate.run(host.cluster(), host.request(SHOW)).outcome == "passed"
    assert (host.log(), host.gpus.calls) == ("[] []\n", [])


@pytest.mark.parametrize(("gpus", "pool"), [(5, None), ("a100:1", None), (2, [3])])
def test_more_than_there_are_fails_without_waiting(host, gpus, pool):
    result = slurmgate.run(host.cluster(pool=pool), host.request("true", gpus=gpus))

    assert result.outcome == "infrastructure"
    assert f"--gpus {gpus} can never be met" in result.reason
    assert "x NVIDIA H100" in result.reason


def test_a_failed_probe_is_an_error_and_no_wait(host):
    host.gpus.fail()

    result = slurmgate.run(host.cluster(), host.request("true", gpus=1))

    assert (result.outcome, "nvidia-smi failed" in result.reason) == ("infrastructure", True)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"nodes": 2}, "--nodes"),
        ({"shards": 2}, "--shards"),
        ({"memory": "1G"}, "--memory"),
        ({"partition": "gpu"}, "--partition"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(host, fields, name):
    with pytest.raises(slurmgate.InputError, match=name):
        slurmgate.run(host.cluster(), host.request("true", **fields))
    assert not host.root.exists()


def test_preflight_and_a_dry_run_start_nothing(host):
    host.gpus.busy(0)

    enough, too_many = (slurmgate.preflight(host.cluster(), host.request(gpus=n)) for n in (4, 5))
    shown = host.run("true", "--gpus", "2", "--dry-run").stdout

    assert all(check.ok for check in enough)
    assert enough[-1].detail.startswith("3 of 4 idle")
    assert not too_many[-1].ok
    assert f"locks them in {host.lock_dir}" in shown
    assert not list(host.root.glob("runs/*"))


@pytest.mark.parametrize("version", pythons.VERSIONS)
def test_gpus_are_locked_and_a_job_is_kept_and_ended_on_each_python(host, version):
    (host.folder / "bin/python3").symlink_to(pythons.require(version))
    assert f" {version}." in host.cli("preflight", *host.connection).stdout

    host.run(SHOW, "--gpus", "2")
    assert host.log() == f"[{','.join(host.gpus.uuids[:2])}] [unset]\n"

    held = {"key": "held", "output": host.folder / "held"}
    host.start("echo begun; sleep 600", "--gpus", "1", **held).wait_for("begun").kill()
    assert host.locked()
    host.finalize("--cancel-if-active", **held)
    assert not host.locked()
    assert not host.processes("held")


def test_the_demo_falls_back_to_this_machine_and_says_so(tmp_path, monkeypatch, capsys):
    def unavailable(**options):
        raise LabUnavailableError("There is no sshd.")

    monkeypatch.setattr(demonstration.Lab, "up", unavailable)

    assert demonstration.run(str(tmp_path / "out")) == 0
    said = capsys.readouterr().err.splitlines()
    assert "There is no sshd." in said[1]
    assert "host back end" in said[2]
    assert "GPU none\n1 + ... + 100 = 5050" in (tmp_path / "out/job.log").read_text()
