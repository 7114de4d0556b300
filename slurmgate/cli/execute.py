"""Run one API call for a command: handle signals, and show its events and result.

This imports trio, so commands import it only when they run.
"""

import json
import os
import signal
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import TypeVar

import click
import trio

from slurmgate.cli import printing, values
from slurmgate.controller.controller import Controller, connect_from
from slurmgate.evidence.folder import ATTESTATION
from slurmgate.model import events
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import SlurmgateError
from slurmgate.model.result import Result
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.report.display import open_display
from slurmgate.report.sanitize import inert_json

T = TypeVar("T")


def call(
    cluster: Cluster,
    action: Callable[[Controller], Awaitable[T]],
    grace: float = 0,
    caught: list[int] | None = None,
    say: Callable[[str], None] = printing.say,
) -> T:
    """Connect, run `action` and return its result, handling signals meanwhile.

    A signal cancels the action after `grace` seconds, and the exit code is then 128 plus its
    number. Signals are added to `caught` as they arrive.
    """
    # Under nohup, a hang-up is meant to be ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    numbers = (signal.SIGINT, signal.SIGTERM, *hang_up)
    caught = [] if caught is None else caught

    async def main() -> list[T]:
        outcome, work = [], trio.CancelScope()

        async def listen(task_status: trio.TaskStatus[None]) -> None:
            with trio.open_signal_receiver(*numbers) as signals:
                for number in numbers:
                    _record_at_once(number, caught)
                task_status.started()
                # Keep receiving, so that a second signal cannot interrupt the clean-up.
                async for _ in signals:
                    work.deadline = min(work.deadline, trio.current_time() + grace)

        async with open_tasks() as tasks:
            await tasks.start(listen)
            with work:
                async with connect_from(cluster, values.invocation()) as controller:
                    outcome.append(await action(controller))
            tasks.cancel_scope.cancel()
        return outcome

    try:
        outcome = trio.run(main)
    except SlurmgateError as error:
        if not caught:
            raise
        say(printable(f"error: {error}"))
    if caught:
        raise click.exceptions.Exit(128 + caught[0])
    return outcome[0]


def _record_at_once(number: int, caught: list[int]) -> None:
    """Add a signal to `caught` as soon as it arrives.

    trio delivers signals only between tasks, and a task may be blocked on a slow reader.
    """
    deliver = signal.getsignal(number)
    assert callable(deliver)

    def handle(number: int, frame: FrameType | None) -> None:
        caught.append(number)
        deliver(number, frame)

    signal.signal(number, handle)


def follow_run(
    cluster: Cluster,
    action: Callable[[Controller, events.Notify], Awaitable[Result]],
    as_json: bool,
    grace: float = 0,
    show_log: bool = True,
) -> Result:
    """Run `action` as `call` does, showing its events, and its result however it ends.

    Without `show_log`, as in finalize, the CI gets a summary only if this call sealed the evidence.
    """
    results: list[Result] = []
    caught: list[int] = []
    earlier_stamp, failure = None, None

    def on_event(event: events.Event) -> None:
        nonlocal earlier_stamp
        if isinstance(event, events.Began):
            earlier_stamp = _seal_stamp(event.output)
        if isinstance(event, events.Finished):
            results.append(event.result)
        elif show_log or not isinstance(getattr(event, "event", event), events.Output):
            display.show(event)

    with open_display(os.environ, as_json, lambda: bool(caught)) as (display, output):
        try:
            return call(cluster, lambda c: action(c, on_event), grace, caught, display.say)
        except SlurmgateError as error:
            failure = error
            if results and results[0].reason == str(error) and error.exit_code != 2:
                # The verdict already shows the reason.
                raise click.exceptions.Exit(error.exit_code) from None
            raise
        finally:
            display.end_log()
            if results and not (failure and failure.exit_code == 2):
                result = results[0]
                sealed_it = result.complete and _seal_stamp(str(result.output)) != earlier_stamp
                display.publish(result, in_full=show_log or sealed_it)
                display.conclude(result)
                if as_json:
                    output.put("result", inert_json(json.dumps(result.to_dict(), indent=2)) + "\n")


def follow_log(
    cluster: Cluster, action: Callable[[Controller, events.Notify], Awaitable[object]]
) -> None:
    """Show a whole log at its reader's pace. Blocking is safe: no job depends on this process."""
    caught: list[int] = []

    def on_event(event: events.Event) -> None:
        display.log.wait_for_room(give_up=lambda: bool(caught))
        if display.log.broken:
            raise BrokenPipeError
        display.show(event)

    with open_display(os.environ, False, lambda: bool(caught), bare=True) as (display, _):
        try:
            call(cluster, lambda c: action(c, on_event), caught=caught, say=display.say)
        finally:
            display.flush_log()


def _seal_stamp(output: str) -> tuple[int, int] | None:
    """Return a value that changes whenever the evidence is sealed, or None if it is not."""
    try:
        found = os.lstat(os.path.join(output, ATTESTATION))
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
