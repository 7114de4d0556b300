"""What the controller knows of one attempt. The monitor keeps it current, and back ends read it."""

import math
from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from slurmgate.model import usage
from slurmgate.model.events import Notify
from slurmgate.model.observations import Job, Snapshot
from slurmgate.model.plan import Plan
from slurmgate.model.result import CacheUsed, JobSummary
from slurmgate.workspace.folders import AttemptFolder
from slurmgate.workspace.staging import Stager


@frozen(kw_only=True)
class StartOptions:
    """What only the command knows about starting and following an attempt."""

    detach: bool = False
    leave_at: float = math.inf  # from then on, stop following once nothing is due
    avoided_nodes: Sequence[str] = ()
    waited: float = 0.0  # how much of the queue timeout went on acquiring a machine
    stager: Stager | None = None  # for a back end that needs the attempt on several hosts


class Attempt:
    """The latest look at the attempt's folder, and the latest answer of the scheduler.

    "News" is a change in the folder, such as a claim or an exit record, after which the
    scheduler's answer is stale.
    """

    def __init__(
        self, plan: Plan, folder: AttemptFolder, notify: Notify, options: StartOptions | None = None
    ) -> None:
        self.plan, self.folder, self.notify = plan, folder, notify
        self.options = options or StartOptions()
        self.queue_deadline = trio.current_time() + plan.queue_timeout - self.options.waited
        self.snapshot = Snapshot()
        self.jobs: Sequence[Job] = ()
        self.scheduler_error: str | None = None  # why the last query failed, if it did
        self.refusal = ""  # the limit that keeps the scheduler from taking a job for now
        self.at_rest = False  # whether the back end has nothing to do for now, but wait
        self.news, self.news_at = 1, trio.current_time()
        self._news_seen = 0
        self._changed = trio.Event()

    @property
    def image_digest(self) -> str | None:
        return next((r.image[:64] for r in self.snapshot.exits.values() if r.image), None)

    @property
    def caches(self) -> tuple[CacheUsed, ...]:
        """The caches that the shards used. One counts as built if any shard built it."""
        planned = [cache.name for cache in self.plan.workload.caches]
        records = (record.caches[: len(planned)] for record in self.snapshot.exits.values())
        used = {
            (c.name, c.key[:64], c.built) for each in records for c in each if c.name in planned
        }
        merged = {(name, key): built for name, key, built in sorted(used)}
        return tuple(CacheUsed(name, key, built) for (name, key), built in merged.items())

    def job_summaries(self) -> tuple[JobSummary, ...]:
        return summarise_jobs(self.plan, self.snapshot, self.jobs, self.folder.number)

    @property
    def jobs_are_fresh(self) -> bool:
        return self._news_seen == self.news

    async def changed(self) -> None:
        await self._changed.wait()

    def expect_news(self) -> None:
        self.news += 1
        self.news_at = trio.current_time()
        self._announce()

    async def fresh_jobs(self) -> Sequence[Job]:
        while not self.jobs_are_fresh:
            await self.changed()
        return self.jobs

    async def look(self) -> Snapshot:
        """Read the folder now, without waiting for a change."""
        self.see_folder(await self.folder.watch())
        return self.snapshot

    def see_folder(self, snapshot: Snapshot) -> None:
        # Replies can overtake each other, and a mark that has been seen is never taken back.
        if _progress(snapshot) < _progress(self.snapshot):
            return
        before, self.snapshot = self.snapshot, snapshot
        if not before.version:  # the queue timeout began when the attempt was staged
            self.queue_deadline -= snapshot.now - snapshot.staged_at
        if self._milestones(before) != self._milestones(snapshot):
            self.expect_news()
        self._announce()

    def see_jobs(self, jobs: Sequence[Job], news: int) -> None:
        """`news` is the count from before the scheduler was asked."""
        self.jobs, self._news_seen, self.scheduler_error = jobs, news, None
        self._announce()

    def see_scheduler_error(self, error: str) -> None:
        self.scheduler_error = error
        self._announce()

    def rest(self) -> None:
        """Say that the back end has done all that is due, so the run may be left to itself."""
        if not self.at_rest:
            self.at_rest = True
            self._announce()

    def see_refusal(self, words: str) -> None:
        self.refusal = words
        self._announce()

    def _milestones(self, snapshot: Snapshot) -> object:
        interrupted = any(record.cause != "exited" for record in snapshot.exits.values())
        all_exited = len(snapshot.exits) >= self.plan.shards
        return snapshot.winner, snapshot.notes, interrupted, all_exited

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


def summarise_jobs(
    plan: Plan, snapshot: Snapshot, jobs: Sequence[Job], attempt: int
) -> tuple[JobSummary, ...]:
    """The jobs as a result lists them, with the one that ran last."""
    ordered = sorted(jobs, key=lambda j: (j.token == snapshot.winner, j.submission, j.shard))
    summaries = []
    for job in ordered:
        summary = JobSummary(job.id, job.partition, job.state, job.nodes, attempt)
        if job.token == snapshot.winner:
            summary = evolve(summary, shard=job.shard if plan.shards > 1 else None)
            summary = usage.with_usage(summary, snapshot, job.shard, plan.resources)
        summaries.append(summary)
    return tuple(summaries)


def _progress(snapshot: Snapshot) -> int:
    marks = snapshot.claimed + bool(snapshot.stop) + len(snapshot.notes)
    return marks + len(snapshot.starts) + len(snapshot.exits)
