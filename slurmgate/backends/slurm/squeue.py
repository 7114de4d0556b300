"""Asks squeue about our jobs, with one query for all runs on a connection."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import frozen

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.slurm.programs import Programs
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import RemoteError
from slurmgate.workspace.commands import Completed

# Names, comments and reasons are free text, so the separator is one that nobody types.
SEPARATOR = "|~|"
FIELDS = (
    *("ArrayJobID", "ArrayTaskID", "UserID", "State", "Partition", "NodeList"),
    *("exit_code", "RestartCnt", "PreemptTime", "Name", "WorkDir", "Reason"),
    "Comment",  # last, since a site may put anything there
)

_NUMBER = re.compile(r"[0-9]{1,10}")
_TASK_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
# Rows that hold none of these, such as a sweep of 100,000 tasks, are dropped on the login node.
_SIGNS_OF_OUR_JOBS = ("/attempt-", "slurmgate")
_UNKNOWN_OPTION = re.compile(
    r"(unrecogni[sz]ed|invalid|unknown|illegal|unsupported|no such) (option|argument|job format)"
    r"|^usage:|not supported",
    re.IGNORECASE | re.MULTILINE,
)
_RETRY_FULL_LISTING = 60.0


class TooManyRowsError(UnansweredError):
    """squeue printed more than the agent passes on."""


class UnusableSqueueError(InfrastructureError):
    """The site's squeue is a wrapper that cannot answer our query."""


@frozen(kw_only=True)
class Row:
    """One line of squeue. The tasks of an array that are still queued share a line."""

    job: str  # for an array, the array's id
    tasks: tuple[range, ...]  # empty unless it is an array
    uid: int
    state: str
    partition: str
    nodes: str
    exit_code: int | None
    restarts: int
    preempted: bool
    name: str
    folder: str
    comment: str
    reason: str


def parse(output: str) -> list[Row]:
    """Lines that are not rows, such as a site's banner, are skipped."""
    rows = []
    for line in output.split("\n"):
        texts = line.split(SEPARATOR)
        if len(texts) < len(FIELDS):
            continue
        cells = dict(zip(FIELDS, map(str.strip, texts), strict=False))
        if _NUMBER.fullmatch(cells["ArrayJobID"]) and _NUMBER.fullmatch(cells["UserID"]):
            restarts = cells["RestartCnt"]
            row = Row(
                job=cells["ArrayJobID"],
                tasks=_tasks(cells["ArrayTaskID"]),
                uid=int(cells["UserID"]),
                state=cells["State"],
                partition=cells["Partition"],
                nodes=cells["NodeList"],
                exit_code=_exit_code(cells["exit_code"]),
                restarts=int(restarts) if _NUMBER.fullmatch(restarts) else 0,
                preempted=cells["PreemptTime"][:1].isdigit(),
                name=cells["Name"],
                folder=cells["WorkDir"],
                comment=cells["Comment"],
                reason=cells["Reason"],
            )
            rows.append(row)
    return rows


def _tasks(cell: str) -> tuple[range, ...]:
    """Read forms such as `3`, `0-999%4` and `1,5-9:2`. Anything else is not an array."""
    matches = map(_TASK_RANGE.fullmatch, cell.partition("%")[0].split(","))
    return tuple(range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in matches if m)


def _exit_code(cell: str) -> int | None:
    """`3:0` from Slurm 23 on, and a raw wait status before."""
    code, colon, _ = cell.partition(":")
    if not _NUMBER.fullmatch(code):
        return None
    return int(code) if colon else int(code) >> 8 & 0xFF


def read_answer(answer: Completed) -> list[Row]:
    """Only a whole, clean answer may be taken to mean that a job is absent."""
    rows = parse(answer.stdout)
    _require_whole(answer, has_rows=bool(rows))
    return rows


def _require_whole(answer: Completed, has_rows: bool) -> None:
    has_table = SEPARATOR in answer.stdout
    own_format = answer.status == 0 and "JOBID" in answer.stdout
    if not has_table and (own_format or _UNKNOWN_OPTION.search(answer.stderr or answer.stdout)):
        raise UnusableSqueueError(
            f"This site's squeue does not take Slurm's own options ({printable(answer.words, 200)})"
            ". Name the folder of the real commands as bin_dir under [slurm] in slurmgate.toml."
        )
    failed_quietly = not has_rows and re.search(r"(squeue: |slurm_\w+ )error", answer.stderr)
    if answer.status != 0 or failed_quietly:
        raise UnansweredError(printable(f"squeue failed: {answer.words}", 300))
    if not has_table:
        raise UnansweredError(printable(f"squeue printed no table: {answer.words}", 300))
    if not answer.complete:
        raise TooManyRowsError("squeue listed more of this account's jobs than can be read")


