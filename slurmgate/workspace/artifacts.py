"""Downloads the files that a workload left, within the limits, and lists what it leaves out."""

import glob
import os
from collections.abc import Iterator, Sequence
from typing import Protocol

import trio
from attrs import frozen

from slurmgate.agent import globs, layout
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notice, Notify, Progress
from slurmgate.model.observations import ExitRecord
from slurmgate.model.plan import Plan
from slurmgate.model.result import Omission
from slurmgate.model.text import printable, size_text
from slurmgate.model.units import duration_text
from slurmgate.workspace.agent_client import BATCH_BYTES, BATCH_RANGES, Range, read_ranges
from slurmgate.workspace.folders import AttemptFolder

_MAX_PATH = 1024
_MAX_OMISSIONS = 10_000
_LEAST_PAGE = 20  # a full page has more files than this, even with the longest paths
_TOO_MANY = "there are more than {} files (--max-files)"
_NOT_FILES = {
    "symlink": "it is a symbolic link",
    "special": "it is not a regular file",
    "unreadable": "it could not be read",
}
NO_MATCH = "no file matched"
# The reasons for an omission that are the workload's own doing, and no fault or limit.
NOTHING_TO_FETCH = (NO_MATCH, _NOT_FILES["symlink"], _NOT_FILES["special"])


class Destination(Protocol):
    def write_artifact(self, name: str, offset: int, data: bytes) -> str | None:
        """Store part of a file. Returns the reason if the name cannot be stored."""

    def discard_artifact(self, name: str) -> None: ...


@frozen
class Found:
    path: str
    kind: str
    size: int


@frozen
class _Page:
    files: list[tuple[str, str, int]]
    more: bool


@frozen
class ShardFiles:
    """One shard's files, by their paths in its tree."""

    found: tuple[str, ...]
    collected: dict[str, str]  # to their names under artifacts/


