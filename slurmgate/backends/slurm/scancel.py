"""Cancels a run's jobs, and watches the queue until they are gone."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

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

_REPEAT_AFTER = 5.0  # a site may limit the rate of requests, and each scancel makes several
_EXPLAIN_AFTER = 3.0


class Cancellation:
    """Ends the jobs of a run's attempts up to this one, or of all if there is no `attempt`."""

    def __init__(
        self, key: str, attempt: Attempt | None, resources: Resources, owner: Owner
    ) -> None:
        self._key, self._attempt, self._owner = key, attempt, owner
        self._name = job_name(key, resources.job_name_prefix)
        self._cancelled_at: dict[str, float] = {}
        self._told: set[str] = set()

    async def run(
        self, programs: Programs, queue: Queue, shows_life: Callable[[], Awaitable[bool]]
    ) -> None:
        began, attempt = trio.current_time(), self._attempt
        for pause in backoff.pauses(0.15, 5.0, factor=1.8):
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
            live = [row for row in rows if self._is_ours(row) and states.is_live(row.state)]
            running = {row.job: row.name for row in live if row.state != "COMPLETING"}
            await self._scancel(programs, running)
            unlisted = await self._cancel_unlisted(programs, rows)
            if (
                not live
                and not self._may_yet_appear(rows)
                and not (unlisted and await shows_life())
            ):
                return
            if live and not running and trio.current_time() > began + _EXPLAIN_AFTER:
                self._warn(f"Job {live[0].job} on {live[0].nodes}: {states.COMPLETING}.")
            await trio.sleep(pause)

    async def cancel_only(self, tokens: Collection[str], programs: Programs) -> None:
        """Try once to cancel these jobs. One that the site has renamed is left for `run`."""
        await self._scancel(programs, dict.fromkeys(tokens, self._name))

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

    async def _cancel_unlisted(self, programs: Programs, rows: Sequence[Row]) -> bool:
        """Cancel by the ids that sbatch printed, since a site's squeue may answer from a cache.

        Returns whether there are any that squeue does not list.
        """
        if self._attempt is None:
            return False
        reported = tracking.reported_ids(await self._attempt.look())
        unlisted = set(reported) - {row.job for row in rows}
        await self._scancel(programs, dict.fromkeys(sorted(unlisted), self._name))
        return bool(unlisted)

    async def _scancel(self, programs: Programs, names: Mapping[str, str]) -> None:
        """The name and user make scancel itself refuse an id that has come to mean another job."""
        now = trio.current_time()
        due = [job for job in names if now > self._cancelled_at.get(job, -math.inf) + _REPEAT_AFTER]
        for name in {names[job] for job in due}:
            jobs = [job for job in due if names[job] == name]
            answer = await programs.run(
                "scancel", f"--name={name}", f"--user={self._owner.uid}", *jobs
            )
            if answer.status == 0:
                self._cancelled_at |= dict.fromkeys(jobs, now)

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            caller().notify(Notice(printable(message), warning=True))
