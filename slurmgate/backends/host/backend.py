"""The back end for a GPU server with no scheduler."""

import random
import shlex
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import trio
from attrs import frozen

from slurmgate.agent import layout
from slurmgate.backends import keeper, options
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.connections import Connections
from slurmgate.backends.host import devices
from slurmgate.backends.host.sharing import Pool
from slurmgate.backends.persistent import PersistentBackend
from slurmgate.model import backoff
from slurmgate.model.clusters import Host
from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.events import Notice
from slurmgate.model.gpus import GpuReport
from slurmgate.model.observations import Job, Stage
from slurmgate.model.plan import Gpus, Plan, Resources
from slurmgate.model.result import Check, Removal
from slurmgate.model.settings import Settings, choice, text
from slurmgate.model.text import printable
from slurmgate.workspace.jobfiles import Launch

DEFAULT_LOCK_DIR = "/var/tmp/slurmgate-gpu-locks"


@frozen
class _LiveJob:
    key: str
    orphaned: bool


class HostBackend(PersistentBackend):
    def __init__(self, cluster: Host, connections: Connections) -> None:
        super().__init__(cluster, connections)
        settings = Settings.of_cluster(cluster)
        self._pool = Pool(
            self.agent,
            members=settings.get("pool", devices.parse_pool, None),
            idle_memory=settings.get("idle_memory", devices.parse_idle_memory, None),
            lock_dir=settings.get("lock_dir", _absolute, DEFAULT_LOCK_DIR),
            by_index=settings.get("device_names", choice("uuid", "index"), "uuid") == "index",
        )
        self._waiting: WeakKeyDictionary[Attempt, Job] = WeakKeyDictionary()

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        """Wait for idle GPUs, then spawn the job.

        The host has no queue, so the controller waits.
        """
        wanted, snapshot = _wanted(attempt.plan.resources), attempt.snapshot
        if not wanted:
            await keeper.start(attempt, _job_id(attempt), devices.variables(()))
        elif not snapshot.claimed and not snapshot.stop:
            await self._spawn_on_gpus(attempt, wanted)
            await keeper.until_claimed(attempt)
        task_status.started()
        await keeper.until_ended(attempt)

    async def _spawn_on_gpus(self, attempt: Attempt, wanted: Gpus) -> None:
        job_id, pauses = _job_id(attempt), backoff.pauses(0.25, 10.0, 1.3)
        while not await keeper.was_spawned(attempt):
            attempt.at_rest = False
            gpus = await self._pool.suitable(wanted)
            async with self._pool.reserve(gpus, wanted.count) as reserved:
                if reserved and await keeper.spawn(
                    attempt, job_id, devices.variables(reserved.gpus), reserved.ticket
                ):
                    names = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in reserved.gpus)
                    attempt.notify(Notice(printable(f"locked GPU {names}")))
                    return
            reason = devices.shortage(gpus, wanted.count)
            if sum(gpu.state == "idle" for gpu in gpus) >= wanted.count:
                reason = "the idle GPUs were taken just now"
            job = Job(id=job_id, token=job_id, stage=Stage.WAITING, state="WAITING", reason=reason)
            self._waiting[attempt] = job
            attempt.see_jobs([job], attempt.news)
            attempt.rest()
            # The pause is random, so that two runs that compete for GPUs stop colliding.
            await trio.sleep(next(pauses) * random.uniform(0.5, 1))

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        node = printable((await self.agent.connection.hello()).host)
        jobs = await keeper.observe(attempt, _job_id(attempt), node=node)
        if jobs or attempt.snapshot.claimed or attempt.snapshot.stop:
            return jobs
        return [self._waiting[attempt]] if attempt in self._waiting else []

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        if attempt:
            self._waiting.pop(attempt, None)
            await keeper.stop(attempt)  # an attempt is made only once the one before it has ended
        elif run := await (await self.open()).find(key):
            for number in run.attempts:
                await keeper.stop_in(run.attempt(number))

    async def gpus(self) -> GpuReport:
        """Report the GPUs. A locked GPU counts as busy even before its workload uses it."""
        gpus = tuple(await self._pool.survey())
        idle = sum(gpu.state == "idle" for gpu in gpus)
        return GpuReport(idle_gpu_count=idle, gpu_count=len(gpus), gpus=gpus)

    def launch(self, plan: Plan) -> Launch:
        options.require_only(plan, ("gpus", "keep_tree", "image", "caches", "reuse", "scratch"))
        workload = plan.workload
        if workload.image and workload.image.runtime == "pyxis":
            raise InputError("The host back end cannot honour pyxis. Use apptainer, or Slurm.")
        if taken := sorted(devices.variables(()).keys() & {*workload.env, *workload.secrets}):
            raise InputError(
                f"The host back end sets {', '.join(taken)} itself, to the GPUs that it locks. "
                "Ask with --gpus, and choose among them with [host] pool."
            )
        order = workload.env.get(devices.ORDER_VARIABLE, devices.BUS_ORDER)
        if self._pool.by_index and order != devices.BUS_ORDER:
            raise InputError(
                f'With device_names = "index", {devices.ORDER_VARIABLE} must be '
                f"{devices.BUS_ORDER}, or the run could use GPUs that it did not lock. Remove it."
            )
        return Launch()

    def describe(self, plan: Plan, folder: str) -> str:
        if wanted := _wanted(plan.resources):
            among = ", ".join(self._pool.members or ["all of the host's"])
            first = f"Waits for idle GPUs ({wanted}, among {among}), locks them in "
            first += f"{self._pool.lock_dir}, and shows the workload only those"
        else:
            first = "Locks no GPU, and shows the workload none"
        argv = ["PYTHON", "-I", "-S", f"{folder}/{layout.AGENT}", "--keep", folder, "NONCE"]
        return f"# {first}\n{shlex.join([*argv, f'{plan.run_key}.1'])}"

    def scheduler_log(self, attempt: Attempt) -> Sequence[str]:
        return keeper.scheduler_log(attempt)

    async def strangers(self, key: str) -> Sequence[str]:
        return ()  # processes are found by the run's nonce, never by its name

    async def live_keys(self) -> frozenset[str]:
        return frozenset(job.key for job in await self._live_jobs())

    async def remove_leaks(self, dry_run: bool) -> Sequence[Removal]:
        workspace = await self.open()
        keys = [job.key for job in await self._live_jobs() if job.orphaned]
        for key in () if dry_run else keys:
            if run := await workspace.find(key):
                for number in run.attempts:
                    await keeper.end_orphans(run.attempt(number))
        return [Removal("orphaned workload", printable(key)) for key in keys]

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        wanted = _wanted(resources)
        try:
            gpus = await (self._pool.suitable(wanted) if wanted else self._pool.survey())
        except InfrastructureError as error:
            detail = str(error) if wanted else f"none requested, and none available: {error}"
            return [Check("gpus", not wanted, detail)]
        idle = sum(gpu.state == "idle" for gpu in gpus)
        detail = f"{idle} of {len(gpus)} idle now, with locks in {self._pool.lock_dir}"
        return [Check("gpus", True, printable(detail))]

    async def _live_jobs(self) -> Sequence[_LiveJob]:
        root = (await self.open()).root
        jobs: list[_LiveJob] = await self.agent.ask(list[_LiveJob], "list_jobs", root)
        return jobs


def _wanted(resources: Resources) -> Gpus | None:
    return resources.gpus if resources.gpus and resources.gpus.count else None


def _job_id(attempt: Attempt) -> str:
    return f"{attempt.plan.run_key}.{attempt.folder.number}"


def _absolute(value: object) -> str:
    path = text(value).strip().rstrip("/")
    if not path.startswith("/"):
        raise ValueError("it must be an absolute path, the same for all who share the host")
    return path
