"""Follows an attempt's logs by offset, so that a reconnect can cause neither a gap nor a repeat."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from slurmgate.agent import layout
from slurmgate.model.events import Notice, Notify, Output
from slurmgate.model.plan import Plan
from slurmgate.model.result import Omission
from slurmgate.model.text import size_text
from slurmgate.workspace.agent_client import BATCH_BYTES, BATCH_RANGES, Range, read_ranges
from slurmgate.workspace.folders import AttemptFolder

_LIVE_TAIL = 64 << 10  # how much of a kept tail is also shown
_SCHEDULER_LOG = 64 << 10
_LARGEST_FILE = 1 << 63

_TOO_LONG = "{} bytes from the middle of {} (--max-log-size)"
_UNREADABLE = "{} bytes of {} that could not be read"

_Decoder = codecs.getincrementaldecoder("utf-8")


class LogReader:
    """Follows the first segment of each log live, and reads a longer log's tail at the end."""

    def __init__(
        self,
        folder: AttemptFolder,
        plan: Plan,
        write: Callable[[int | None, bytes], None],
        notify: Notify,
    ) -> None:
        self.omissions: list[Omission] = []
        self._folder, self._write, self._notify = folder, write, notify
        self._shards, self._segment = plan.shards, plan.log_segment
        self._offsets: defaultdict[int, int] = defaultdict(int)
        self._decoders: defaultdict[int, codecs.IncrementalDecoder] = defaultdict(
            lambda: _Decoder("replace")
        )

    async def catch_up(self, sizes: Mapping[int, int]) -> None:
        """Read each log's first segment up to the size that was seen."""
        ends = {k: min(n, self._segment) for k, n in sorted(sizes.items()) if k < self._shards}
        while behind := [shard for shard, end in ends.items() if self._offsets[shard] < end]:
            batch = behind[:BATCH_RANGES]
            ranges = [self._next(shard, ends[shard], BATCH_BYTES // len(batch)) for shard in batch]
            pieces = await read_ranges(self._folder.agent, ranges)
            for shard, wanted, data in zip(batch, ranges, pieces, strict=True):
                if data:
                    self._take(shard, data)
                if len(data or b"") < wanted.size:
                    del ends[shard]  # shorter than reported, so stop reading it for now
                if self._offsets[shard] == self._segment:
                    shown = size_text(self._segment)
                    self._notify(
                        Notice(
                            f"The log has passed {shown}. Its end will follow when the job ends."
                        )
                    )

    async def finish(self, sizes: Mapping[int, int]) -> None:
        await self.catch_up(sizes)
        for shard in sizes.keys() & range(self._shards):
            self._skip_to(shard, min(sizes[shard], self._segment), _UNREADABLE)
        for shard in [k for k, offset in self._offsets.items() if offset >= self._segment]:
            await self._read_tail(shard)

    async def append(self, paths: Sequence[str]) -> None:
        """Append the scheduler's own output files to the log, if they exist."""
        ranges = [Range(path, 0, _SCHEDULER_LOG) for path in paths[:8]]
        for data in filter(None, await read_ranges(self._folder.agent, ranges) if ranges else ()):
            self._write(None, data)
            self._notify(Output(data.decode(errors="replace")))

    async def _read_tail(self, shard: int) -> None:
        arguments = (self._folder.path, shard, self._segment)
        end: int = await self._folder.agent.ask(int, "log_size", *arguments)
        if not 0 <= end < _LARGEST_FILE:  # a workload can give a file there any name
            self.omissions.append(Omission("job.log", "its end could not be found"))
            return
        self._skip_to(shard, end - self._segment, _TOO_LONG)
        while self._offsets[shard] < end:
            wanted = self._next(shard, end, BATCH_BYTES)
            segment_end = self._offsets[shard] - wanted.offset + self._segment
            (data,) = await read_ranges(self._folder.agent, [wanted])
            if data:
                shown = _LIVE_TAIL - (end - self._offsets[shard] - len(data))
                self._take(shard, data, data[-shown:] if shown > 0 else b"")
            if len(data or b"") < wanted.size:
                self._skip_to(shard, min(end, segment_end), _UNREADABLE)

    def _skip_to(self, shard: int, offset: int, why: str) -> None:
        if (skipped := offset - self._offsets[shard]) > 0:
            whose = f"shard {shard}'s log" if self._shards > 1 else "the log"
            reason = why.format(skipped, whose)
            self.omissions.append(Omission("job.log", reason))
            self._take(shard, f"\n[slurmgate: left out {reason}]\n".encode())
            self._offsets[shard] = offset

    def _next(self, shard: int, end: int, most: int) -> Range:
        segment, offset = divmod(self._offsets[shard], self._segment)
        size = min(end - self._offsets[shard], self._segment - offset, most)
        return Range(layout.log(self._folder.path, shard, segment), offset, size)

    def _take(self, shard: int, data: bytes, shown: bytes | None = None) -> None:
        label = shard if self._shards > 1 else None
        self._write(label, data)
        self._offsets[shard] += len(data)
        if text := self._decoders[shard].decode(data if shown is None else shown):
            self._notify(Output(text, label))
