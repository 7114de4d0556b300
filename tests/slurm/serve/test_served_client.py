"""`--served` in the command line, the action and the API, on the lab."""

import asyncio
import random
import re
import signal

import pytest

import slurmgate
from slurmgate import aio, events
from slurmgate.model import serving
from slurmgate.workspace import served_link
from tests.support.ci_scripts import SCRIPTS, call, step_variables
from tests.support.command import Command
from tests.support.labs import eventually
from tests.support.relay import Relay, relayed_config
from tests.support.ssh_keys import make_key

FOREVER = "echo begun; sleep 600"


@pytest.fixture
def relay(served, lab):
    with Relay(lab.jump_port) as started:
        config = relayed_config(lab, started, served.folder)
        key = f'"{served.ssh_config.with_suffix("")}"'
        config.write_text(config.read_text().replace(str(lab.cluster_key), key))
        served.ssh_config = config
        yield started


def test_a_run_needs_no_checkout_and_is_signed_by_the_client(served):
    sha = served.suite("echo a line")
    key = make_key(served.folder / "signing")

    run = served.start_suite("--suite", "main", env={"SLURMGATE_SIGNING_KEY": key.private}).wait(0)

    assert run.stdout == served.log() == "a line\n"
    result = slurmgate.verify(served.output, public_key=key.public, source_sha=sha, suite="main")
    assert (result.passed, result.run_key, len(result.host_keys)) == (True, served.key, 2)
    with pytest.raises(slurmgate.InputError, match="needs --served"):
        slurmgate.status(served.cluster(served=None), served.key)


@pytest.mark.extended
def test_pins_the_uid_and_the_kind_of_key_are_checked_before_anything_runs(served, lab):
    request = served.request(source_sha=served.suite("true"))
    pins = served.folder / "other_pins"
    wrong = make_key(served.folder / "wrong").public
    pins.write_text("".join(f"{line.split()[0]} {wrong}\n" for line in lab.known_hosts.open()))
    unpinned = served.folder / "unpinned"
    unpinned.write_text(served.ssh_config.read_text().replace(str(lab.known_hosts), str(pins)))

    with pytest.raises(slurmgate.RefusedError, match="host key"):
        slurmgate.run(served.cluster(ssh_config=unpinned), request)
    with pytest.raises(slurmgate.RefusedError, match="uid"):
        slurmgate.run(served.cluster(expected_uid=1), request)
    with pytest.raises(slurmgate.InfrastructureError, match="leave --served out"):
        slurmgate.run(served.cluster(ssh_config=lab.ssh_config), request)

    assert not served.jobs() and not served.root.exists()
    checks = slurmgate.preflight(served.cluster(), slurmgate.Request(suite="main"))
    assert all(check.ok for check in checks) and checks[0].name == "host key"


@pytest.mark.extended
@pytest.mark.parametrize("fault", ["reset", "stall"])
def test_the_log_and_the_evidence_go_on_across_drops(served, relay, fault, monkeypatch):
    monkeypatch.setattr(served_link, "STALLED_AFTER", 2 * serving.PING_EVERY)
    blob, go = random.Random(1).randbytes(6 << 20), served.root.with_suffix(".go")
    script = f"echo 0; until [ -e {go} ]; do sleep 0.1; done; seq 200000"
    sha = served.suite(script, {"blob": blob}, artifacts=["blob"], shards=2)
    logs, seen, after = {0: "", 1: ""}, [], getattr(relay, f"{fault}_after")

    def on_event(event):
        if not isinstance(event, events.Output):
            seen.append(event)
            return
        if not any(logs.values()):
            served.suite("echo the branch has moved on")
            after(200_000, "down")  # in the log
            after(9 << 20, "down")  # in the second artifact
            go.touch()
        logs[event.shard] += event.text

    result = slurmgate.run(served.cluster(), served.request(source_sha=sha), on_event=on_event)

    assert (result.outcome, relay.fired, relay.accepted) == ("passed", 2, 3)
    assert logs[0] == logs[1] == "".join(f"{n}\n" for n in range(200_001))
    assert [p.read_bytes() == blob for p in served.output.glob("artifacts/*/blob")] == [True, True]
    last_request = [line["request"] for line in served.requests() if "request" in line][-1]
    assert re.search(
        "--received=[1-9]", last_request
    )  # the artifacts went on where they had stopped
    assert sum(isinstance(event, events.Started) for event in seen) == 1
    assert len(served.jobs()) == 2
    slurmgate.verify(served.output, allow_unsigned=True, source_sha=sha)
    eventually(lambda: not list(served.state.glob("clients/*/work/*")))  # the stalled ones left


LANE = """
[suites.build]
command = "echo building; echo wheel >wheel"
artifacts = ["wheel"]
[suites.one]
needs = ["build"]
command = "cat $SLURMGATE_JOB_INPUTS/build/wheel; until [ -e {go} ]; do sleep 0.1; done; echo done"
[suites.two]
needs = ["build"]
command = "echo failing; exit 4"
"""


