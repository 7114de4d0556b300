"""Sets the real controller and agent on a mock clock. git is read once, for all schedules."""

import contextlib
import os
import shutil
import tempfile
import types
from pathlib import Path
from unittest import mock

import trio
import trio.testing
from attrs import evolve

from slurmgate.agent import files, runs, server, watching
from slurmgate.config.prepare import prepare
from slurmgate.controller.recorder import Recorder
from slurmgate.model.clusters import Slurm
from slurmgate.model.plan import Placement
from slurmgate.model.request import Invocation, Request
from slurmgate.workspace import staging
from tests.simulation.scheduler import now
from tests.simulation.schedules import Schedule
from tests.simulation.world import KEY, World, current_process
from tests.support.repos import Repo

_FALLBACKS = {
    None: (),
    "partition": (Placement("spare"),),
    "account": (Placement("spare", account="other"),),
}


@contextlib.contextmanager
def simulator():
    """Gives a function from a `Schedule` to the `World` that it leaves."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="slurmgate-simulation-", dir=memory) as name:
        top = Path(name).resolve()
        repo = Repo.create(top / "repo")
        request = Request(controller_dir=repo.path, command="true", allow_unreviewed=True)
        prepared = prepare(Slurm(remote_root=str(top / "root")), request, Invocation(), KEY)
        tree = trio.run(staging.Trees().read, prepared.source)

        def play(schedule):
            cluster = evolve(prepared.cluster, poll_floor=schedule.poll_floor or None)
            plan = _plan(prepared.plan, schedule)
            for used in ("root/runs", "machines"):
                shutil.rmtree(top / used, ignore_errors=True)
            admitted = evolve(prepared, plan=plan, cluster=cluster)
            with _stand_ins():
                trio._core._run._r.seed(schedule.seed)
                return trio.run(
                    World(schedule, admitted, tree, top / "machines").play,
                    clock=trio.testing.MockClock(autojump_threshold=0),
                )

        play(Schedule())  # fills the source cache, so that every later run makes the same calls
        yield play


def _plan(plan, schedule):
    placements = (Placement("main"), *_FALLBACKS[schedule.fallback])
    longest = schedule.queue_timeout + schedule.time_limit * schedule.shards + 900
    return evolve(
        plan,
        resources=evolve(plan.resources, placements=placements, fallback_after=4.0),
        shards=schedule.shards,
        fail_fast=schedule.fail_fast,
        retries=schedule.retries,
        time_limit=float(schedule.time_limit),
        queue_timeout=float(schedule.queue_timeout),
        controller_timeout=float(longest * (schedule.retries + 1)),
        lease=None if schedule.detach else float(schedule.lease),
    )


@contextlib.contextmanager
def _stand_ins():
    create, seal = files.create, Recorder.seal

    def touch(path):
        os.utime(path, (now(), now()))

    def create_now(path, data):
        create(path, data)
        touch(path)

    async def seal_unless_killed(recorder):
        if not current_process.get().connection.dead:
            await seal(recorder)

    async def without_thread(function, *arguments, **_):
        """The mock clock would jump ahead while a thread was at work."""
        await trio.lowlevel.checkpoint()
        return function(*arguments)

    with contextlib.ExitStack() as stack:
        for owner, name, stand_in in (
            (runs, "time", types.SimpleNamespace(time=now, monotonic=now)),
            (watching, "time", types.SimpleNamespace(time=now, monotonic=now)),
            (files, "touch", touch),
            (files, "create", create_now),
            (Recorder, "seal", seal_unless_killed),
            (trio.to_thread, "run_sync", without_thread),
            (trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
        ):
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        stack.enter_context(mock.patch.dict(server.OPERATIONS, touch=touch))
        yield
