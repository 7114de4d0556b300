"""Plays one schedule: controllers come and go, faults strike, and what really happened is kept."""

import math
from contextvars import ContextVar

import trio
from attrs import define, evolve, field

from slurmgate.backends.slurm.ownership import Owner, Tag, job_name
from slurmgate.config.lanes import SeveralSuitesError
from slurmgate.controller import lane
from slurmgate.controller.context import Context
from slurmgate.controller.finalize import finalize
from slurmgate.controller.records import Records
from slurmgate.controller.resume import resume
from slurmgate.model.errors import SlurmgateError
from slurmgate.model.events import ignore
from slurmgate.model.lane_keys import suite_key
from slurmgate.model.plan import Reports
from slurmgate.model.request import Invocation, Request
from slurmgate.model.result import Result
from tests.simulation import node
from tests.simulation.connection import Connection, KilledError
from tests.simulation.scheduler import UID, Scheduler
from tests.simulation.schedules import LANES, Command

KEY = "ci-10"
FINALIZE_BUDGET = 240

current_process = ContextVar("current_process")


@define(eq=False)
class Process:
    """One controller, from its start to its end."""

    verb: str
    connection: Connection
    began: float = field(factory=trio.current_time)
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    signalled: float | None = None
    ended: float = math.inf
    result: Result | None = None
    error: SlurmgateError | None = None
    hung: bool = False


class AdmittedContext(Context):
    """Reads no git: every schedule runs the same commit."""

    def __init__(self, prepared, tree, connection, records, needs):
        super().__init__(prepared.cluster, connection, Invocation(), records)
        self.prepared, self.tree, self.needs = prepared, tree, needs

    async def admit(self, request, key):
        await trio.lowlevel.checkpoint()
        if self.needs:
            raise SeveralSuitesError
        return self.prepared

    async def admit_lane(self, request, key):
        plan = evolve(self.prepared.plan, reports=Reports(artifacts=("made*",)))
        return [
            evolve(
                self.prepared,
                plan=evolve(plan, suite=name, run_key=suite_key(key, name)),
                needs=needs,
                tree=self.tree,
            )
            for name, needs in self.needs.items()
        ]

    async def read_tree(self, prepared):
        return self.tree


class World:
    def __init__(self, schedule, prepared, tree, folder):
        self.schedule, self.plan = schedule, prepared.plan
        self.needs = LANES.get(schedule.lane, {})
        self._prepared, self._tree = prepared, tree
        self.processes, self.workloads = [], []
        self.next_change = trio.Event()
        self._cluster, self._folder, self.calls = prepared.cluster, folder, 0

    async def play(self):
        async with trio.open_nursery() as self.nursery:
            self.scheduler = Scheduler(
                self.schedule, self.nursery, lambda task: node.supervise(self, task)
            )
            for kind in self.schedule.neighbours:
                self._add_neighbour(kind)
            async with trio.open_nursery() as self._controllers:
                for fault in self.schedule.faults:
                    if fault.unit == "second":
                        self._controllers.start_soon(self._strike_later, fault)
                for command in (Command("run"), *self.schedule.then):
                    await self._control(command)
        return self

    def disk_changed(self):
        self.next_change.set()
        self.next_change = trio.Event()

    def count_call(self, connection):
        self.calls += 1
        for fault in self.schedule.faults:
            if (fault.unit, fault.at) == ("call", self.calls):
                self._strike(fault, [p for p in self.processes if p.connection is connection])

    async def _strike_later(self, fault):
        await trio.sleep_until(fault.at)
        self._strike(fault, [p for p in self.processes if p.ended == math.inf][:1])

    def _strike(self, fault, processes):
        until, scheduler = trio.current_time() + fault.lasts, self.scheduler
        running = [task for task in scheduler.live if task.state == "RUNNING"]
        match fault.kind, processes:
            case "kill", [process]:
                process.connection.dead = True
                process.scope.cancel()
            case "signal", [process]:
                process.signalled = process.signalled or trio.current_time()
                process.scope.cancel()
            case "lost_request" | "lost_reply", [process]:
                process.connection.loses = fault.kind.removeprefix("lost_")
            case "outage", [process]:
                process.connection.down_until = until
            case "racing_cancel" | "racing_finalize" | "racing_run", _:
                racer = Command(fault.kind.removeprefix("racing_"), elsewhere=fault.lasts > 30)
                self._controllers.start_soon(self._control, racer)
            case "failing_queries", _:
                scheduler.failing_until = until
            case "freeze", _:
                scheduler.frozen_until = max(scheduler.frozen_until, until)
            case "requeue" | "node_failure", _ if running:
                running[0].end("REQUEUED" if fault.kind == "requeue" else "NODE_FAIL")
            case "outside_cancel", _:
                for task in scheduler.live:
                    task.end("CANCELLED")

    async def _control(self, command):
        await trio.sleep(command.after)
        process = Process(command.verb, Connection(self))
        self.processes.append(process)
        current_process.set(process)
        machine = self._folder / ("there" if command.elsewhere else "here")
        records = Records(machine / "state")
        context = AdmittedContext(
            self._prepared, self._tree, process.connection, records, self.needs
        )
        try:
            longest = 2 * self.plan.controller_timeout * (len(self.needs) or 1)
            with trio.move_on_after(longest) as patience, process.scope:
                process.result = await self._call(context, command.verb, machine / "output")
            process.hung = patience.cancelled_caught
        except KilledError:
            pass
        except SlurmgateError as error:
            process.error = error
        if process.connection.dead:
            process.result = process.error = None
        process.ended = trio.current_time()

    async def _call(self, context, verb, output):
        if verb == "run":
            request = Request(output=output, detach=self.schedule.detach)
            return await lane.run(context, request, KEY, ignore)
        if verb in ("resume", "poll"):
            wait = 0 if verb == "poll" else None
            return await resume(
                context, KEY, output, None, None, ignore, wait=wait, if_lane=lane.follow
            )
        cancel = verb == "cancel"
        return await finalize(
            context, KEY, output, cancel, FINALIZE_BUDGET, None, ignore, lane.finalize
        )

    def _add_neighbour(self, kind):
        key = {"longer_key": f"{KEY}0", "shorter_key": KEY[:-1]}.get(kind, KEY)
        key = suite_key(key, "b") if self.needs else key
        root = self._cluster.remote_root + ("-other" if kind == "other_root" else "")
        comment = Owner(UID, root).comment(key, Tag("0123456789abcdef", 1, 0))
        self.scheduler.add_foreign(
            name=job_name(key),
            comment="(null)" if kind == "no_comment" else comment,
            arguments=(
                "/elsewhere" if kind == "no_comment" else f"{root}/runs/{key}/attempt-1",
                "",
            ),
            uid=UID + (kind == "other_user"),
        )
