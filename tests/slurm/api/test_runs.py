"""The three forms of the API on the lab."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import slurmgate
from slurmgate import events
from tests.support.outcomes import Hold, evidence

FORMS = {
    "trio": (slurmgate.connect, trio.run, trio.Event),
    "asyncio": (slurmgate.aio.connect, lambda main: asyncio.run(main()), asyncio.Event),
}


def on_output(action):
    return lambda event: isinstance(event, events.Output) and action()


def assert_cancelled(site, key, output):
    # A job that sees the stop mark before scancel arrives ends itself, which Slurm calls FAILED.
    assert [job["state"] for job in site.jobs(key)] in (["CANCELLED"], ["FAILED"])
    evidence(output, "cancelled")


def logins(lab):
    return sum(
        path.read_text().count("Accepted publickey")
        for path in (lab.directory / "log").glob("sshd-login*")
    )


@pytest.mark.parametrize("form", FORMS)
def test_runs_share_a_connection_and_fail_apart(site, lab, form, capfd):
    connect, drive, new_event = FORMS[form]
    hold, seen, threads, before = Hold(site), [], set(), logins(lab)

    def request(key, command="echo up; sleep 600", **fields):
        return site.request(command, run_key=key, output=site.folder / key, **fields)

    def watch(event):
        seen.append(event)
        threads.add(threading.current_thread())

    async def main():
        async with connect(site.cluster()) as controller:
            good = await controller.start(request("good", hold.script), on_event=watch)
            bad = await controller.start(request("bad", "exit 3"))
            noisy = await controller.start(request("noisy"), on_event=on_output(lambda: 1 / 0))
            left_up, attached_up = new_event(), new_event()
            left = await controller.start(request("left"), on_event=on_output(left_up.set))
            await controller.run(request("detached", detach=True))
            attached = await controller.attach("detached", on_event=on_output(attached_up.set))

            with pytest.raises(slurmgate.RefusedError):
                await controller.start(request("refused", controller_sha="1" * 40))
            with pytest.raises(ZeroDivisionError):
                await noisy.wait()
            assert (await bad.wait()).exit_code == 3
            await attached_up.wait()
            assert (await attached.cancel()).outcome == "cancelled"

            hold.release()
            result = await good.wait()
            assert seen[-1] == events.Finished(result)
            assert result.passed
            assert await good.cancel() == result
            assert [name for name in dir(good) if name[0] != "_"] == ["cancel", "run_key", "wait"]
            await left_up.wait()
            assert (await controller.status(left.run_key)).outcome is None
        assert (await left.wait()).outcome == "cancelled"
        with pytest.raises(slurmgate.InputError, match="closed"):
            await controller.list()

    drive(main)

    for key in ("noisy", "left", "detached"):
        assert_cancelled(site, key, site.folder / key)
    milestones = [events.Began, events.Submitted, events.Started, events.Finished]
    assert [type(event) for event in seen if type(event) in milestones] == milestones
    assert "".join(e.text for e in seen if isinstance(e, events.Output)) == "held\nreleased\n"
    assert threads == {threading.current_thread()}
    assert logins(lab) == before + 1
    assert capfd.readouterr() == ("", "")


def test_cancelling_an_asyncio_task_cancels_its_job_and_waits(site):
    async def main():
        async with slurmgate.aio.connect(site.cluster()) as controller:
            running = asyncio.Event()
            request = site.request(Hold(site).script)
            task = asyncio.create_task(controller.run(request, on_event=on_output(running.set)))
            await running.wait()
            while task.cancel():  # however impatient the caller is
                await asyncio.wait([task], timeout=0.05)
            assert task.cancelled()
            assert_cancelled(site, site.key, site.output)

    asyncio.run(main())


def test_cancelling_an_asyncio_wait_leaves_the_run_going(site):
    async def main():
        async with slurmgate.aio.connect(site.cluster()) as controller:
            hold = Hold(site)
            run = await controller.start(site.request(hold.script))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run.wait(), 0.01)
            hold.release()
            assert (await run.wait()).passed

    asyncio.run(main())


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_in_the_sync_call_cancels_the_job(site, presses):
    moments = [events.Output("up\n"), events.Phase("stop")][:presses]

    def interrupt(event):
        if event in moments:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            slurmgate.run(
                site.cluster(), site.request("echo up; exec sleep 600"), on_event=interrupt
            )
    finally:
        signal.signal(signal.SIGINT, before)

    assert_cancelled(site, site.key, site.output)


def test_the_sync_api_works_from_several_threads(site):
    def run(code):
        request = site.request(f"exit {code}", run_key=f"k{code}", output=site.folder / str(code))
        return slurmgate.run(site.cluster(), request).exit_code

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, [0, 4])) == [0, 4]
