"""The Slurm back end: submit, observe and cancel a run's jobs."""

import contextlib
import functools
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

import trio

from slurmgate.backends import options
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import UnansweredError
from slurmgate.backends.connections import Connections
from slurmgate.backends.persistent import PersistentBackend
from slurmgate.backends.site_checks import SiteChecks
from slurmgate.backends.slurm import ledger, prolog, sacct, sbatch, sinfo, states, tracking
from slurmgate.backends.slurm.ownership import Owner, job_name, keys_of
from slurmgate.backends.slurm.programs import NotInstalledError, Programs
from slurmgate.backends.slurm.scancel import Cancellation
from slurmgate.backends.slurm.squeue import Queue
from slurmgate.backends.slurm.submitter import Submitter
from slurmgate.model import warning_signal
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.gpus import GpuReport
from slurmgate.model.observations import Job
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check
from slurmgate.model.settings import Settings, text
from slurmgate.model.units import parse_duration
from slurmgate.shipped import sbatch_script
from slurmgate.workspace.jobfiles import Launch

_SIGN_OF_LIFE = 15.0  # a running supervisor touches the folder every few seconds


class _Scheduler(NamedTuple):
    """One cluster of those behind the login node."""

    programs: Programs
    queue: Queue


class SlurmBackend(PersistentBackend):
    def __init__(self, cluster: Slurm, connections: Connections) -> None:
        super().__init__(cluster, connections)
        settings = Settings.of_cluster(cluster)
        self._bin_dir = settings.get("bin_dir", text, None)
        self._poll_floor = settings.get("poll_floor", parse_duration, 0.0)
        self._configured = Resources(
            cluster=settings.get("cluster", text, None),
            job_name_prefix=settings.get("job_name_prefix", text, None),
        )
        self._schedulers: dict[str | None, _Scheduler] = {}

    async def start(self, attempt: Attempt, task_status: trio.TaskStatus[None]) -> None:
        programs = self._scheduler(attempt.plan.resources).programs
        cancel = functools.partial(self._cancel_some, attempt)
        await Submitter(attempt, programs, await self._owner(), cancel).run(task_status)

    async def observe(self, attempt: Attempt, since: float) -> Sequence[Job]:
        snapshot, earlier, plan = attempt.snapshot, attempt.jobs, attempt.plan
        owner, (programs, queue) = await self._owner(), self._scheduler(plan.resources)
        try:
            rows = await queue.rows(plan.run_key, attempt.folder.path, since)
        except (NotInstalledError, UnansweredError) as error:
            # If Slurm is missing, the call of sbatch that is under way will say so.
            if ledger.has_sent(snapshot, under_way=isinstance(error, UnansweredError)):
                raise
            rows = []
        listed = [
            job
            for row in rows
            if (submission := owner.submission_of(row, attempt)) is not None
            for job in states.to_jobs(row, submission, plan.shards)
        ]
        jobs, gone = tracking.reconcile(snapshot, plan.shards, earlier, listed)
        for token in dict.fromkeys(job.token for job in gone):
            accounted = await sacct.look_up(programs, attempt, token, owner.uid)
            alive = token == snapshot.winner and await self._shows_life(attempt)
            missing = (job for job in gone if job.token == token)
            jobs += [tracking.last_word(job, snapshot, accounted, alive) for job in missing]
        return [await prolog.account_for(programs, attempt, job) for job in jobs]

    async def stop(self, key: str, attempt: Attempt | None) -> None:
        """Cancel, and watch the queue until the jobs are gone: scancel's status means little."""
        resources = attempt.plan.resources if attempt else await self._stored_resources(key)
        cancellation = Cancellation(key, attempt, resources, await self._owner())
        alive = functools.partial(self._shows_life, attempt)
        await cancellation.run(*self._scheduler(resources), alive)

    async def _cancel_some(self, attempt: Attempt, tokens: Collection[str]) -> None:
        plan = attempt.plan
        cancellation = Cancellation(plan.run_key, attempt, plan.resources, await self._owner())
        await cancellation.cancel_only(tokens, self._scheduler(plan.resources).programs)

    async def _shows_life(self, attempt: Attempt | None) -> bool:
        """Whether a shard that has left no exit record still touches the run's folder."""
        if attempt is None or attempt.snapshot.starts.keys() <= attempt.snapshot.exits.keys():
            return False
        return await attempt.folder.run.seconds_since_sign_of_life() < _SIGN_OF_LIFE

    def _scheduler(self, resources: Resources) -> _Scheduler:
        name = resources.cluster
        if name not in self._schedulers:
            programs = Programs(self.agent, self._bin_dir, name)
            self._schedulers[name] = _Scheduler(programs, Queue(programs, self._poll_floor))
        return self._schedulers[name]

    async def _stored_resources(self, key: str) -> Resources:
        """The run's own cluster and job name, or the configured ones if its folder cannot say."""
        with trio.move_on_after(2), contextlib.suppress(InfrastructureError):
            run = await (await self.open()).find(key)
            if run and run.record.plan:
                return run.record.plan.resources
        return self._configured

    async def _owner(self) -> Owner:
        return Owner((await self.agent.connection.hello()).uid, (await self.open()).root)

    def launch(self, plan: Plan) -> Launch:
        options.refuse(plan, options.POD_OPTIONS)
        warning = warning_signal.among(plan.resources.sbatch_args)
        return Launch(
            export=sbatch.export(plan.resources),
            warning=warning.signal if warning else None,
            warning_relay=sbatch.warning_relay(warning),
            files={sbatch.WRAPPER: sbatch_script(sbatch.WRAPPER)},
            work_variables=["SLURM_SUBMIT_DIR"],  # a team's script expects to find its files there
            overtime=sbatch.overtime(plan),
        )

    def describe(self, plan: Plan, folder: str) -> str:
        blocks = []
        for index, placement in enumerate(plan.resources.placements):
            comment = f"slurmgate:{plan.run_key}:ROOT_DIGEST:NONCE:1:{index}"
            argv = sbatch.command(
                plan, placement, folder=folder, comment=comment, queue_seconds=plan.queue_timeout
            )
            argv[1:1] = [f"--clusters={plan.resources.cluster}"] if plan.resources.cluster else []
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
        owner, resources = await self._owner(), await self._stored_resources(key)
        name = job_name(key, resources.job_name_prefix)
        rows = await self._scheduler(resources).queue.rows_to_cancel(key, max_age=5)
        live = (r for r in rows if (r.uid, r.name) == (owner.uid, name) and states.is_live(r.state))
        return sorted({f"job {row.job}" for row in live if owner.attempt_of(row, key) is None})

    async def live_keys(self) -> frozenset[str]:
        return keys_of(await self._scheduler(self._configured).queue.live_folders(states.is_live))

    async def preflight(self, resources: Resources) -> Sequence[Check]:
        from slurmgate.backends.slurm import preflight  # a run need not load it

        return await preflight.check(*self._scheduler(resources), resources)

    def site_checks(self, resources: Resources) -> SiteChecks:
        from slurmgate.backends.slurm.site_checks import SlurmSiteChecks

        return SlurmSiteChecks(self._scheduler(resources).programs)

    async def gpus(self) -> GpuReport:
        return await sinfo.free_gpus(self._scheduler(self._configured).programs)
