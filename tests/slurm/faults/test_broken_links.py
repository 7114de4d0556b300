"""A connection that is reset or falls silent, at each step of a run on the lab."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import slurmgate
from slurmgate import events
from slurmgate.workspace import channel
from tests.support.labs import eventually
from tests.support.outcomes import evidence
from tests.support.relay import Relay, relayed_config

LINES = 300_000


@pytest.fixture
def relay(site, lab):
    with Relay(lab.jump_port) as started:
        site.ssh_config = relayed_config(lab, started, site.folder)
        yield started


@pytest.mark.parametrize("fault", ["reset", "stall"])
def test_a_run_outlives_a_fault_in_staging_sbatch_the_log_and_collection(
    site, relay, fault, monkeypatch
):
    if fault == "stall":
        monkeypatch.setattr(channel, "PING_EVERY", 0.2)
        monkeypatch.setattr(channel, "STALLED_AFTER", 2.0)
    blob = random.Random(1).randbytes(3 << 20)
    site.repo.commit({"blob": blob})
    after = getattr(relay, f"{fault}_after")
    starts, submitted, cut, shown = (
        site.root.with_suffix(f".{name}") for name in ("starts", "submitted", "cut", "shown")
    )
    # The job exists, and its id never reaches the controller.
    site.shim(
        "sbatch",
        f'$REAL "$@" || exit; touch {submitted}; until [ -e {cut} ]; do sleep 0.05; done',
    )
    script = (
        f"echo once >> {starts}; echo 0; until [ -e {shown} ]; do sleep 0.05; done; "
        f"seq {LINES}; until [ -e {shown}2 ]; do sleep 0.05; done; cp blob copy"
    )
    text, warnings = [], []

    def cut_sbatch():
        eventually(submitted.exists)
        getattr(relay, fault)()
        cut.touch()

    def on_event(event):
        if event == events.Phase("stage"):
            after(1 << 20, "up")
        elif event == events.Phase("collect"):
            after(1 << 20, "down")
        elif isinstance(event, events.Notice):
            warnings.append(event.message)
        elif isinstance(event, events.Output):
            text.append(event.text)
            if len(text) == 1:
                after(200_000, "down")
                shown.touch()
            if "".join(text).endswith(f"\n{LINES}\n"):
                shown.with_suffix(".shown2").touch()

    request = site.request(["bash", "-c", script], artifact=["copy"], controller_timeout=150)
    with ThreadPoolExecutor() as pool:
        cutting = pool.submit(cut_sbatch)
        result = slurmgate.run(site.cluster(), request, on_event=on_event)
        cutting.result()

    evidence(site.output, "passed")
    assert relay.fired == 3
    assert sum("Reconnecting" in warning for warning in warnings) >= 4
    assert starts.read_text() == "once\n"
    expected = "".join(f"{number}\n" for number in range(LINES + 1))
    assert ["".join(text) == expected, site.log() == expected] == [True, True]
    assert (site.output / "artifacts/copy").read_bytes() == blob
    assert not result.omitted
    assert not site.live_jobs()


def test_a_run_waits_for_a_host_that_refuses_connections_for_a_while(site, relay):
    def on_event(event):
        if event == events.Phase("stage"):
            relay.refuse(True)
            relay.reset()
            pool.submit(recover)

    def recover():
        eventually(lambda: relay.accepted >= 3)
        relay.refuse(False)

    with ThreadPoolExecutor() as pool:
        assert slurmgate.run(site.cluster(), site.request(["true"]), on_event=on_event).passed
    assert relay.accepted >= 4
    assert len(site.jobs()) == 1


@pytest.mark.parametrize("wrong", ["jump key", "login key", "jump pin", "login pin"])
def test_a_wrong_key_or_pin_is_tried_once(site, lab, relay, wrong):
    pins = site.folder / f"known_hosts-{relay.port}"
    jump, login = (line.split()[-1] for line in pins.read_text().splitlines())
    file, old, new = {
        "jump key": (site.ssh_config, lab.gateway_key, lab.cluster_key),
        "login key": (site.ssh_config, lab.cluster_key, lab.gateway_key),
        "jump pin": (pins, jump, login),
        "login pin": (pins, login, jump),
    }[wrong]
    file.write_text(file.read_text().replace(str(old), str(new)))

    with pytest.raises(slurmgate.SlurmgateError) as caught:
        slurmgate.run(site.cluster(), site.request(["true"]))

    assert "key" in str(caught.value)
    assert "key" in wrong or isinstance(caught.value, slurmgate.RefusedError)
    assert relay.accepted == 1
    assert not site.root.exists()


def test_another_host_key_on_reconnection_is_refused_and_not_tried_again(site, lab, relay):
    def on_event(event):
        if event == events.Phase("stage"):
            relay.target_port = lab.login_port
            relay.reset()

    with pytest.raises(slurmgate.RefusedError, match="key"):
        slurmgate.run(site.cluster(), site.request(["true"]), on_event=on_event)

    assert relay.accepted == 2
    assert not site.jobs()
