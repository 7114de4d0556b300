"""A small Slurm: its commands, in their own words, over a table of jobs."""

import math
import os
import re

import trio
from attrs import define, field

from tests.simulation.schedules import Fate

EPOCH = 1_000_000_000
UID = os.getuid()
LIVE = ("PENDING", "RUNNING", "COMPLETING")

_TIMED_OUT = "Socket timed out on send/recv operation"


def now():
    return EPOCH + trio.current_time()


@define(eq=False, kw_only=True)
class Task:
    """A job, or one task of an array."""

    job: int
    index: int | None = None
    name: str
    comment: str
    uid: int = UID
    foreign: bool = False
    late: bool = False  # it was made after its sbatch had timed out
    partition: str = "main"
    arguments: tuple[str, ...] = ("", "")  # the wrapper's
    fate: Fate = field(factory=Fate)
    time_limit: float = math.inf
    expires: float = math.inf
    submitted: float = field(factory=trio.current_time)
    state: str = "PENDING"
    node: str = ""
    status: int = 0
    restarts: int = 0
    ended_at: float = math.inf
    ending: str | None = None  # what the scheduler is ending it as
    scope: trio.CancelScope = field(factory=trio.CancelScope)

    @property
    def id(self):
        return str(self.job) if self.index is None else f"{self.job}_{self.index}"

    def end(self, state):
        if self.state in ("PENDING", "RUNNING") and self.ending in (None, "REQUEUED"):
            self.ending = state
            self.scope.cancel()


