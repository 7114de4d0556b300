"""SIGINT and SIGTERM in each phase: the job is cancelled, and the evidence says so."""

import os
import signal

import pytest

from tests.support.forked import Pause
from tests.support.labs import eventually
from tests.support.outcomes import evidence
from tests.support.relay import Relay, relayed_config
from tests.support.witness import Witness


def connecting(site, workload):
    return site.start(workload.script, pause=Pause("before", "locate")).wait_for_pause()


def staging(site, workload):
    return site.start(workload.script, pause=Pause("before", "publish_attempt")).wait_for_pause()


def in_sbatch(site, workload):
    site.shim("sbatch", '$REAL "$@"; touch $STATE; sleep 20')
    run = site.start(workload.script)
    eventually(site.root.with_suffix(".sbatch").exists)
    return run


def queued(site, workload):
    site.shim("sbatch", 'exec $REAL --begin=now+600 "$@"')
    return site.start(workload.script).wait_for("waiting")


def running(site, workload):
    return site.start(workload.script).wait_for("held")


def collecting(site, workload):
    return site.start(workload.release().script, pause=Pause("before", "store")).wait_for_pause()


PHASES = (connecting, staging, in_sbatch, queued, running, collecting)


def phases(*quick):
    return [pytest.param(p, marks=() if p in quick else pytest.mark.extended) for p in PHASES]


def assert_wound_up(site, workload, run):
    if "Could not confirm" in run.stderr:  # a busy machine can use up the few seconds
        assert site.result()["outcome"] in ("cancelled", "unknown", "passed")
        site.finalize("--cancel-if-active")
    assert not site.live_jobs()
    evidence(site.output, "passed" if workload.exits else "cancelled", sealed=None)
    eventually(lambda: not workload.processes)


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.extended)]
)
def test_a_signal_cancels(site, phase, number):
    workload = Witness(site)
    run = phase(site, workload).go_on(number).wait(128 + number)
    if phase in (in_sbatch, queued, running):
        eventually(lambda: not site.live_jobs())  # with no help from finalize
    assert_wound_up(site, workload, run)


@pytest.mark.parametrize("phase", phases(running))
def test_a_signal_on_a_stalled_connection(site, phase):
    workload = Witness(site)
    with Relay(site.lab.jump_port) as relay:
        site.ssh_config = relayed_config(site.lab, relay, site.folder)
        run = phase(site, workload)
        relay.stall()
        run.go_on(signal.SIGTERM).wait(143)
        assert_wound_up(site, workload, run)


@pytest.mark.parametrize("phase", phases(running))
def test_a_signal_while_slurmctld_is_frozen(site, phase):
    workload = Witness(site)
    run, slurmctld = phase(site, workload), site.lab.pid("slurmctld")
    os.kill(slurmctld, signal.SIGSTOP)
    try:
        run.go_on(signal.SIGTERM).wait(143)
        eventually(lambda: not workload.processes)  # the stop mark needs no scheduler
    finally:
        os.kill(slurmctld, signal.SIGCONT)
    assert_wound_up(site, workload, run)


@pytest.mark.parametrize(
    "step",
    ["locate", *(pytest.param(s, marks=pytest.mark.extended) for s in ("create_run", "read_run"))],
)
def test_a_signal_to_a_controller_that_is_still_joining_cancels_the_run(site, step):
    workload = Witness(site)
    site.start(workload.script).wait_for("held").kill()
    pause = Pause("before", step)
    if step == "read_run":
        again = site.spawn("resume", pause=pause)
    else:
        again = site.start(workload.script, pause=pause)

    again.wait_for_pause().go_on(signal.SIGINT).wait(130)

    eventually(lambda: not site.live_jobs())
    site.finalize()
    assert "interrupted" in evidence(site.output, "cancelled")["reason"]
    assert site.log().startswith("held\n")


def test_the_signal_decides_the_exit_code_even_if_the_command_then_fails(site):
    site.shim("squeue", "exit 1")
    flags = ("--run-key", site.key, "--cancel-if-active", "--deadline-seconds", "2")
    finalize = site.spawn("finalize", *site.connection, *flags, pause=Pause("before", "locate"))
    finalize.wait_for_pause().go_on(signal.SIGTERM).wait(143)
    assert "Could not confirm" in finalize.stderr
