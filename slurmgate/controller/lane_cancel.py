"""Cancels a lane: closes the key of each of its suites, and then cancels that suite's jobs."""

import contextlib
from collections.abc import Iterator

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Backend
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notice, Notify, ignore
from slurmgate.model.lane_keys import lane_of
from slurmgate.model.observations import Stop
from slurmgate.model.plan import LaneSuite
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace import lanes
from slurmgate.workspace.folders import RunFolder, new_record


async def cancel_lane(lane: RunFolder, backend: Backend, stop: Stop, notify: Notify) -> set[str]:
    """Return once no suite has a job or can start one, with the names of those that never began.

    The keys are made from the lane's own, so an altered record cannot aim this at another run.
    """
    workspace, never_began = lane.workspace, set()
    failures: list[InfrastructureError] = []

    @contextlib.contextmanager
    def even_if_the_disk_fails() -> Iterator[None]:
        try:
            yield
        except InfrastructureError as error:
            notify(Notice(f"{error} Cancelling all the same.", warning=True))

    async def cancel_suite(key: str, suite: LaneSuite) -> None:
        attempt = None
        with even_if_the_disk_fails():
            why = await (await workspace.create(key, new_record(None), stop)).stop(stop)
            run = await workspace.find(key)  # an attempt that appears later sees the mark
            if run and run.attempts and run.record.plan:
                attempt = Attempt(run.record.plan, run.attempt(run.attempts[-1]), ignore)
                await attempt.folder.shut(why)
            else:
                never_began.add(suite.name)
            await lanes.drop_secrets(lane, suite)
        try:
            if suite.name not in never_began:
                await backend.stop(key, attempt)
        except InfrastructureError as error:  # one suite's trouble must not spare the others
            failures.append(error)

    async with open_tasks() as tasks:
        for key, suite in lane.suites.items():
            tasks.start_soon(cancel_suite, key, suite)
        with even_if_the_disk_fails():
            await lane.stop(stop)
    if failures:
        raise failures[0]
    if never_began:  # or their folders were lost
        await cancel_by_name(lane.key, backend)
    return never_began


async def cancel_by_name(key: str, backend: Backend) -> None:
    """Cancel the jobs of any suite under this key, for when no record can say which there are."""
    live = await backend.live_keys() if backend.keeps_workspace else ()
    async with open_tasks() as tasks:
        for each in live:
            if lane_of(each) == key:
                tasks.start_soon(backend.stop, each, None)
