"""Asks squeue about our jobs, with one query for all runs on a connection."""

import contextlib
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence

import trio
from attrs import frozen

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.slurm.programs import Programs
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import RemoteError
from slurmgate.workspace.commands import Completed

# Names, comments and reasons are free text, so the separator is one that nobody types.
SEPARATOR = "|~|"
FIELDS = (
    *("ArrayJobID", "ArrayTaskID", "UserID", "State", "Partition", "NodeList"),
    *("exit_code", "RestartCnt", "PreemptTime", "Name", "Comment", "Reason"),
)

_NUMBER = re.compile(r"[0-9]{1,10}")
_TASK_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_ROW_START = rf"[0-9]+{re.escape(SEPARATOR)}"
# The account's other work, such as a sweep of 100,000 tasks, is dropped on the login node.
_OTHER_JOBS = rf"{_ROW_START}(?!.*{re.escape(SEPARATOR)}slurmgate-)"
_RETRY_FULL_LISTING = 60.0


class TooManyRowsError(UnansweredError):
    """squeue printed more than the agent passes on."""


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
    comment: str
    reason: str


def parse(output: str) -> list[Row]:
    """Lines that are not rows, such as a site's banner, are skipped."""
    rows = []
    for line in output.split("\n"):
        cells = dict(
            zip((*FIELDS, "", "extra"), map(str.strip, line.split(SEPARATOR)), strict=False)
        )
        if len(cells) != len(FIELDS) + 1:
            continue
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
    failed_quietly = not has_rows and re.search(r"(squeue: |slurm_\w+ )error", answer.stderr)
    if answer.status != 0 or failed_quietly:
        raise UnansweredError(printable(f"squeue failed: {answer.words}", 300))
    if SEPARATOR not in answer.stdout:
        raise UnansweredError(printable(f"squeue printed no table: {answer.words}", 300))
    if not answer.complete:
        raise TooManyRowsError("squeue listed more of this account's jobs than can be read")


class Queue:
    """The account's slurmgate jobs. Every method raises UnansweredError if it could not ask."""

    def __init__(self, programs: Programs, poll_floor: float) -> None:
        self._programs, self._poll_floor = programs, poll_floor
        self._all = _SharedQuery(self._ask_for_all, self._poll_gap)
        self._too_long_at = -math.inf
        self._active_runs = 0
        self._being_cancelled: list[str] = []
        self._cancels = _SharedQuery(lambda: self._ask(self._being_cancelled), self._cancel_gap)

    async def rows(self, name: str, since: float, comment: str = "") -> Sequence[Row]:
        """The jobs of that name, as seen after `since`.

        If the account has too many to list, ask for this name alone, and drop the rows that lack
        `comment`. One attempt's rows always fit.
        """
        try:
            return [row for row in await self._all.rows(since) if row.name == name]
        except TooManyRowsError:
            return await self._ask([name], rf"{_ROW_START}(?!.*{re.escape(comment)})")

    async def live_names(self, is_live: Callable[[str], bool]) -> set[str]:
        """The names of the jobs whose state passes `is_live`."""
        try:
            rows = await self._all.rows(trio.current_time())
            return {row.name for row in rows if is_live(row.state)}
        except TooManyRowsError:  # by default, squeue leaves out the jobs that have ended
            answer = await self._run(("ArrayJobID", "Name"), unwanted=_OTHER_JOBS)
            lines = [line.split(SEPARATOR) for line in answer.stdout.split("\n")]
            names = {c[1].strip() for c in lines if len(c) == 3 and _NUMBER.fullmatch(c[0].strip())}
            _require_whole(answer, has_rows=bool(names))
            return names

    async def rows_to_cancel(self, name: str) -> Sequence[Row]:
        """The jobs of that name now. This needs no full listing, and ignores the poll floor."""
        with self._cancelling(name):
            try:
                rows = await self._cancels.rows(trio.current_time())
            except TooManyRowsError:
                rows = read_answer(await self._run(FIELDS, f"--name={name}"))
        return [row for row in rows if row.name == name]

    @contextlib.contextmanager
    def _cancelling(self, name: str) -> Iterator[None]:
        self._being_cancelled.append(name)
        try:
            yield
        finally:
            self._being_cancelled.remove(name)

    def _poll_gap(self) -> float:
        """The more runs there are to share a query, the longer each waits for one."""
        return max(min(0.05 + 0.02 * self._active_runs, 1.0), self._poll_floor)

    def _cancel_gap(self) -> float:
        return min(0.05 + 0.02 * len(self._being_cancelled), 0.5)

    async def _ask_for_all(self) -> Sequence[Row]:
        if trio.current_time() < self._too_long_at + _RETRY_FULL_LISTING:
            raise TooManyRowsError("squeue listed too many jobs a moment ago")
        try:
            rows = await self._ask([])
        except TooManyRowsError:
            self._too_long_at = trio.current_time()
            raise
        self._active_runs = len({r.name for r in rows if r.state in ("PENDING", "RUNNING")})
        return rows

    async def _ask(self, names: Sequence[str], unwanted: str = _OTHER_JOBS) -> Sequence[Row]:
        named = [f"--name={','.join(dict.fromkeys(names))}"] if names else []
        return read_answer(await self._run(FIELDS, "--states=all", *named, unwanted=unwanted))

    async def _run(
        self, fields: Sequence[str], *options: str, unwanted: str = _OTHER_JOBS
    ) -> Completed:
        # With --me, slurmctld sends only this account's jobs. The header is wanted: it shows that
        # squeue answered, and it ends the line of a site's banner, whose last digits would
        # otherwise become part of the first job's id.
        columns = ",".join(f"{field}:{SEPARATOR}" for field in fields)
        argv = ("squeue", "--all", "--me", *options, f"--Format={columns}")
        try:
            # Without SLURM_BITSTR_LEN, a long list of an array's tasks is cut short.
            return await self._programs.run(*argv, unwanted=unwanted, SLURM_BITSTR_LEN="0")
        except RemoteError as error:
            raise UnansweredError(f"squeue could not be started. {error}".rstrip(".")) from None


class _SharedQuery:
    """A query whose answer serves everyone who is waiting for one."""

    def __init__(
        self, ask: Callable[[], Awaitable[Sequence[Row]]], gap: Callable[[], float]
    ) -> None:
        self._ask, self._gap = ask, gap
        self._asking = trio.Lock()
        self._asked_at = -math.inf
        self._answer: Sequence[Row] | UnansweredError = ()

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