class ArtifactFetcher:
    def __init__(
        self, folder: AttemptFolder, plan: Plan, into: Destination, notify: Notify
    ) -> None:
        self.omissions: list[Omission] = []
        self._folder, self._plan, self._into, self._notify = folder, plan, into, notify
        self._files_left, self._bytes_left = plan.limits.files, plan.limits.total_size
        self._wait_until = trio.current_time() + plan.limits.disk_wait
        self._told_of_wait = False
        self._done = self._total = 0
        self._put_off: dict[int, list[Found]] = {}
        self._room_to_put_off = plan.limits.files + _MAX_OMISSIONS

    async def collect(
        self, shard: int, record: ExitRecord | None, unmasked: Sequence[str] = ()
    ) -> ShardFiles:
        """Fetch a shard's files, except those that match `unmasked`, which may hold a secret.

        Shards share the limits. So if there are several, only the reports are fetched now, and the
        other files wait for `collect_the_rest`.
        """
        top, prefix = self._place(shard)
        found = await self._await_files(top, record)
        for pattern in _unmatched(self._plan.reports.patterns, found):
            self._omit(prefix + pattern, NO_MATCH)
        if record and len(found) < record.files:
            self._omit(
                prefix + "*", f"{record.files - len(found)} files that the job saw never appeared"
            )
        now = found if self._plan.shards == 1 else self._put_off_artifacts(shard, found)
        collected = await self._fetch(shard, now, unmasked)
        return ShardFiles(tuple(file.path for file in found), collected)

    async def collect_the_rest(self) -> None:
        for shard in list(self._put_off):
            await self._fetch(shard, self._put_off.pop(shard), unmasked=())

    def _place(self, shard: int) -> tuple[str, str]:
        """Return the root of the shard's tree, and its files' prefix under artifacts/."""
        top = layout.work(self._folder.path, shard, self._plan.shards)
        return top, f"shard-{shard}/" if self._plan.shards > 1 else ""

    def _put_off_artifacts(self, shard: int, found: Sequence[Found]) -> list[Found]:
        """Set the artifacts aside for `collect_the_rest`, and return the reports."""
        reports, prefix = [], self._place(shard)[1]
        for file in found:
            if any(globs.matches(pattern, file.path) for pattern in self._plan.reports.junit):
                reports.append(file)
            elif self._room_to_put_off:
                self._room_to_put_off -= 1
                self._put_off.setdefault(shard, []).append(file)
            else:
                self._omit(prefix + file.path, _TOO_MANY.format(self._plan.limits.files))
        return reports

    async def _fetch(
        self, shard: int, files: Sequence[Found], unmasked: Sequence[str]
    ) -> dict[str, str]:
        top, prefix = self._place(shard)
        wanted = [file for file in files if self._admit(prefix + file.path, file, unmasked)]
        self._total += sum(file.size for file in wanted)
        collected = {file.path: prefix + file.path for file in wanted}
        for batch in batches(wanted):
            if pieces := [piece for piece in batch if piece.path in collected]:
                await self._download(top, pieces, collected)
            self._done += sum(piece.size for piece in batch)
            self._notify(Progress(self._done, self._total))
        return collected

    async def _await_files(self, top: str, record: ExitRecord | None) -> list[Found]:
        found = await self._list(top)
        while _more_expected(self._plan, record, found) and trio.current_time() < self._wait_until:
            if not self._told_of_wait:
                self._told_of_wait = True
                what = ", ".join(_unmatched(_promised(self._plan), found)) or "the job's files"
                wait = duration_text(self._plan.limits.disk_wait)
                self._notify(Notice(f"Waiting up to {wait} (--disk-wait) for {what} to show."))
            await trio.sleep(0.5)
            found = await self._list(top)
        return found

    async def _list(self, top: str) -> list[Found]:
        """List the matching files, reports first so that artifacts cannot crowd them out."""
        found: dict[str, Found] = {}
        most = self._plan.limits.files + _MAX_OMISSIONS
        for patterns in filter(None, (self._plan.reports.junit, self._plan.reports.artifacts)):
            skip, more = 0, True
            while more and skip <= most:
                page: _Page = await self._folder.agent.ask(_Page, "find_files", top, patterns, skip)
                if page.more and len(page.files) < _LEAST_PAGE:
                    raise InfrastructureError("The agent's list of files is malformed.")
                for path, kind, size in page.files[: most + 1 - skip]:
                    found[path[: _MAX_PATH + 1]] = Found(path[: _MAX_PATH + 1], kind[:20], size)
                skip, more = skip + len(page.files), page.more
        return list(found.values())

    def _admit(self, name: str, file: Found, unmasked: Sequence[str]) -> bool:
        limits = self._plan.limits
        if file.kind != "file" or file.size < 0:
            reason = _NOT_FILES.get(file.kind, _NOT_FILES["special"])
        elif len(file.path) > _MAX_PATH:
            reason = f"its path is longer than {_MAX_PATH} characters"
        elif printable(file.path) != file.path or {"", ".", ".."} & set(file.path.split("/")):
            reason = "its name is not safe to store"
        elif any(globs.matches(pattern, file.path) for pattern in unmasked):
            reason = "the job ended before the secrets in it were masked"
        elif file.size > limits.file_size:
            reason = f"it is over {size_text(limits.file_size)} (--max-file-size)"
        elif self._files_left <= 0:
            reason = _TOO_MANY.format(limits.files)
        elif file.size > self._bytes_left:
            reason = f"the files are over {size_text(limits.total_size)} in all (--max-total-size)"
        else:
            self._files_left -= 1
            self._bytes_left -= file.size
            return True
        self._omit(name, reason)
        return False

    async def _download(self, top: str, batch: Sequence[Range], collected: dict[str, str]) -> None:
        remote = [piece._replace(path=f"{top}/{piece.path}") for piece in batch]
        for piece, data in zip(batch, await read_ranges(self._folder.agent, remote), strict=True):
            if (name := collected.get(piece.path)) is None:
                continue
            if data is None or len(data) < piece.size:
                problem: str | None = "it could not be read whole"
            else:
                problem = self._into.write_artifact(name, piece.offset, data)
            if problem:
                self._into.discard_artifact(collected.pop(piece.path))
                self._omit(name, problem)

    def _omit(self, name: str, reason: str) -> None:
        if len(self.omissions) < _MAX_OMISSIONS:
            self.omissions.append(Omission(printable(f"artifacts/{name}", 300), reason))
        elif len(self.omissions) == _MAX_OMISSIONS:
            self.omissions.append(Omission("artifacts/*", "more was left out than can be listed"))


def _unmatched(patterns: Sequence[str], found: Sequence[Found]) -> list[str]:
    return [p for p in dict.fromkeys(patterns) if not any(globs.matches(p, f.path) for f in found)]


def _promised(plan: Plan) -> list[str]:
    """List the patterns that must match a file. An artifact's wildcard need not."""
    workdir = glob.escape(plan.workload.workdir or "")  # in a pattern, this is no wildcard
    literal = [
        pattern
        for pattern in plan.reports.artifacts
        if globs.is_literal(pattern.removeprefix(os.path.commonpath([pattern, workdir])))
    ]
    return [*plan.reports.junit, *literal]


def _more_expected(plan: Plan, record: ExitRecord | None, found: Sequence[Found]) -> bool:
    """Whether to wait for more files, since a shared disk can show a node's files late."""
    if record is None:
        return False
    unmet = record.code == 0 and bool(_unmatched(_promised(plan), found))
    return unmet or len(found) < record.files


def batches(files: Sequence[Found]) -> Iterator[list[Range]]:
    """Cut the files into pieces, and group those that fit one round trip."""
    batch: list[Range] = []
    room = BATCH_BYTES
    for file in files:
        for offset in range(0, file.size or 1, BATCH_BYTES):
            size = min(file.size - offset, BATCH_BYTES)
            if size > room or len(batch) == BATCH_RANGES:
                yield batch
                batch, room = [], BATCH_BYTES
            batch.append(Range(file.path, offset, size))
            room -= size
    if batch:
        yield batch
