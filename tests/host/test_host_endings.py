"""However a job on a host ends, its GPUs come free and only its own processes go."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import slurmgate
from slurmgate.agent.job import processes
from tests.support.labs import eventually

KEEPER, SUPERVISOR = 0, 1


def detach(host, script, **fields):
    """Returns once the script has run up to its last command, which waits for `host.go`."""
    begun, host.go = host.folder / "begun", host.folder / "go"
    script += f"\ntouch {begun}; until [ -e {host.go} ]; do sleep 0.1; done"
    slurmgate.run(host.cluster(), host.request(script, gpus=2, detach=True, **fields))
    eventually(begun.exists)
    assert len(host.locked()) == 2


def leads_its_session(process):
    with contextlib.suppress(ProcessLookupError):
        return os.getsid(process[0]) == process[0]
    return True


def kill(host, *whom):
    # The process that forks the keeper is older still, and may outlast the workload's start.
    eventually(lambda: not leads_its_session(host.processes()[KEEPER]))
    running = host.processes()
    victims = [running[each] for each in whom]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that neither sees the other die
        for victim in victims:
            processes.send(victim, number)
    eventually(lambda: not any(processes.identify(pid) for pid, _ in victims))


def resume(host):
    return slurmgate.resume(host.cluster(), host.key, output=host.output)


def test_a_killed_supervisor_is_cleaned_up_with_no_controller(host):
    detach(host, "setsid sleep 600 &")

    kill(host, SUPERVISOR)

    eventually(lambda: not host.processes() and not host.locked())
    assert resume(host).outcome == "infrastructure"


def test_the_job_outlives_its_keeper_and_keeps_its_gpus_to_the_end(host):
    detach(host, "setsid sleep 600 &")

    kill(host, KEEPER)

    assert len(host.locked()) == 2
    host.go.touch()
    assert resume(host).outcome == "passed"
    assert not host.processes()
    assert not host.locked()


def test_an_attached_controller_ends_a_workload_that_lost_both(host):
    begun = host.folder / "begun"
    request = host.request(f"setsid sleep 600 & touch {begun}; wait", gpus=1)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(slurmgate.run, host.cluster(), request)
        eventually(begun.exists)
        kill(host, KEEPER, SUPERVISOR)

    assert running.result().outcome == "infrastructure"
    assert not host.processes()
    assert not host.locked()


def test_list_shows_a_live_run_and_gc_ends_only_an_orphan(host):
    detach(host, "")
    assert "running" in host.cli("list", *host.connection).stdout
    host.cli("gc", *host.connection, "--older-than", "0s")
    assert len(host.locked()) == 2

    kill(host, KEEPER, SUPERVISOR)

    assert not host.locked()
    assert "orphaned workload" in host.cli("gc", *host.connection, "--dry-run").text
    assert host.processes()
    host.cli("gc", *host.connection)
    eventually(lambda: not host.processes())


def test_a_lapsed_lease_ends_the_job(host):
    host.start("echo begun; sleep 600", "--gpus", "2").wait_for("begun").kill()
    assert len(host.locked()) == 2

    os.utime(host.root / "runs" / host.key / "lease", (0, 0))

    eventually(lambda: not host.processes() and not host.locked())
    result = resume(host)
    assert (result.outcome, "lease lapsed" in result.reason) == ("cancelled", True)


def test_a_cancel_ends_a_daemon_that_hides_and_spares_a_stranger(host):
    pid_file = host.folder / "pid"
    detach(host, f"(trap '' TERM; setsid env -i sleep 600 & echo $! > {pid_file})")
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            # What a cancel holds of a process whose id has since gone to another.
            pid, started = processes.identify(stranger.pid)
            processes.send((pid, started - 1), signal.SIGKILL)
            result = slurmgate.finalize(
                host.cluster(), host.key, cancel_if_active=True, output=host.output
            )
            assert stranger.poll() is None
        finally:
            stranger.kill()

    assert result.outcome == "cancelled"
    assert not processes.identify(int(Path(pid_file).read_text()))
    assert not host.locked()
