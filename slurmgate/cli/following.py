"""Runs one API call while showing its events."""

import json
import os
from collections.abc import Awaitable, Callable

import click

from slurmgate.cli.driving import drive
from slurmgate.controller.controller import Controller
from slurmgate.evidence.folder import ATTESTATION
from slurmgate.model import events
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import SlurmgateError
from slurmgate.model.result import Result
from slurmgate.report.choice import open_display
from slurmgate.report.sanitize import inert_json


def follow_run(
    cluster: Cluster,
    action: Callable[[Controller, events.Notify], Awaitable[Result]],
    as_json: bool,
    grace: float = 0,
    show_log: bool = True,
) -> Result:
    """Also shows the run's events, and its result however it ends.

    Without the log, as in finalize, the CI gets a summary only if this call sealed the evidence.
    """
    results: list[Result] = []
    caught: list[int] = []
    earlier_seal, failure = None, None

    def on_event(event: events.Event) -> None:
        nonlocal earlier_seal
        if isinstance(event, events.Began):
            earlier_seal = _seal(event.output)
        if isinstance(event, events.Finished):
            results.append(event.result)
        elif show_log or not isinstance(event, events.Output):
            display.show(event)

    with open_display(os.environ, as_json, lambda: bool(caught)) as (display, output):
        try:
            return drive(cluster, lambda c: action(c, on_event), grace, caught, display.say)
        except SlurmgateError as error:
            failure = error
            if results and results[0].reason == str(error) and error.exit_code != 2:
                raise click.exceptions.Exit(error.exit_code) from None  # the verdict says it all
            raise
        finally:
            display.end_log()
            if results and not (failure and failure.exit_code == 2):
                result = results[0]
                sealed_it = result.complete and _seal(str(result.output)) != earlier_seal
                display.publish(result, in_full=show_log or sealed_it)
                display.conclude(result)
                if as_json:
                    output.put("result", inert_json(json.dumps(result.to_dict(), indent=2)) + "\n")


def follow_log(
    cluster: Cluster, action: Callable[[Controller, events.Notify], Awaitable[object]]
) -> None:
    """Shows a log at its reader's pace and drops nothing, since no job depends on this process."""
    caught: list[int] = []

    def on_event(event: events.Event) -> None:
        display.log.wait_for_room(give_up=lambda: bool(caught))
        if display.log.broken:
            raise BrokenPipeError
        display.show(event)

    with open_display(os.environ, False, lambda: bool(caught), bare=True) as (display, _):
        try:
            drive(cluster, lambda c: action(c, on_event), caught=caught, say=display.say)
        finally:
            display.flush_log()


def _seal(output: str) -> tuple[int, int] | None:
    """Changes whenever the evidence is sealed."""
    try:
        found = os.lstat(os.path.join(output, ATTESTATION))
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