class Queue:
    """The account's slurmgate jobs. Every method raises UnansweredError if it could not ask.

    The rows are picked on the login node and not by --name, because a site may rename a job.
    """

    def __init__(self, programs: Programs, poll_floor: float) -> None:
        self._programs, self._poll_floor = programs, poll_floor
        self._all = _SharedQuery(self._ask_for_all, self._poll_gap)
        self._too_long_at = -math.inf
        self._active_runs = 0
        self._being_cancelled: list[str] = []
        self._cancels = _SharedQuery(lambda: self._ask(self._being_cancelled), self._cancel_gap)
        self._last_cancel: tuple[str, float, Sequence[Row]] = ("", -math.inf, ())

    async def rows(self, key: str, folder: str, since: float) -> Sequence[Row]:
        """The jobs that may be the run's, as seen after `since`.

        If the account has too many to list, ask only for those with that working folder.
        """
        cancelled, asked_at, rows = self._last_cancel
        if cancelled == key and asked_at >= since:  # a site may limit the rate of requests
            return rows
        try:
            return _mentioning(key, await self._all.rows(since))
        except TooManyRowsError:
            return await self._ask([folder + SEPARATOR])

    def recent_rows(self, key: str) -> Sequence[Row]:
        """The run's rows in the last full listing, if that was a moment ago. Asks nothing."""
        return _mentioning(key, self._all.answer_since(trio.current_time() - 3))

    async def live_folders(self, is_live: Callable[[str], bool]) -> list[str]:
        """The working folders of the jobs whose state passes `is_live`."""
        try:
            rows = await self._all.rows(trio.current_time())
            return [row.folder for row in rows if is_live(row.state)]
        except TooManyRowsError:  # by default, squeue leaves out the jobs that have ended
            answer = await self._run(("ArrayJobID", "WorkDir"), _SIGNS_OF_OUR_JOBS)
            lines = [line.split(SEPARATOR) for line in answer.stdout.split("\n")]
            folders = [c[1].strip() for c in lines if len(c) == 3 and _NUMBER.fullmatch(c[0])]
            _require_whole(answer, has_rows=bool(folders))
            return folders

    async def rows_to_cancel(self, key: str, max_age: float = 0) -> Sequence[Row]:
        """The jobs that may be the run's. No full listing comes back, and no poll floor applies."""
        began = trio.current_time()
        cancelled, asked_at, rows = self._last_cancel
        if cancelled == key and asked_at > began - max_age:
            return rows
        self._being_cancelled.append(key)
        try:
            rows = _mentioning(key, await self._cancels.rows(began))
            self._last_cancel = (key, began, rows)
            return rows
        except TooManyRowsError:
            return read_answer(await self._run(FIELDS, [key]))
        finally:
            self._being_cancelled.remove(key)

    def _poll_gap(self) -> float:
        """The more runs there are to share a query, the longer each waits for one."""
        return max(min(0.05 + 0.02 * self._active_runs, 1.0), self._poll_floor)

    def _cancel_gap(self) -> float:
        return min(0.05 + 0.02 * len(self._being_cancelled), 0.5)

    async def _ask_for_all(self) -> Sequence[Row]:
        if trio.current_time() < self._too_long_at + _RETRY_FULL_LISTING:
            raise TooManyRowsError("squeue listed too many jobs a moment ago")
        try:
            rows = await self._ask(_SIGNS_OF_OUR_JOBS)
        except TooManyRowsError:
            self._too_long_at = trio.current_time()
            raise
        self._active_runs = len({r.name for r in rows if r.state in ("PENDING", "RUNNING")})
        return rows

    async def _ask(self, signs: Sequence[str]) -> Sequence[Row]:
        return read_answer(await self._run(FIELDS, signs, "--states=all"))

    async def _run(self, fields: Sequence[str], signs: Sequence[str], *options: str) -> Completed:
        """Run squeue, and keep only the rows that hold one of the `signs`."""
        # With --me, slurmctld sends only this account's jobs, and --local saves a request about
        # federations. The header is wanted: it shows that squeue answered, and it ends the line of
        # a site's banner, whose last digits would otherwise become part of the first job's id.
        columns = ",".join(f"{field}:{SEPARATOR}" for field in fields)
        argv = ("squeue", "--all", "--me", "--local", *options, f"--Format={columns}")
        unwanted = rf"[0-9]+{re.escape(SEPARATOR)}(?!.*({'|'.join(map(re.escape, signs))}))"
        try:
            # Without SLURM_BITSTR_LEN, a long list of an array's tasks is cut short.
            return await self._programs.run(*argv, unwanted=unwanted, SLURM_BITSTR_LEN="0")
        except RemoteError as error:
            raise UnansweredError(f"squeue could not be started. {error}".rstrip(".")) from None


def _mentioning(key: str, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if key in row.name or key in row.folder or key in row.comment]


class _SharedQuery:
    """A query whose answer serves everyone who is waiting for one."""

    def __init__(
        self, ask: Callable[[], Awaitable[Sequence[Row]]], gap: Callable[[], float]
    ) -> None:
        self._ask, self._gap = ask, gap
        self._asking = trio.Lock()
        self._asked_at = -math.inf
        self._answer: Sequence[Row] | UnansweredError = ()

    def answer_since(self, since: float) -> Sequence[Row]:
        fresh = self._asked_at > since
        return self._answer if fresh and not isinstance(self._answer, UnansweredError) else ()

    async def rows(self, since: float) -> Sequence[Row]:
        """The answer to a query that began after `since`."""
        while self._asked_at <= since:
            await trio.sleep_until(self._asked_at + self._gap())
            async with self._asking:
                began = trio.current_time()
                if self._asked_at <= since and began >= self._asked_at + self._gap():
                    try:
                        self._answer = await self._ask()
                    except UnansweredError as error:
                        self._answer = error
                    self._asked_at = began
                    break
        if isinstance(self._answer, UnansweredError):
            raise self._answer.with_traceback(None)
        return self._answer
