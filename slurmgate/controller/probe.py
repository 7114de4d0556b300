"""`preflight --submit`: run one tiny job, and report what only a job can show.

It takes a run's own steps through `ActiveRun`, so the same promises hold. Its tree is empty and
its command is slurmgate's, so there is nothing to admit. Its evidence and its local record are in
a temporary folder.
"""

import contextlib
import hashlib
import secrets
import tempfile
from pathlib import Path

import trio
from attrs import evolve

from slurmgate.agent import layout, manifest
from slurmgate.backends.attempt import StartOptions
from slurmgate.backends.base import Backend
from slurmgate.backends.site_checks import HasSiteChecks
from slurmgate.controller import probe_findings as findings
from slurmgate.controller.active_run import ActiveRun, State
from slurmgate.controller.context import Context
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.records import Records
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import SlurmgateError
from slurmgate.model.events import Event, Output, Started, Submitted
from slurmgate.model.plan import Limits, Plan, Workload
from slurmgate.model.result import Check, Source
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.model.units import duration_text
from slurmgate.source import Listing
from slurmgate.workspace.agent_client import Range, read_ranges
from slurmgate.workspace.folders import AttemptFolder
from slurmgate.workspace.staging import Stager, Tree

QUEUE_TIMEOUT = 120.0
END_WAIT = 60.0  # for the scheduler to let go of a job whose workload has ended

_LONGEST_JOB = 300.0
_LEASE = 60.0
_LOOK_WAIT = 30.0
_REMOVAL_WAIT = 10.0
_LOG_SIZE = 256 << 10
_EMPTY_TREE = manifest.object_id("sha1", b"tree", b"")


def plan_for(asked: Plan, queue_timeout: float) -> Plan:
    """Plan the job. Of the request it keeps only the resources, time limit and mounts."""
    resources = asked.resources
    patience = min(resources.fallback_after, queue_timeout / len(resources.placements))
    return Plan(
        run_key=f"preflight-{secrets.token_hex(6)}",
        backend=asked.backend,
        source=Source(_EMPTY_TREE, _EMPTY_TREE, "controller"),
        # With a setup, the job looks for `module` as a suite's would.
        workload=Workload(shell=findings.script(asked.workload.mounts), setup=":"),
        resources=evolve(resources, fallback_after=patience),
        limits=Limits(log_size=_LOG_SIZE, disk_wait=findings.ANSWER_WAIT),
        time_limit=asked.time_limit,
        queue_timeout=queue_timeout,
        controller_timeout=queue_timeout + _LONGEST_JOB,
        lease=_LEASE,
    )


async def submit(context: Context, cluster: Cluster, plan: Plan, asked: Plan) -> list[Check]:
    """Run `plan`, and judge what it finds by what `asked` will need."""
    probe = _Probe(context.backend(cluster), plan)
    with tempfile.TemporaryDirectory(prefix="slurmgate-preflight-") as scratch:
        output, records = Path(scratch, "evidence"), Records(Path(scratch))
        record = context.new_record(plan.run_key, cluster, scratch, output, plan.digest)
        recorder = Recorder(records, record, plan.backend, output, probe.see, None)
        recorder.set_plan(plan, None)
        async with recorder.sealing():
            recorder.take_output()
            return await probe.run(recorder, asked)


