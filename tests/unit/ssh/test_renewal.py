"""The --ssh-renew command: how it is run, and where it may come from."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
import trio

from slurmgate import Slurm
from slurmgate.cli import choosing
from slurmgate.config import project
from slurmgate.controller.records import LocalRecord, Origin, Records, settings_of
from slurmgate.model.errors import InputError
from slurmgate.ssh import renewal
from slurmgate.workspace.transport import to_machine
from tests.support.labs import eventually


def problem_of(command):
    return trio.run(renewal.Renewal(command, pytest.fail).run, {})


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


def test_a_command_that_hangs_is_ended_with_its_children(monkeypatch, tmp_path):
    monkeypatch.setattr(renewal, "TIME_LIMIT", 2)
    problem = problem_of(f"sleep 600 & echo $! >{tmp_path}/pid; wait")
    assert "did not end within 2s" in problem
    eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_an_agent_that_it_leaves_is_not_waited_for(tmp_path):
    assert problem_of(f"sleep 600 & echo $! >{tmp_path}/pid") is None
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_a_failure_shows_no_secret(monkeypatch):
    monkeypatch.setenv("CENTRE_TOKEN", "t0ken-value")
    problem = problem_of('echo key material; printf "bad $CENTRE_TOKEN\\033[2J" >&2; exit 3')
    assert "exited 3: bad ***\\x1b[2J." in problem
    assert "material" not in problem


@pytest.mark.parametrize("key", ["ssh_renew", "ssh_key_passphrase"])
def test_a_checkout_cannot_set_it(key):
    with pytest.raises(InputError, match=key):
        project.parse(f'[slurm]\n{key} = "true"'.encode())


@pytest.mark.parametrize("given", [{}, {"ssh_host": "h", "ssh_renew": ["true"]}])
def test_it_needs_a_connection_and_text(given):
    with pytest.raises(InputError, match="--ssh-renew"):
        to_machine(Slurm(**{"ssh_renew": "true"} | given))


def test_it_does_not_move_the_default_output():
    plain, renewed = Slurm(ssh_host="h"), Slurm(ssh_host="h", ssh_renew="true")
    names = {Records().default_output("k", cluster, "d").name for cluster in (plain, renewed)}
    assert names == {"k-c1a2e4"}  # as in the last release


@pytest.fixture
def recorded():
    record = LocalRecord(
        run_key="k",
        origin=Origin(os.path.realpath("."), None),
        backend="slurm",
        settings=settings_of(Slurm(ssh_host="h", ssh_renew="old", ssh_key_passphrase="hush")),
        output="/out",
        digest=None,
        started_at=1.0,
    )
    Records().save(record)
    (path,) = (Records().folder / "runs").iterdir()
    assert "hush" not in path.read_text()
    return path


def renewal_for(**flags):
    return choosing.existing_run({"run_key": None, "backend": None} | flags)[0].ssh_renew


@pytest.mark.usefixtures("recorded")
def test_a_later_command_takes_it_from_the_record_for_that_route_alone():
    assert renewal_for() == "old"
    assert renewal_for(ssh_host="h", run_key="k") == "old"
    assert renewal_for(ssh_renew="new") == "new"
    assert renewal_for(ssh_host="other", run_key="k") is None


def test_a_record_that_is_not_private_names_no_command(recorded):
    recorded.chmod(0o644)  # as git or a CI cache would restore it
    assert renewal_for() is None
