"""Two parties at one run: twin controllers, finalize and run, the queue timeout and the start."""

import json

from tests.support.forked import Pause
from tests.support.labs import eventually
from tests.support.outcomes import evidence
from tests.support.witness import Witness


def test_twins_with_one_request_share_one_job(site):
    workload, other = Witness(site), site.folder / "other"
    twins = [
        site.start(workload.script, output=output, pause=Pause("before", "create_run"))
        for output in (site.output, site.output, other)
    ]
    for twin in [twin.wait_for_pause() for twin in twins]:
        twin.go_on()
    for twin in twins:
        twin.wait_for("held")
    workload.release()
    for twin in twins:
        twin.wait(0)

    assert len(workload.starts) == len(site.jobs()) == 1
    for output in (site.output, other):
        evidence(output, "passed")
        assert site.log(output) == "held\nreleased\n"


def test_another_request_with_the_key_can_neither_run_nor_cancel(site):
    workload, intruder = Witness(site), Witness(site, "intruder")
    first = site.start(workload.script).wait_for("held")

    for output in (site.folder / "other", site.output):
        assert "in use" in site.run(intruder.script, output=output, expect=3).stderr
        site.finalize("--cancel-if-active", output=output, expect=3)
    # This one is killed before it can learn that the key is not its own.
    unaware = {"output": site.folder / "unaware", "home": "unaware-home"}
    site.start(intruder.script, pause=Pause("before", "locate"), **unaware).wait_for_pause().kill()
    assert (
        "nothing was cancelled" in site.finalize("--cancel-if-active", **unaware, expect=3).stderr
    )

    workload.release()
    first.wait(0)
    evidence(site.output, "passed")
    assert not intruder.starts
    assert [job["state"] for job in site.jobs()] == ["COMPLETED"]


def test_a_run_that_comes_after_its_finalize_submits_nothing(site):
    site.finalize("--cancel-if-active")
    for output in (site.output, site.folder / "other"):
        site.run("true", output=output, expect=6)
        evidence(output, "cancelled")
    assert not site.jobs()


def test_a_job_that_starts_just_before_the_queue_timeout_takes_the_claim_runs_on(site):
    workload = Witness(site)
    site.shim("sbatch", 'exec $REAL --hold "$@"')
    run = site.start(workload.script, "--queue-timeout", "6s", pause=Pause("before", "claim"))
    run.wait_for_pause()
    site.lab.run("scontrol", "release", site.jobs()[0]["id"], admin=True)
    eventually(lambda: workload.starts)

    run.go_on().wait_for("held")
    workload.release()
    run.wait(0)


def test_a_job_that_starts_just_after_the_queue_timeout_took_the_claim_runs_nothing(site):
    workload = Witness(site).release()
    site.shim("sbatch", 'exec $REAL --hold "$@"')
    run = site.start(workload.script, "--queue-timeout", "6s", pause=Pause("after", "claim"))
    run.wait_for_pause()
    site.lab.run("scontrol", "release", site.jobs()[0]["id"], admin=True)
    eventually(lambda: not site.live_jobs())

    run.go_on().wait(4)
    evidence(site.output, "queue_timeout")
    assert not workload.starts


def test_a_detached_run_is_listed_followed_and_resumed(site):
    workload = Witness(site, code=3)
    site.run(workload.script, "--detach")
    follow = ("logs", *site.connection, "--run-key", site.key, "--follow")
    leaver, stayer = (site.spawn(*follow).wait_for("held") for _ in range(2))
    leaver.process.send_signal(2)
    leaver.wait(130)
    listed = json.loads(site.cli("list", *site.connection, "--json").stdout)
    assert [(run["run_key"], run["state"]) for run in listed] == [(site.key, "running")]

    workload.release()
    assert stayer.wait(0).stdout == "held\nreleased\n"
    site.resume(expect=1)
    assert evidence(site.output, "failed")["exit_code"] == 3