@pytest.mark.extended
def test_a_lane_goes_on_across_a_drop_and_its_evidence_verifies(served, relay):
    go, key = served.root.with_suffix(".go"), make_key(served.folder / "signing")
    sha = served.configure(LANE.format(go=go))
    signed = {"SLURMGATE_SIGNING_KEY": key.private}

    run = served.start_suite("--suite=two", "--suite=one", env=signed).wait_for("[one] wheel")
    relay.reset()
    go.touch()
    run.wait(1)

    lines = ["[build] building", "[one] done", "[one] wheel", "[two] failing"]
    assert sorted(run.stdout.splitlines()) == lines
    assert run.stderr.count("[build] passed") == 1
    result = slurmgate.verify(served.output, public_key=key.public, source_sha=sha, suite="one")
    outcomes = {each.name: each.outcome for each in result.suites}
    assert outcomes == {"build": "passed", "one": "passed", "two": "failed"}
    assert (served.log(served.output / "suites/one"), len(served.jobs())) == ("wheel\ndone\n", 3)
    assert "two: failed" in served.ssh(f"status --run-key {served.key}").wait(0).stdout


@pytest.mark.extended
def test_a_signal_ends_every_suite_of_a_lane_and_a_key_gets_only_its_suites(served):
    served.configure(LANE.format(go="/never"))
    served.ssh_config = served.add_client("narrow", "--suite", "one")
    assert "only: one" in served.ssh("run --suite one --suite two").wait(3).stderr

    run = served.start_suite("--suite=one").wait_for("[one] wheel")
    run.process.send_signal(signal.SIGTERM)

    run.wait(143)
    eventually(lambda: not served.live_jobs())
    served.cli("cancel")
    assert [each["outcome"] for each in served.result()["suites"]] == ["passed", "cancelled"]


@pytest.mark.extended
def test_a_signal_cancels_over_a_new_connection_if_the_old_one_is_silent(served, relay):
    served.suite(FOREVER)
    run = served.start_suite().wait_for("begun")

    relay.stall()
    run.process.send_signal(signal.SIGINT)

    run.wait(130)
    eventually(lambda: not served.live_jobs())
    assert served.jobs()[0]["state"] == "CANCELLED"


@pytest.mark.extended
def test_a_retry_is_made_after_a_drop_and_shown_once(served, relay):
    script = "echo on $SLURMD_NODENAME; [ $SLURMD_NODENAME != n2 ] || sleep 600"
    served.suite(script, retries=1, avoid_failed_nodes=True, partition="compute-0")
    run = served.start_suite().wait_for("on n2")
    served.suite("echo the branch has moved on")
    relay.reset()

    served.lab.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=x", admin=True)
    try:
        run.wait(0)
    finally:
        served.lab.run("scontrol", "update", "NodeName=n2", "State=RESUME", admin=True, check=False)

    assert [line for line in run.stdout.splitlines() if line[:3] == "on "] == ["on n2", "on n3"]
    assert (served.output / "attempts/1/job.log").read_text().startswith("on n2\n")
    assert (served.log(), len(served.jobs()), relay.accepted) == ("on n3\n", 2, 2)


@pytest.mark.extended
def test_the_always_step_of_another_request_spares_the_run_that_has_the_key(served):
    old = served.suite(FOREVER)
    served.start(None, "--source-sha", old, "--detach").wait(0)
    served.suite("true")

    other = {"home": "other", "output": served.folder / "other-out"}
    assert "in use" in served.start_suite(**other).wait(3).text
    served.cli("finalize", "--cancel-if-active", home="other", expect=3)

    assert served.live_jobs()
    served.cli("cancel")
    assert (served.result()["outcome"], served.live_jobs()) == ("cancelled", [])


@pytest.mark.extended
def test_the_actions_always_step_ends_the_job_of_a_killed_step(served, tmp_path):
    inputs = {"SERVED": "true", "SOURCE_SHA": served.suite(FOREVER), "OUTPUT": str(served.output)}
    variables = step_variables(tmp_path) | {f"ACTION_{n}": value for n, value in inputs.items()}
    keys = served.lab.ci_secrets | {"SLURM_SSH_KEY": served.ssh_config.with_suffix("").read_text()}
    setup = ("setup-ssh", "--directory", f"{variables['ACTION_HOME']}/ssh")
    assert call("action/slurmgate.sh", *setup, env=variables | keys).returncode == 0

    step = Command(["bash", SCRIPTS / "action/run.sh"], served.empty, variables, served.folder)
    try:
        step.wait_for("begun\n")
    finally:
        step.kill()
    finalize = ("finalize", "--cancel-if-active")
    done = call("action/slurmgate.sh", *finalize, env=variables, cwd=served.empty)

    assert done.returncode == 0, done.stderr
    assert [job["state"] for job in served.jobs()] == ["CANCELLED"]
    assert (served.result()["outcome"], served.log()[:6]) == ("cancelled", "begun\n")


@pytest.mark.extended
def test_asyncio_starts_watches_and_cancels(served):
    request, shown = served.request(source_sha=served.suite(FOREVER)), []

    async def main():
        async with aio.connect(served.cluster()) as controller:
            began = asyncio.Event()
            run = await controller.start(
                request, on_event=lambda event: isinstance(event, events.Output) and began.set()
            )
            await began.wait()
            assert (await controller.status(run.run_key)).state == "running"
            await controller.logs(run.run_key, on_event=shown.append)
            with pytest.raises(slurmgate.InputError, match="ordinary login"):
                await controller.list()
            return await run.cancel()

    assert asyncio.run(main()).outcome == "cancelled"
    assert (shown, served.live_jobs()) == ([events.Output("begun\n")], [])
