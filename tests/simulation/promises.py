"""The four promises, each checked against what really happened in a world."""

from collections import Counter
from types import SimpleNamespace

from attrs import evolve

from slurmgate.model.lane_keys import suite_key
from slurmgate.model.result import Outcome, Part
from tests.simulation.node import LOOK_EVERY
from tests.simulation.world import FINALIZE_BUDGET, KEY

_GITHUB_GRACE = 7.5
_MOST_CALLS = 2000


def check(world):
    suites = {name: world_of_suite(world, name) for name in world.needs}
    for run in suites.values() or [world]:
        for promise in (once, own, gone, honest):
            promise(run)
    if suites:
        in_order(world, suites)
        whole(world, suites)
    assert world.calls < _MOST_CALLS * (len(suites) or 1), "A controller went round in circles."


def world_of_suite(world, name):
    """A lane's suite is a run, of which each command's result says what a run's would."""

    def as_run(result):
        if not (result and result.suites):
            return result
        (suite,) = (each for each in result.suites if each.name == name)
        earlier = range(1, _attempt_of_suite(suite))
        stays_skipped = suite.state == "skipped" and not _need_was_retried(world, result, name)
        return evolve(
            result,
            outcome=suite.outcome or Outcome.UNKNOWN,
            reason=suite.reason,
            complete=suite.state == "ended" or stays_skipped,
            earlier_attempts=tuple(Part(n, Outcome.INFRASTRUCTURE, "") for n in earlier),
        )

    tasks = [task for task in world.scheduler.tasks if _is_of_suite(task, name)]
    return SimpleNamespace(
        plan=world.plan,
        schedule=world.schedule,
        scheduler=SimpleNamespace(tasks=tasks, trespasses=world.scheduler.trespasses),
        workloads=[each for each in world.workloads if _is_of_suite(each.task, name)],
        processes=[evolve(each, result=as_run(each.result)) for each in world.processes],
    )


def _need_was_retried(world, result, name):
    """A result speaks of the attempts so far. A need's retry may give a skipped suite its turn."""
    for need in (each for each in result.suites if each.name in world.needs[name]):
        attempts = [w.attempt for w in world.workloads if _is_of_suite(w.task, need.name)]
        ran_again = max(attempts, default=0) > _attempt_of_suite(need)
        if need.outcome is Outcome.INFRASTRUCTURE and ran_again:
            return True
        if need.state == "skipped" and _need_was_retried(world, result, need.name):
            return True
    return False


def _is_of_suite(task, name):
    return f"/{suite_key(KEY, name)}/" in task.arguments[0]


def _attempt_of_suite(suite):
    return max((job.attempt for job in suite.jobs), default=1)


def in_order(world, suites):
    """A suite is submitted only after its needs have passed, and gets the files of those jobs."""
    for name, suite in suites.items():
        for need in world.needs[name] if suite.scheduler.tasks else ():
            first = min((t.submitted for t in suite.scheduler.tasks if not t.foreign), default=None)
            if first is None:
                continue
            last = max((w.attempt for w in suites[need].workloads), default=0)
            made = [w for w in suites[need].workloads if w.attempt == last]
            codes = [w.code for w in made if w.task.ended_at <= first]
            assert codes == [0] * world.plan.shards, f"Order: {name} came after {need}'s {codes}"
            for workload in suite.workloads:
                assert workload.inputs[need] == sorted(w.task.id for w in made), (
                    "Order: wrong files"
                )


def whole(world, suites):
    for process in world.processes:
        if (result := process.result) and result.passed:
            outcomes = {each.name: (each.state, each.outcome) for each in result.suites}
            assert outcomes == dict.fromkeys(suites, ("ended", "passed")), f"Honest: {outcomes}"
            assert result.complete, "Honest: the lane passed without its evidence"
        if result and process.verb == "cancel":
            late = [w.task.id for w in world.workloads if w.began > process.ended]
            assert not late, f"Gone: {late} began after the lane was cancelled"


def once(world):
    starts = Counter((workload.attempt, workload.shard) for workload in world.workloads)
    assert max(starts.values(), default=1) == 1, f"Once: a workload started twice: {starts}"
    jobs = {(workload.attempt, workload.task.job) for workload in world.workloads}
    assert len(jobs) == len(dict(jobs)), f"Once: two jobs shared an attempt: {jobs}"
    assert max(dict(jobs), default=1) <= world.plan.retries + 1, "Once: an attempt too many"


def own(world):
    assert not world.scheduler.trespasses, f"Own: {world.scheduler.trespasses[0]}"


def gone(world):
    plan = world.plan
    for process in world.processes:
        assert not process.hung, f"Gone: {process.verb} outlived its own timeout"
        if process.signalled and not process.connection.dead:
            assert process.ended <= process.signalled + _GITHUB_GRACE, "Gone: slow on a signal"
        if process.verb in ("cancel", "finalize"):
            assert process.ended <= process.began + FINALIZE_BUDGET + 1, "Gone: slow finalize"
        if process.result and process.verb == "cancel":
            _nothing_left(world, process, plan.retries + 1)
        elif process.result and process.result.complete:
            _nothing_left(world, process, _attempt(process.result))
    left_alone = max(process.ended for process in world.processes)
    if plan.lease:
        for workload in world.workloads:
            lapsed = left_alone + plan.lease + LOOK_EVERY + 1
            assert workload.ended <= lapsed, "Gone: a workload outlived its lease"
    # A job can be late, and the scheduler frozen, by this much in all.
    delays = 60 + sum(fault.lasts for fault in world.schedule.faults)
    backstop = plan.queue_timeout + 120 + plan.time_limit * plan.shards + 30
    for task in world.scheduler.tasks:
        assert task.foreign or task.ended_at <= left_alone + delays + backstop, (
            f"Gone: job {task.id} outlived the scheduler's backstop"
        )


def _nothing_left(world, process, last_attempt):
    """It said that the run had ended. Only a job that Slurm made late may queue after that."""
    for workload in world.workloads:
        assert workload.attempt > last_attempt or workload.ended <= process.ended, (
            f"Gone: job {workload.task.id} worked on after {process.verb} had confirmed the end"
        )
    for task in world.scheduler.tasks:
        if task.late and process.verb != "cancel":
            continue  # the result may be a sealed one, from before the job was made
        if not task.foreign and task.submitted < process.began and _number(task) <= last_attempt:
            assert task.ended_at <= process.ended, f"Gone: {process.verb} left job {task.id}"


def honest(world):
    for process in world.processes:
        if not (result := process.result):
            continue
        workloads = [w for w in world.workloads if w.attempt == _attempt(result)]
        if result.outcome is Outcome.FAILED:
            assert any(w.code for w in workloads), f"Honest: nothing failed: {result.reason}"
        if result.outcome is Outcome.PASSED:
            codes = [w.code for w in workloads]
            assert codes == [0] * world.plan.shards, f"Honest: passed with exit codes {codes}"
            assert result.complete, "Honest: passed without its evidence"
            for task in (workload.task for workload in workloads):
                assert task.ended_at <= process.ended, "Honest: passed before the job had ended"
                purged = task.ended_at + world.schedule.purge_after <= process.ended
                assert task.state == "COMPLETED" or (purged and "unconfirmed" in result.reason), (
                    f"Honest: passed, but job {task.id} is {task.state}"
                )


def _attempt(result):
    return max((part.number for part in result.earlier_attempts), default=0) + 1


def _number(task):
    return int(task.arguments[0].rpartition("-")[2])