class Scheduler:
    def __init__(self, schedule, nursery, run_on_node):
        self.tasks = []
        self.commands = []  # (when, who asked, the program)
        self.trespasses = []
        self.frozen_until = self.failing_until = 0
        self._schedule, self._nursery, self._run_on_node = schedule, nursery, run_on_node
        self._calls, self._next_id, self._updates = 0, 100, 0

    @property
    def live(self):
        return [task for task in self.tasks if task.state in LIVE and not task.foreign]

    def is_purged(self, task):
        return trio.current_time() >= task.ended_at + self._schedule.purge_after

    def add_foreign(self, job=None, **fields):
        self.tasks.append(Task(job=job or self._new_id(), foreign=True, state="RUNNING", **fields))

    async def command(self, argv):
        """Its exit status, standard output and standard error."""
        program, *words = argv
        self.commands.append((trio.current_time(), "controller", program))
        options = dict(w[2:].partition("=")[::2] for w in words if w.startswith("--"))
        operands = [word for word in words if not word.startswith("-")]
        act = getattr(self, f"_{program}")
        if not await self._answers(program):
            if program in ("sbatch", "scancel"):  # it is in the socket's queue all the same
                self._later(self.frozen_until - trio.current_time(), act, options, operands)
            if program == "sbatch":
                return _submission_failed(_TIMED_OUT)
            return 1, "", f"slurm_load_jobs error: {_TIMED_OUT}\n"
        return act(options, operands)

    async def confirm(self, task):
        """`wrapper.sbatch --confirm`: whether the job is running, or None if it cannot tell."""
        self.commands.append((trio.current_time(), "job", "squeue"))
        return task.ending is None if await self._answers("squeue") else None

    async def _answers(self, program):
        patience = trio.current_time() + (19 if program == "squeue" else 9)
        await trio.sleep_until(max(min(self.frozen_until, patience), trio.current_time() + 0.01))
        failing = program == "squeue" and trio.current_time() < self.failing_until
        return trio.current_time() >= self.frozen_until and not failing

    def _sbatch(self, options, operands):
        fates = self._schedule.fates
        fate = fates[min(self._calls, len(fates) - 1)]
        self._calls += 1
        match fate.answer:
            case "accepted":
                return _submitted(self._enqueue(options, operands, fate), options)
            case "forgotten":  # slurmctld was killed before it had saved the job
                job = self._new_id()
                self.add_foreign(job, name="next-in-line", comment="(null)")
                return _submitted(job, options)
            case "late":
                self._later(fate.late, self._enqueue, options, operands, fate)
            case "rejected":
                return _submission_failed("Invalid partition name specified")
            case "rejected_with_job":
                self._enqueue(options, operands, fate, state="FAILED", ended_at=trio.current_time())
                return _submission_failed("Requested node configuration is not available")
        return _submission_failed(_TIMED_OUT)

    def _enqueue(self, options, operands, fate, **fields):
        job, limit = self._new_id(), 60 * int(options["time"])
        deadline = re.fullmatch(r"now\+(\d+)minutes", options.get("deadline", ""))
        array = re.match(r"0-(\d+)", options.get("array", ""))
        for index in range(int(array[1]) + 1) if array else [None]:
            task = Task(
                job=job,
                index=index,
                name=options["job-name"],
                comment=options["comment"],
                partition=options.get("partition", "main"),
                arguments=tuple(operands[1:3]),
                fate=fate,
                time_limit=limit,
                expires=trio.current_time() + (60 * int(deadline[1]) - limit if deadline else 1e9),
                **fields,
            )
            self.tasks.append(task)
            if task.state == "PENDING":
                self._nursery.start_soon(self._live, task)
        return job

    async def _live(self, task):
        wait = task.fate.queued + 2 * (task.index or 0)
        while True:
            with task.scope:
                await trio.sleep_until(min(trio.current_time() + wait, task.expires))
                while trio.current_time() < self.frozen_until:
                    await trio.sleep_until(self.frozen_until)
            if not task.ending and trio.current_time() >= task.expires:
                task.ending = "DEADLINE"
            if not task.ending:
                task.state, task.node = "RUNNING", "node1"
                task.partition = task.partition.split(",")[-1]
                task.scope = trio.CancelScope(deadline=trio.current_time() + task.time_limit + 20)
                task.status = await self._run_on_node(task)
                if task.scope.cancelled_caught:
                    task.ending = task.ending or "TIMEOUT"
                task.state = "COMPLETING"
                await trio.sleep(task.fate.epilog)
            if task.ending != "REQUEUED":
                break
            task.state, task.node, task.ending = "PENDING", "", None
            task.scope, task.restarts, wait = trio.CancelScope(), task.restarts + 1, 4
        task.state = task.ending or ("FAILED" if task.status else "COMPLETED")
        task.ended_at = trio.current_time()

    def _squeue(self, options, operands):
        columns = [column.split(":", 1) for column in options["Format"].split(",")]
        # Other users' jobs are listed in spite of --me, as by a site's wrapper that drops it.
        rows = [_cells(task) for task in self.tasks if not self.is_purged(task)]
        if "noheader" not in options:
            rows.insert(0, {name: name.upper() for name, _ in columns})
        lines = ("".join(f"{row[name]}{suffix}" for name, suffix in columns) for row in rows)
        return 0, "".join(f"{line}\n" for line in lines), ""

    def _sacct(self, options, operands):
        if not self._schedule.accounting:
            return 1, "", "Slurm accounting storage is disabled\n"
        rows = [_accounted(task) for task in self.tasks if str(task.job) == options["jobs"]]
        names, separator = options["format"].split(","), options["delimiter"]
        if "noheader" not in options:
            rows.insert(0, {name: name for name in names})
        return 0, "".join(separator.join(str(r[n]) for n in names) + "\n" for r in rows), ""

    def _sinfo(self, options, operands):
        """Why a node is drained. None ever is."""
        assert options["format"] == "%E"
        return 0, "REASON\nnone\n", ""

    def _scancel(self, options, operands):
        for task in self.tasks:
            listed = not operands or str(task.job) in operands
            named = options.get("name", task.name) == task.name
            if listed and named and options.get("user", str(task.uid)) == str(task.uid):
                self._touch("scancel", task)
                if task.state == "COMPLETING" and task.ending == "REQUEUED":
                    task.ending = "CANCELLED"
                task.end("CANCELLED")
        return 0, "", ""

    def _scontrol(self, options, operands):
        """Of three updates one fails, one fails and is applied, and one works."""
        change = dict(word.split("=") for word in operands[1:])
        self._updates += 1
        luck = (self._updates + self._schedule.seed) % 3
        for task in self.tasks:
            if str(task.job) == change["JobId"]:
                self._touch("scontrol", task)
                if task.state == "PENDING" and luck:
                    task.partition = change["Partition"]
        refusal = "Socket timed out" if luck else "Resource temporarily unavailable"
        return (0, "", "") if luck == 2 else (1, "", refusal + "\n")

    def _touch(self, program, task):
        if task.foreign:
            self.trespasses.append(f"{program} reached job {task.id}, {task.name}")

    def _new_id(self):
        self._next_id += 1
        return self._next_id

    def _later(self, seconds, action, *arguments):
        async def act():
            await trio.sleep(max(seconds, 0))
            before = len(self.tasks)
            action(*arguments)
            for task in self.tasks[before:]:
                task.late = True

        self._nursery.start_soon(act)


def _submitted(job, options):
    return 0, f"{job}\n" if "parsable" in options else f"Submitted batch job {job}\n", ""


def _submission_failed(words):
    return 1, "", f"sbatch: error: Batch job submission failed: {words}\n"


def _cells(task):
    passed_over = task.state == "PENDING" and trio.current_time() > task.submitted + 1
    return {
        "ArrayJobID": task.job,
        "ArrayTaskID": "N/A" if task.index is None else task.index,
        "UserID": task.uid,
        "State": task.state,
        "Partition": task.partition,
        "NodeList": task.node,
        "exit_code": f"{task.status}:0",
        "RestartCnt": task.restarts,
        "PreemptTime": "N/A",
        "Name": task.name,
        "Comment": task.comment,
        "WorkDir": task.arguments[0],
        "Reason": "Resources" if passed_over else "None",
    }


def _accounted(task):
    state = task.state if trio.current_time() > task.ended_at + 3 else "RUNNING"  # it lags
    return {
        "JobID": task.id,
        "UID": task.uid,
        "JobName": task.name,
        "Submit": int(EPOCH + task.submitted),
        "State": f"CANCELLED by {UID}" if state == "CANCELLED" else state,
        "Partition": task.partition,
        "NodeList": task.node or "None assigned",
        "WorkDir": task.arguments[0],
    }
