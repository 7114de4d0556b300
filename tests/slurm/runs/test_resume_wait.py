"""`resume --wait`: do what is due, and leave a run that is still going as it was."""

import shutil
import signal
import time

import pytest
import trio

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import Hold, evidence, side_file
from tests.support.site_faults import run


def look(site, **arguments):
    return slurmgate.resume(site.cluster(), site.key, output=site.output, wait=0, **arguments)


def states(site):
    return [job["state"] for job in site.jobs(site.key)]


def test_neither_the_time_nor_a_signal_cancels_the_run(site):
    hold = Hold(site)
    site.run(hold.script, "--detach")
    hold.wait()

    assert "held" in site.resume("--wait", "2s", expect=9).stdout
    assert evidence(site.output, "unknown", sealed=False)["still_going"]
    flags = ("--run-key", site.key, "--output", site.output, "--wait", "1h")
    waiting = site.spawn("resume", *site.connection, *flags).wait_for("held")
    waiting.process.send_signal(signal.SIGTERM)
    waiting.wait(143)
    assert evidence(site.output, "unknown", sealed=False)["still_going"]
    assert states(site) == ["RUNNING"]

    hold.release()
    site.resume("--wait", "1h")
    assert not evidence(site.output, "passed")["still_going"]
    assert site.log() == "held\nreleased\n"


def test_one_look_seals_a_run_that_has_ended(site):
    run(site, "echo done; exit 3", detach=True)
    eventually(lambda: not site.live_jobs())

    site.resume("--wait", "0", expect=1)

    assert evidence(site.output, "failed")["exit_code"] == 3
    assert site.log() == "done\n"


def test_one_look_enforces_the_queue_timeout(site):
    site.fill("compute-1")
    run(site, "true", detach=True, queue_timeout="4s")
    time.sleep(4)

    assert look(site).outcome == "queue_timeout"
    assert not site.live_jobs(site.key)


def test_one_look_makes_the_fallback_that_a_dead_controller_left(site):
    site.fill("compute-1")
    flags = ("--preferred-partition=compute-1", "--fallback-partition=compute-0")
    site.start("sleep 600", *flags, "--fallback-after=4s").wait_for("waiting").kill()
    time.sleep(4)

    events = []
    assert look(site, on_event=events.append).still_going

    assert any("compute-0" in job["partition"] for job in site.live_jobs(site.key)), events
    assert "was not detached" in str(events)


def test_looks_at_many_runs_share_their_queries(site):
    site.fill("compute-1")
    keys = [f"{site.key}-{number}" for number in range(6)]
    calls, results = side_file(site, "squeue"), []

    async def each(work):
        async with slurmgate.connect(site.cluster()) as controller, trio.open_nursery() as tasks:
            for key in keys:
                tasks.start_soon(work, controller, key)

    async def submit(controller, key):
        await controller.run(site.request("true", run_key=key, output=None, detach=True))

    async def look_at(controller, key):
        results.append(await controller.resume(key, wait=0))

    trio.run(each, submit)
    site.shim("squeue", '[[ $* != *--me* ]] || echo >> $STATE; exec $REAL "$@"')
    trio.run(each, look_at)

    assert [(r.still_going, r.jobs[0].state) for r in results] == [(True, "PENDING")] * 6
    assert len(calls.read_text()) <= 2


def test_a_silent_scheduler_cancels_nothing(site):
    hold = Hold(site)
    run(site, hold.script, detach=True)
    hold.wait()
    site.shim("squeue", '[[ $* == *--me* ]] || exec $REAL "$@"; echo out of order >&2; exit 1')

    assert "out of order" in site.resume("--wait", "0", expect=9).text
    assert states(site) == ["RUNNING"]


def lose_first_attempt(site, **fields):
    """Start a run with a retry, and have Slurm take its job away. Returns the hold."""
    hold = Hold(site)
    run(site, f"cat README; echo spoilt > README; {hold.script}", detach=True, retries=1, **fields)
    hold.wait()
    first = site.jobs(site.key)[0]["id"]
    site.lab.run("scontrol", "update", f"JobId={first}", "Requeue=1", admin=True)
    site.lab.run("scontrol", "requeuehold", first, admin=True)
    return hold


def test_one_look_makes_the_retry_from_a_fresh_tree_with_no_checkout(site):
    hold = lose_first_attempt(site)
    shutil.rmtree(site.repo.path)

    eventually(lambda: look(site).earlier_attempts)
    assert len(site.live_jobs(site.key)) == 1
    hold.release()

    result = slurmgate.resume(site.cluster(), site.key, output=site.output, wait="5m")
    assert result.passed, result.reason
    assert [part.outcome for part in result.earlier_attempts] == ["infrastructure"]
    assert site.log().startswith("sample\n")
    assert len(site.jobs(site.key)) == 2
    evidence(site.output, "passed")


@pytest.mark.extended
@pytest.mark.parametrize("fields", [{}, {"secret": {"TOKEN": "a secret value"}}])
def test_a_repeated_detach_makes_the_retry_that_a_look_cannot(site, fields):
    hold = lose_first_attempt(site, **fields)
    if not fields:
        shutil.rmtree(site.root / "sources")
    eventually(lambda: look(site).outcome == "infrastructure")

    script = f"cat README; echo spoilt > README; {hold.script}"
    assert run(site, script, detach=True, retries=1, **fields).still_going
    hold.release()

    result = slurmgate.resume(site.cluster(), site.key, output=site.output, wait="5m")
    assert result.passed, result.reason
    assert [part.outcome for part in result.earlier_attempts] == ["infrastructure"]


@pytest.mark.parametrize("wait", ["soon", "-1s", "5"])
def test_a_bad_duration_is_refused(site, wait):
    assert "wait" in site.resume(f"--wait={wait}", expect=2).stderr
