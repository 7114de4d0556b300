"""The Python API, used as the manual shows."""

import signal

import pytest
import trio

import slurmgate
from slurmgate import events
from tests.support.outcomes import Hold, evidence


def test_the_sync_api_is_silent_and_ignores_the_environment(site, lab, capfd, monkeypatch):
    for name in ("SLURMGATE_PARTITION", "SLURMGATE_SIGNING_KEY", "GITHUB_SHA"):
        monkeypatch.setenv(name, "not for the library")
    handlers = []
    cluster = slurmgate.Slurm(
        ssh_config=lab.ssh_config, ssh_host="ci-slurm-login", expected_uid=lab.uid
    )
    request = slurmgate.Request(
        controller_dir=site.repo.path,
        run_key=site.key,
        command=["echo", "$HOME;", "*"],
        output=site.output,
    )
    before = signal.getsignal(signal.SIGINT)

    result = slurmgate.run(
        cluster, request, on_event=lambda _: handlers.append(signal.getsignal(signal.SIGINT))
    )

    assert (result.passed, result.outcome) == (True, "passed")
    assert result.to_dict() == evidence(site.output, "passed")
    assert site.log() == "$HOME; *\n"
    assert result.controller.sha is None
    finalized = slurmgate.finalize(cluster, site.key, cancel_if_active=True, output=site.output)
    assert finalized == result
    assert set(handlers) == {before}
    assert capfd.readouterr() == ("", "")


async def test_trio_streams_the_log_while_the_job_runs(site):
    hold, seen = Hold(site), []

    def on_event(event):
        seen.append(event)
        if isinstance(event, events.Output):
            hold.release()

    async with slurmgate.connect(site.cluster()) as controller:
        with pytest.raises(slurmgate.InputError):
            await controller.run(site.request("true", run_key="not a key"))
        result = await controller.run(site.request(hold.script), on_event=on_event)

    assert result.passed
    assert "".join(e.text for e in seen if isinstance(e, events.Output)) == "held\nreleased\n"
    milestones = [events.Began, events.Submitted, events.Started, events.Finished]
    assert [type(event) for event in seen if type(event) in milestones] == milestones


async def test_cancelling_the_task_cancels_the_job(site):
    with trio.CancelScope() as scope:

        def on_event(event):
            if isinstance(event, events.Output):
                scope.cancel()

        async with slurmgate.connect(site.cluster()) as controller:
            await controller.run(site.request(Hold(site).script), on_event=on_event)

    assert scope.cancelled_caught
    assert [job["state"] for job in site.jobs()] == ["CANCELLED"]
    evidence(site.output, "cancelled")
    assert site.log().startswith("held\n")
