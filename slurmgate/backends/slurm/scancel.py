"""Cancels a run's jobs, and watches the queue until they are gone."""

import math
from collections.abc import Awaitable, Callable, Collection, Sequence

import trio

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import UnansweredError
from slurmgate.backends.slurm import ledger, states, tracking
from slurmgate.backends.slurm.ownership import Owner, job_name
from slurmgate.backends.slurm.programs import NotInstalledError, Programs
from slurmgate.backends.slurm.squeue import Queue, Row, UnusableSqueueError
from slurmgate.model import backoff
from slurmgate.model.events import Notice
from slurmgate.model.plan import Resources
from slurmgate.model.text import printable
from slurmgate.workspace.channel import caller

_FIRST_PAUSE = 0.3
_REPEAT_AFTER = 5.0
_EXPLAIN_AFTER = 3.0


class Cancellation:
    """Ends the jobs of a run's attempts up to this one, or of all if there is no `attempt`."""

    def __init__(
        self, key: str, attempt: Attempt | None, resources: Resources, owner: Owner
    ) -> None:
        self._key, self._attempt, self._owner = key, attempt, owner
        self._name = job_name(key, resources.job_name_prefix)
        self._next_try: dict[str, float] = {}
        self._told: set[str] = set()

    async def run(
        self, programs: Programs, queue: Queue, shows_life: Callable[[], Awaitable[bool]]
    ) -> None:
        began, attempt = trio.current_time(), self._attempt
        # A site may limit the rate of requests, so a listing from a moment ago saves the first.
        if await self._cancel_listed(programs, queue.recent_rows(self._key)):
            await trio.sleep(_FIRST_PAUSE)
        for pause in backoff.pauses(_FIRST_PAUSE, 5.0, factor=1.8):
            try:
                rows = await queue.rows_to_cancel(self._key)
            except (NotInstalledError, UnansweredError, UnusableSqueueError) as error:
                if attempt and not ledger.has_sent(await attempt.look(), under_way=True):
                    return  # there is no job to cancel
                await self._cancel_unlisted(programs, [])  # scancel may work where squeue does not
                if not isinstance(error, UnansweredError):
                    raise
                if attempt:
                    attempt.see_scheduler_error(str(error))
                self._warn(f"{error}. Still trying to cancel.")
                await trio.sleep(pause)
                continue
            await self._cancel_listed(programs, rows)  # first, in case the disk hangs
            unlisted = await self._cancel_unlisted(programs, rows)
            live = await self._cancel_listed(programs, rows)  # the folder may have named more
            if not (live or self._may_yet_appear(rows) or (unlisted and await shows_life())):
                return
            if {row.state for row in live} == {
                "COMPLETING"
            } and trio.current_time() > began + _EXPLAIN_AFTER:
                self._warn(f"Job {live[0].job} on {live[0].nodes}: {states.COMPLETING}.")
            await trio.sleep(pause)

    async def cancel_only(self, tokens: Collection[str], programs: Programs) -> None:
        """Try once to cancel jobs that squeue has not just listed.

        The name and user make scancel itself refuse an id that has come to mean another job.
        """
        await self._scancel(programs, tokens, f"--name={self._name}", f"--user={self._owner.uid}")

    def _is_ours(self, row: Row) -> bool:
        attempt, number = self._attempt, self._owner.attempt_of(row, self._key)
        if number is not None:
            return attempt is None or number <= attempt.folder.number
        return attempt is not None and self._owner.submission_of(row, attempt) is not None

    def _may_yet_appear(self, rows: Sequence[Row]) -> bool:
        if (attempt := self._attempt) is None:
            return False
        seen = {self._owner.submission_of(row, attempt) for row in rows}
        return tracking.may_yet_appear(attempt.snapshot, seen)

    async def _cancel_listed(self, programs: Programs, rows: Sequence[Row]) -> list[Row]:
        """Cancel those of the rows that are ours and have not ended, and return them."""
        live = [row for row in rows if self._is_ours(row) and states.is_live(row.state)]
        await self._scancel(programs, {row.job for row in live if row.state != "COMPLETING"})
        return live

    async def _cancel_unlisted(self, programs: Programs, rows: Sequence[Row]) -> bool:
        """Cancel by the ids that sbatch printed, since a site's squeue may answer from a cache.

        Returns whether there are any that squeue does not list.
        """
        if self._attempt is None:
            return False
        reported = tracking.reported_ids(await self._attempt.look())
        unlisted = set(reported) - {row.job for row in rows}
        await self.cancel_only(unlisted, programs)
        return bool(unlisted)

    async def _scancel(self, programs: Programs, jobs: Collection[str], *filters: str) -> None:
        """With filters, scancel first fetches the whole cluster's jobs."""
        now = trio.current_time()
        if due := sorted(job for job in jobs if now > self._next_try.get(job, -math.inf)):
            answer = await programs.run("scancel", *filters, *due)
            pause = _REPEAT_AFTER if answer.status == 0 else 1.0
            self._next_try |= dict.fromkeys(due, now + pause)

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            caller().notify(Notice(printable(message), warning=True))
