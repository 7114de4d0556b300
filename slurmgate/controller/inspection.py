"""status, list and logs: looking at runs without touching them."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import trio
from attrs import evolve

from slurmgate.backends.attempt import Attempt, summarise_jobs
from slurmgate.backends.base import Backend
from slurmgate.config.prepare import DEFAULT_LEASE, is_run_key
from slurmgate.controller import lane_verdict, verdict
from slurmgate.controller.collect import Collection
from slurmgate.controller.monitor import Monitor
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InfrastructureError, InputError, OtherBackendError
from slurmgate.model.events import Event, InSuite, Notice, Notify, ignore
from slurmgate.model.lane_keys import lane_of
from slurmgate.model.observations import Stage
from slurmgate.model.result import Status, SuiteResult
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.workspace.folders import ListedRun, RunFolder, Workspace
from slurmgate.workspace.logs import LogReader

_PATIENCE = 90.0
_LANE_IS_LEFT = 45.0  # its controller shows itself every 30 seconds


@contextlib.asynccontextmanager
async def answered_soon() -> AsyncIterator[None]:
    with trio.move_on_after(_PATIENCE):
        yield
        return
    raise InfrastructureError(f"The cluster did not answer within {_PATIENCE:g}s. Try again later.")


async def find_run(backend: Backend, key: str) -> RunFolder | None:
    place = await backend.find(key)
    return await (await backend.open(place)).find_for(backend.name, key) if place else None


async def listed_runs(workspace: Workspace, brief: bool = False) -> list[ListedRun]:
    return [
        run for run in await workspace.list_runs(brief) if is_run_key(lane_of(run.key) or run.key)
    ]


async def status(backend: Backend, key: str, since: float, read_reports: bool = True) -> Status:
    run = await find_run(backend, key)
    if run is None and not backend.keeps_workspace and key in await backend.live_keys():
        return Status(run_key=key, state="queued", reason="Its machine is not ready yet.")
    if run is None:
        return Status(run_key=key, state="absent", reason="The cluster has no such run.")
    plan = run.record.plan
    known = _describe(run)
    if run.suites:
        return await _status_of_lane(backend, run, since, read_reports, {})
    if run.is_reused:
        return _as_reused(run)
    if plan is None or not run.attempts:
        stopped = verdict.stopped(run.stopped)
        if not stopped and await _is_unattended(run):
            return _given_up(known, "Its controller went away before it was staged.")
        return _ended(known, stopped) if stopped else known
    attempt = Attempt(plan, run.attempt(run.attempts[-1]), ignore)
    monitor = Monitor(attempt, backend)
    ended = await monitor.has_ended(since)
    known = evolve(known, jobs=attempt.job_summaries())
    if ended and not read_reports:
        return _ended(known, verdict.without_reports(plan, attempt.snapshot, monitor.judge({})))
    if ended:
        with contextlib.closing(OutputFolder.scratch()) as scratch:
            collection = Collection(attempt, scratch)
            await collection.fetch_reports()
        return _ended(known, monitor.judge(collection.tests))
    if attempt.snapshot.winner:
        return evolve(known, state="running")
    if all(job.stage.ended for job in attempt.jobs):
        if attempt.jobs and (plan.lease is None or await _is_unattended(run)):
            last = attempt.jobs[-1]
            why = f"Job {last.id} is {last.state}, and never began the workload. {last.explanation}"
            return _given_up(known, why.strip())
        if not attempt.jobs and await _is_unattended(run):
            return _given_up(known, "Its controller went away, and it has no job.")
    waiting = (job.explanation or job.reason for job in attempt.jobs if job.stage is Stage.WAITING)
    return evolve(known, state="queued", reason=next(waiting, ""))


async def _status_of_lane(
    backend: Backend, lane: RunFolder, since: float, read_reports: bool, known: Mapping[str, Status]
) -> Status:
    """Sum up a lane's suites. Those that are not `known` are asked about."""
    statuses = {key: known[key] for key in lane.suites if key in known}

    async def ask_about(key: str) -> None:
        statuses[key] = await status(backend, key, since, read_reports)

    async with open_tasks() as tasks:
        for key in lane.suites.keys() - statuses.keys():
            tasks.start_soon(ask_about, key)
    suites: dict[str, SuiteResult] = {}
    for key, suite in lane.suites.items():
        needs = [suites[name] for name in suite.needs if name in suites]
        blank = SuiteResult(name=suite.name, state=lane_verdict.UNKNOWN, needs=suite.needs)
        suites[suite.name] = lane_verdict.of_status(blank, statuses[key], needs, lane.stopped)
    return lane_verdict.status_of_lane(_describe(lane), list(suites.values()))


async def _is_unattended(run: RunFolder) -> bool:
    """Whether no controller has shown itself for as long as a lease lasts."""
    lease = run.record.plan.lease if run.record.plan else None
    return await run.idle_seconds() > (lease or DEFAULT_LEASE)


def _given_up(known: Status, why: str) -> Status:
    """Nothing will come of the run by itself. It has no outcome, since `run` can take it up."""
    reason = printable(f"{why} Repeat its `slurmgate run`, or close it with `slurmgate cancel`.")
    return evolve(known, state="ended", reason=reason)


def _as_reused(run: RunFolder) -> Status:
    """Take the folder's word, as for an exit record: there is no signing key here to check it."""
    assert run.record.ticket
    return _ended(_describe(run), verdict.reused(run.record.ticket.earlier))


