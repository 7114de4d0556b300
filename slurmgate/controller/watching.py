"""The tasks that keep an `Attempt` up to date, and tell of what they see."""

import math

import trio

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Backend, UnansweredError
from slurmgate.backends.waiting import REMIND_EVERY
from slurmgate.controller import pace, verdict
from slurmgate.model.events import Notice, Phase, Started, Waiting
from slurmgate.model.observations import Stage
from slurmgate.workspace.logs import LogReader

_LONG_POLL = 60.0


async def watch_folder(attempt: Attempt) -> None:
    while True:
        seen = attempt.snapshot
        interval = pace.watch_interval(seen.now - seen.staged_at)
        attempt.see_folder(await attempt.folder.watch(seen.version, interval, _LONG_POLL))
        await trio.sleep(interval)  # or a chatty job would be followed line by line


async def watch_jobs(attempt: Attempt, backend: Backend) -> None:
    asked_at, failures = -math.inf, 0
    while True:
        while (due := _next_poll(attempt, asked_at, failures)) > trio.current_time():
            with trio.move_on_at(due):
                await attempt.changed()
        # An answer that another run got since this one's last is as good as a new one.
        since = max(attempt.news_at, (asked_at + trio.current_time()) / 2)
        try:
            await ask_scheduler(attempt, backend, since)
            failures = 0
        except UnansweredError as error:
            if not failures:
                attempt.notify(Notice(f"{error}. Asking again.", warning=True))
            attempt.scheduler_error = str(error)
            failures += 1
        asked_at = trio.current_time()


async def ask_scheduler(attempt: Attempt, backend: Backend, since: float) -> None:
    news = attempt.news
    attempt.see_jobs(await backend.observe(attempt, since), news)


def _next_poll(attempt: Attempt, asked_at: float, failures: int) -> float:
    snapshot, shards = attempt.snapshot, attempt.plan.shards
    if failures:
        return asked_at + pace.retry_interval(failures)
    if not attempt.jobs_are_fresh:
        nothing_submitted = not snapshot.notes and not snapshot.claimed
        return (
            math.inf if nothing_submitted else attempt.news_at + pace.first_look(snapshot, shards)
        )
    return asked_at + pace.poll_interval(snapshot, shards, asked_at - attempt.news_at)


async def follow_log(attempt: Attempt, reader: LogReader) -> None:
    while True:
        sizes = attempt.snapshot.logs
        await reader.catch_up(sizes)
        while attempt.snapshot.logs == sizes:
            await attempt.changed()


async def narrate(attempt: Attempt) -> None:
    """Say why the job waits, and then where it runs."""
    said: object = None
    said_at = trio.current_time()
    while attempt.snapshot.winner is None:
        waiting = [job for job in attempt.jobs if job.stage is Stage.WAITING]
        state = list(dict.fromkeys((job.partition, job.reason, job.explanation) for job in waiting))
        if state != said or trio.current_time() >= said_at + REMIND_EVERY:
            said, said_at = state, trio.current_time()
            for partition, reason, explanation in state:
                attempt.notify(
                    Waiting(
                        partition, reason, explanation, max(attempt.queue_deadline - said_at, 0)
                    )
                )
        await attempt.changed()
    attempt.notify(Phase("run"))
    with trio.move_on_after(1):  # the log does not wait for a slow scheduler
        await attempt.fresh_jobs()
    job = verdict.job_of(attempt.snapshot, attempt.jobs, 0)
    partition, nodes = (job.partition, job.nodes) if job else (None, None)
    attempt.notify(Started(attempt.snapshot.winner, partition, nodes))
