"""What is known of one attempt, shared between the lifecycle that watches and the back end."""

from collections.abc import Awaitable, Callable, Sequence

import trio

from slurmgate.model.events import Notify
from slurmgate.model.observations import Job, Snapshot
from slurmgate.model.plan import Plan
from slurmgate.workspace.folders import AttemptFolder, Workspace


class Attempt:
    def __init__(self, plan: Plan, folder: AttemptFolder, notify: Notify) -> None:
        self.plan, self.folder, self.notify = plan, folder, notify
        self.avoided_nodes: Sequence[str] = ()
        self.detaching = False
        # Copies the attempt, with its tree and secrets. Only a controller that has them can.
        self.stage_into: Callable[[Workspace], Awaitable[AttemptFolder]] | None = None
        self.queue_deadline = trio.current_time() + plan.queue_timeout
        self.snapshot = Snapshot()
        self.jobs: Sequence[Job] = ()
        self.scheduler_error: str | None = None  # why the last query failed, if it did
        # News is whatever makes an earlier look at the scheduler stale.
        self.news, self.news_at = 1, trio.current_time()
        self._news_seen = 0
        self._changed = trio.Event()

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
        if self._milestones(before) != self._milestones(snapshot):
            self.expect_news()
        self._announce()

    def see_jobs(self, jobs: Sequence[Job], news: int) -> None:
        """`news` is the count from before the scheduler was asked."""
        self.jobs, self._news_seen, self.scheduler_error = jobs, news, None
        self._announce()

    def _milestones(self, snapshot: Snapshot) -> object:
        interrupted = any(record.cause != "exited" for record in snapshot.exits.values())
        all_exited = len(snapshot.exits) >= self.plan.shards
        return snapshot.winner, snapshot.notes, interrupted, all_exited

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


def _progress(snapshot: Snapshot) -> int:
    marks = snapshot.claimed + bool(snapshot.stop) + len(snapshot.notes)
    return marks + len(snapshot.starts) + len(snapshot.exits)