class _Probe:
    def __init__(self, backend: Backend, plan: Plan) -> None:
        self._backend, self._plan = backend, plan
        self._site = (
            backend.site_checks(plan.resources) if isinstance(backend, HasSiteChecks) else None
        )
        self._log, self._job_id = "", ""
        self._said = {findings.READY: trio.Event(), findings.DONE: trio.Event()}
        self._options: list[Check] = []
        self._delay: float | None = None

    def see(self, event: Event) -> None:
        if isinstance(event, Submitted | Started):
            self._job_id = event.job_id
        elif isinstance(event, Output):
            self._log = (self._log + event.text)[-_LOG_SIZE:]
            for word in self._said.keys() & findings.read(self._log).keys():
                self._said[word].set()

    async def run(self, recorder: Recorder, asked: Plan) -> list[Check]:
        active = ActiveRun(self._plan.run_key, self._backend, recorder)
        try:
            with trio.CancelScope() as stuck:
                async with active.cancelling_on_exit(self._plan.controller_timeout):
                    await self._take_steps(active, stuck)
            checks = [_stuck(recorder) if stuck.cancelled_caught else self._outcome(recorder)]
            with trio.move_on_after(_LOOK_WAIT), contextlib.suppress(SlurmgateError):
                await self._add_findings(checks, active, asked)
        finally:
            with trio.CancelScope(shield=True):
                left_over = await self._remove_run(active)
        return checks + left_over

    async def _take_steps(self, active: ActiveRun, stuck: trio.CancelScope) -> None:
        """Steps 3 to 8 of `run`, for one attempt."""
        plan = self._plan
        stager = Stager(plan, self._backend.launch(plan), {}, _empty_tree, active.notify)
        if (waited := await active.acquire(plan, 1, stager, None)) is None:
            return
        async with active.renewing_lease(plan.lease):
            await active.stage(stager, 1)
            async with open_tasks() as tasks:
                tasks.start_soon(self._talk_to_job, active, stuck)
                await active.monitor(plan, 1, StartOptions(stager=stager, waited=waited))
                tasks.cancel_scope.cancel()
            if active.state is State.ENDED:
                await active.collect()
            active.judge()
        await active.release()

    async def _talk_to_job(self, active: ActiveRun, stuck: trio.CancelScope) -> None:
        """The job waits for the question, so the scheduler is asked while it still knows it."""
        await self._said[findings.READY].wait()
        if folder := await _attempt_folder(active):
            with trio.move_on_after(_LOOK_WAIT):
                await self._compare_options(folder)
            self._delay = await _time_an_answer(folder)
        await self._said[findings.DONE].wait()
        stuck.deadline = trio.current_time() + END_WAIT

    async def _compare_options(self, folder: AttemptFolder) -> None:
        if self._site and self._job_id and not self._options:
            self._options += await self._site.options(self._plan, folder, self._job_id)

    def _outcome(self, recorder: Recorder) -> Check:
        result, facts = recorder.result, findings.read(self._log)
        if result.passed and findings.DONE in facts:
            job = result.jobs[-1] if len(result.jobs) == 1 else None
            where = f" in {job.partition}" if job and job.partition else ""
            took = f"{self._job_id} ran on {facts.get('node')}{where}, and has ended"
            return Check("job", True, printable(took))
        last_words = f" Its log ends: {self._log.strip()[-300:]}" if self._log.strip() else ""
        return Check("job", False, printable(f"{result.outcome}. {result.reason}{last_words}"))

    async def _add_findings(self, checks: list[Check], active: ActiveRun, asked: Plan) -> None:
        checks += self._options
        if findings.READY in (facts := findings.read(self._log)):
            checks += findings.node_checks(facts, asked)
            checks.append(findings.can_confine(facts, asked))
        if findings.DONE in facts:
            checks.append(findings.shared_folder(self._delay, asked.limits.disk_wait))
        if self._site and self._job_id and (folder := await _attempt_folder(active)):
            if not self._options:  # a rewritten option may be why the job never began
                await self._compare_options(folder)
                checks += self._options
            record = (await folder.watch()).exits.get(0)
            checks += self._site.node(record) if record and record.cause == "exited" else ()

    async def _remove_run(self, active: ActiveRun) -> list[Check]:
        """Remove the run's folder, unless `finalize` may yet need it to end a job."""
        key = active.key
        if active.unconfirmed and not self._said[findings.DONE].is_set():
            fix = f"Run `slurmgate finalize --run-key {key} --cancel-if-active`."
            return [Check("clean-up", False, f"{active.unconfirmed[0]} {fix}")]
        with trio.move_on_after(_REMOVAL_WAIT), contextlib.suppress(SlurmgateError):
            if active.is_connected and (run := await active.find()):
                workspace = run.workspace
                await workspace.agent.ask(bool, "remove_run", workspace.root, key, run.record.nonce)
            return []
        return [Check("clean-up", False, f"the run {key} is left. `slurmgate gc` removes it.")]


def _stuck(recorder: Recorder) -> Check:
    jobs = [job for job in recorder.result.jobs if job.nodes]
    shown = "; ".join(f"job {job.id} is still {job.state} on {job.nodes}" for job in jobs)
    detail = (
        f"{duration_text(END_WAIT)} after its workload ended, {shown or 'it is still listed'}. "
        "Most likely the site's epilog is stuck, and every run would wait for it. Tell the site."
    )
    return Check("job", False, printable(detail))


async def _attempt_folder(active: ActiveRun) -> AttemptFolder | None:
    run = await active.find()
    return run.attempt(1) if run and run.attempts else None


async def _time_an_answer(folder: AttemptFolder) -> float | None:
    work, began = layout.work(folder.path, 0, 1), trio.current_time()
    with trio.move_on_after(findings.ANSWER_WAIT):
        await folder.agent.do("mark", f"{work}/{findings.QUESTION}", "yes")
        while not any(await read_ranges(folder.agent, [Range(f"{work}/{findings.ANSWER}", 0, 1)])):
            await trio.sleep(max((trio.current_time() - began) / 20, 0.02))
        return trio.current_time() - began
    return None


async def _empty_tree() -> Tree:
    encoded = manifest.encode("sha1", ())
    listing = Listing("sha1", _EMPTY_TREE, entries=(), submodule_trees={}, repositories={})
    return Tree(listing, encoded, hashlib.sha256(encoded).hexdigest())
