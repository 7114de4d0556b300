"""What slurmgate starts on the runner never comes from a checkout, and gets none of its keys."""

import os

import pytest

from slurmgate.backends.kubectl import Kubectl
from slurmgate.backends.xpk.cloud import program
from slurmgate.model.errors import InputError
from tests.support.runner import Runner

KEYS = ("SLURMGATE_SIGNING_KEY", "SLURM_SSH_KEY", "SLURM_GATEWAY_SSH_KEY", "RUNPOD_API_KEY")
INTO_THE_CHECKOUT = ["", ".", "bin/.."]


def install(folder, name, body):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def runner(tmp_path):
    """Each program of its checkout leaves the file `planted` when it is run."""
    with Runner(tmp_path) as made:
        (made.repo.path / "bin").mkdir()
        for name in ("ssh", "sh", "git", "kubectl", "gcloud", "xpk", "helper"):
            install(made.repo.path, name, f"echo {name} >> {tmp_path}/planted; exit 1")
        # The real ones start a helper by name, as ssh does its ProxyCommand.
        for name in ("ssh", "kubectl"):
            refusal = "echo 'Permission denied (publickey).' >&2; exit 255"
            install(tmp_path / "tools", name, f"env > {tmp_path}/seen; helper; {refusal}")
        yield made


@pytest.mark.parametrize("entry", INTO_THE_CHECKOUT)
def test_neither_ssh_nor_what_it_starts_is_the_checkouts(runner, tmp_path, entry):
    variables = {"PATH": f"{entry}:{tmp_path}/tools:{os.environ['PATH']}", "RUNPOD_API_KEY": "k3y"}
    runner.cli("run", "--ssh-host", "login.invalid", "--", "true", env=variables, expect=7)

    assert not (tmp_path / "planted").exists()
    assert "k3y" not in (tmp_path / "seen").read_text()


def test_init_does_not_run_the_checkouts_git(runner, tmp_path):
    runner.cli("init", env={"PATH": f":{os.environ['PATH']}"})

    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize("entry", INTO_THE_CHECKOUT)
async def test_kubectl_is_not_the_checkouts_and_gets_no_key(runner, tmp_path, monkeypatch, entry):
    monkeypatch.chdir(runner.repo.path)
    monkeypatch.setenv("PATH", f"{entry}:{tmp_path}/tools:{os.environ['PATH']}")
    monkeypatch.setenv("KUBECONFIG", "/its/own")
    for name in KEYS:
        monkeypatch.setenv(name, "k3y")

    async def still_there():
        pass

    def check():
        assert not (tmp_path / "planted").exists()
        seen = (tmp_path / "seen").read_text()
        assert "KUBECONFIG=/its/own" in seen
        assert "k3y" not in seen
        (tmp_path / "seen").unlink()

    stream = await Kubectl().transport("pod", "main", still_there).open()
    assert not await stream.receive_some()
    await stream.aclose()
    check()
    with pytest.raises(Exception, match="kubectl version failed"):
        await Kubectl().run("version")
    check()


@pytest.mark.parametrize("name", ["gcloud", "xpk"])
def test_a_tool_that_only_the_checkout_has_is_missing(runner, monkeypatch, name):
    monkeypatch.chdir(runner.repo.path)
    monkeypatch.setenv("PATH", ":.")
    with pytest.raises(InputError, match="not on PATH"):
        program(name)
