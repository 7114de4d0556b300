"""The Slurm back end: submit, observe and cancel a run's jobs."""

import functools
import math
import shlex
from collections.abc import Sequence

import trio

from slurmgate.backends import options
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import UnansweredError
from slurmgate.backends.connections import Connections
from slurmgate.backends.persistent import PersistentBackend
from slurmgate.backends.slurm import (
    ledger,
    preflight,
    prolog,
    sacct,
    sbatch,
    sinfo,
    states,
    tracking,
)
from slurmgate.backends.slurm.ownership import Owner, job_name, key_of
from slurmgate.backends.slurm.programs import NotInstalledError, Programs
from slurmgate.backends.slurm.squeue import Queue
from slurmgate.backends.slurm.submitter import Submitter
from slurmgate.model import backoff
from slurmgate.model.clusters import Slurm
from slurmgate.model.events import Notice
from slurmgate.model.gpus import GpuReport
from slurmgate.model.observations import Job
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check
from slurmgate.model.settings import Settings, text
from slurmgate.model.units import parse_duration
from slurmgate.shipped import sbatch_script
from slurmgate.workspace.channel import caller
from slurmgate.workspace.jobfiles import Launch


class SlurmBackend(PersistentBackend):
    def __init__(self, cluster: Slurm, connections: Connections) -> None:
        super().__init__(cluster, connections)
        settings = Settings.of_cluster(cluster)
        self._programs = Programs(self.agent, settings.get("bin_dir", text, None))
        self._queue = Queue(self._programs, settings.get("poll_floor", parse_duration, 0.0))

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        cancel = functools.partial(self._cancel, attempt.plan.run_key)
        await Submitter(attempt, self._programs, await self._owner(), cancel).run(task_status)

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        snapshot, earlier = attempt.snapshot, attempt.jobs
        owner, run = await self._owner(), attempt.folder.run
        ours = (run.record.nonce, attempt.folder.number)
        try:
            rows = await self._queue.rows(
                job_name(run.key), since, owner.comment_start(run.key, *ours)
            )
        except NotInstalledError:
            if ledger.has_sent(snapshot, under_way=False):
                raise
            rows = []  # the call of sbatch will say that there is no Slurm here
        listed = [
            job
            for row in rows
            if (tag := owner.tag(row, run.key)) and (tag.nonce, tag.attempt) == ours
            for job in states.to_jobs(row, tag.submission, attempt.plan.shards)
        ]
        jobs, gone = tracking.reconcile(snapshot, attempt.plan.shards, earlier, listed)
        for token in dict.fromkeys(job.token for job in gone):
            accounted = await sacct.look_up(self._programs, attempt, token, owner.uid)
            jobs += [
                tracking.last_word(job, accounted, ran=token == snapshot.winner)
                for job in gone
                if job.token == token
            ]
        return [await prolog.account_for(self._programs, attempt, job) for job in jobs]

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        """Cancel, and watch the queue until the jobs are gone: scancel's status means little."""
        cancelled_at, warned = -math.inf, False
        for pause in backoff.pauses(0.05, 5.0, factor=1.6):
            try:
                live, seen = await self._live_jobs(key, attempt)
                if not live and not (
                    attempt and tracking.may_yet_appear(await attempt.look(), seen)
                ):
                    return
            except UnansweredError as error:
                if not warned:
                    warned = True
                    caller().notify(Notice(f"{error}. Still trying to cancel.", warning=True))
                live = []
                if attempt:  # scancel may work where squeue does not
                    attempt.see_scheduler_error(str(error))
                    live = tracking.reported_ids(await attempt.look())
            if live and trio.current_time() > cancelled_at + 1:
                await self._cancel(key, live)
                cancelled_at = trio.current_time()
            await trio.sleep(pause)

    async def _live_jobs(self, key: str, attempt: Attempt | None) -> tuple[list[str], set[int]]:
        """The run's jobs that have not ended, and the attempt's sbatch calls that have made one."""
        owner, last = await self._owner(), attempt.folder.number if attempt else math.inf
        try:
            rows = await self._queue.rows_to_cancel(job_name(key))
        except NotInstalledError:
            if not attempt or ledger.has_sent(await attempt.look(), under_way=True):
                raise
            rows = []
        ours = [(row, tag) for row in rows if (tag := owner.tag(row, key)) and tag.attempt <= last]
        live = sorted({row.job for row, _ in ours if states.is_live(row.state)})
        return live, {tag.submission for _, tag in ours if tag.attempt == last}

    async def _cancel(self, key: str, job_ids: Sequence[str]) -> None:
        # The name and user make scancel itself refuse an id that has come to mean another job.
        uid = (await self._owner()).uid
        await self._programs.run("scancel", f"--name={job_name(key)}", f"--user={uid}", *job_ids)

    async def _owner(self) -> Owner:
        return Owner((await self.agent.connection.hello()).uid, (await self.open()).root)

    def launch(self, plan: Plan) -> Launch:
        options.refuse(plan, options.POD_OPTIONS)
        return Launch(
            files={sbatch.WRAPPER: sbatch_script(sbatch.WRAPPER)},
            work_variables=["SLURM_SUBMIT_DIR"],  # a team's script expects to find its files there
            enforces_time_limit=plan.time_limit % 60 == 0,  # Slurm counts whole minutes
        )

    def describe(self, plan: Plan, folder: str) -> str:
        blocks = []
        for index, placement in enumerate(plan.resources.placements):
            comment = f"slurmgate:{plan.run_key}:ROOT_DIGEST:NONCE:1:{index}"
            argv = sbatch.command(
                plan, placement, folder=folder, comment=comment, queue_seconds=plan.queue_timeout
            )
            title = (
                "Fallback, as a second job if the first cannot be widened" if index else "Submitted"
            )
            words = " \\\n    ".join(map(shlex.quote, argv))
            blocks.append(f"# {title}\n{words} {shlex.quote(folder)} NONCE PYTHON")
        return "\n\n".join(blocks)

    def scheduler_log(self, attempt: Attempt) -> Sequence[str]:
        winner = attempt.snapshot.winner
        tokens = (
            [winner] if winner else dict.fromkeys(job.token for job in attempt.jobs if job.nodes)
        )
        return [sbatch.output_file(attempt.folder.path, token) for token in tokens]

    async def strangers(self, key: str) -> Sequence[str]:
        owner = await self._owner()
        rows = await self._queue.rows_to_cancel(job_name(key))
        live = (row for row in rows if owner.is_namesake(row, key) and states.is_live(row.state))
        return sorted({f"job {row.job}" for row in live if not owner.tag(row, key)})

    async def live_keys(self) -> frozenset[str]:
        return frozenset(map(key_of, await self._queue.live_names(states.is_live)))

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        return await preflight.check(self._programs, self._queue, resources)

    async def gpus(self) -> GpuReport:
        return await sinfo.free_gpus(self._programs)