def _describe(run: RunFolder) -> Status:
    plan = run.first_plan
    return Status(
        run_key=run.key,
        state="staging",
        created_at=run.record.created_at,
        suite=plan.suite if plan and not run.suites else None,
        source=plan.source if plan else None,
    )


def _ended(known: Status, judged: verdict.Verdict | None) -> Status:
    if judged is None:
        reason = "Its outcome depends on its test reports, which `slurmgate status` reads."
        return evolve(known, state="ended", reason=reason)
    return evolve(known, state="ended", outcome=judged.outcome, reason=judged.reason)


def _status_from_listing(listed: ListedRun, backend: str) -> Status | None:
    """The status of a run whose folder holds the scheduler's last word. None for any other."""
    if (last := listed.last_status) and last.backend == backend:
        return evolve(last.status, run_key=listed.key, reason=printable(last.status.reason))
    run, snapshot = listed.run, listed.last_attempt
    if run and run.is_reused and run.record.plan and run.record.plan.backend == backend:
        return _as_reused(run)
    if not (run and snapshot and (plan := run.record.plan) and plan.backend == backend):
        return None
    jobs = snapshot.ended_jobs
    if sum(job.token == snapshot.winner for job in jobs) < plan.shards:
        return None
    known = evolve(_describe(run), jobs=summarise_jobs(plan, snapshot, jobs, run.attempts[-1]))
    judged = verdict.judge(plan, snapshot, jobs, {})
    return _ended(known, verdict.without_reports(plan, snapshot, judged))


async def list_all(backend: Backend) -> list[Status]:
    """Every run's status. No report is read, since there may be thousands of runs."""
    since, slots = trio.current_time(), trio.CapacityLimiter(16)
    statuses: list[Status] = []

    async def ask_about(key: str, run: RunFolder | None) -> None:
        async with slots:
            try:
                async with answered_soon():
                    if (
                        run
                        and run.suites
                        and run.first_plan
                        and run.first_plan.backend == backend.name
                    ):
                        found = await _status_of_lane(backend, run, since, False, known)
                    else:
                        found = await status(backend, key, since, not backend.keeps_workspace)
                statuses.append(found)
            except OtherBackendError:
                pass
            except InfrastructureError as error:  # one damaged run must not hide the others
                statuses.append(Status(run_key=key, state="unreadable", reason=str(error)))

    async with answered_soon():
        live = await backend.live_keys()  # so that a silent scheduler fails once, and here
    if backend.keeps_workspace:
        listed = await listed_runs(await permanent_workspace(backend), brief=True)
    else:
        listed = [ListedRun(key, 0) for key in live]
    ended = (_status_from_listing(each, backend.name) for each in listed if each.key not in live)
    known = {each.run_key: each for each in ended if each}
    async with open_tasks() as tasks:
        for each in listed:
            if lane_of(each.key):
                continue  # its lane's row stands for it
            if each.key in known:
                statuses.append(known[each.key])
            else:
                tasks.start_soon(ask_about, each.key, each.run)
    return sorted(statuses, key=lambda each: (each.created_at or 0, each.run_key))


async def permanent_workspace(backend: Backend) -> Workspace:
    """The workspace of a permanent cluster or host, which is the same for every run."""
    place = await backend.find("")
    assert place
    return await backend.open(place)


async def logs(backend: Backend, key: str, notify: Notify, follow: bool) -> None:
    """Show the latest attempt's log. Following renews no lease, and leaving cancels nothing."""
    run = await find_run(backend, key)
    while follow and run and not run.suites and not (run.attempts or run.stopped or run.is_reused):
        await trio.sleep(1)
        run = await find_run(backend, key)
    if run is None:
        raise InputError(verdict.no_such_run(key).reason)
    if run.suites:
        await _logs_of_lane(backend, run, notify, follow)
        return
    if run.is_reused:
        notify(Notice(_as_reused(run).reason))
    if not run.record.plan or not run.attempts:
        return
    attempt = Attempt(run.record.plan, run.attempt(run.attempts[-1]), notify)
    reader = LogReader(attempt.folder, attempt.plan, lambda shard, data: None, notify)
    await attempt.look()
    if follow:
        await Monitor(attempt, backend).follow_log_only(reader)
        await attempt.look()
    await reader.finish(attempt.snapshot.logs)
    await reader.append(backend.scheduler_log(attempt))


async def _logs_of_lane(backend: Backend, lane: RunFolder, notify: Notify, follow: bool) -> None:
    """Show each suite's log. Following goes on while a controller may start another."""
    shown: set[str] = set()

    async def show(key: str) -> None:
        def notify_in_suite(event: Event) -> None:
            notify(InSuite(lane.suites[key].name, event))

        await logs(backend, key, notify_in_suite, follow)

    async with open_tasks() as tasks:
        while True:
            now = await lane.workspace.find(lane.key)
            may_go_on = follow and now is not None and not (now.collected or now.stopped)
            goes_on = may_go_on and (tasks.child_tasks or await lane.idle_seconds() < _LANE_IS_LEFT)
            for key in lane.suites:
                if key not in shown and await lane.workspace.find(key):
                    shown.add(key)
                    if follow:
                        tasks.start_soon(show, key)
                    else:
                        await show(key)
            if not goes_on or len(shown) == len(lane.suites):
                return
            await trio.sleep(2)
