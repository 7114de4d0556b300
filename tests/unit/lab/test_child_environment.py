"""The programs that the lab and the demo start get none of slurmgate's keys."""

import pytest

from slurmgate.cli import demonstration
from slurmgate.lab import debian


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    monkeypatch.setenv("SLURM_SSH_KEY", "private")
    monkeypatch.setenv("RUNPOD_API_KEY", "private")
    monkeypatch.setenv("PYTHONPATH", ".:/opt/lib")
    monkeypatch.setenv("http_proxy", "kept")


def assert_clean(environment):
    assert not {"SLURM_SSH_KEY", "RUNPOD_API_KEY"} & set(environment)
    assert (environment["PYTHONPATH"], environment["http_proxy"]) == ("/opt/lib", "kept")


def test_apt_keeps_the_proxy_and_gets_no_key():
    assert_clean(dict(line.split("=", 1) for line in debian._call("env", "-0").split("\0")[:-1]))


def test_the_demo_passes_on_no_key(tmp_path, monkeypatch):
    def commit_sample(repository, environment):
        assert_clean(environment)
        raise InterruptedError

    monkeypatch.setattr(demonstration, "_commit_sample", commit_sample)

    with pytest.raises(InterruptedError):
        demonstration.run(str(tmp_path))
