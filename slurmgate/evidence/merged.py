"""Merge the shards' logs into job.log, labelling each line and keeping to the size limit."""

import os
from collections import defaultdict
from typing import BinaryIO

from attrs import define

from slurmgate.evidence.folder import OutputFolder, shard_log
from slurmgate.model.result import Omission

_LONGEST_LINE = 16 << 10
_PIECE = 64 << 10
_LEFT_OUT = "{} bytes from the middle of {} (--max-log-size)"


class Labeller:
    """Prefixes each line with its shard's label, holding back a line until it is complete."""

    def __init__(self) -> None:
        self._unfinished: dict[int, bytes] = {}

    def feed(self, shard: int, data: bytes) -> bytes:
        text = self._unfinished.pop(shard, b"") + data
        lines, newline, rest = text.rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            return _labelled(shard, text)
        if rest:
            self._unfinished[shard] = rest
        return _labelled(shard, lines) if newline else b""

    def held(self, shard: int) -> int:
        """Return how many bytes of a shard's unfinished line are held back."""
        return len(self._unfinished.get(shard, b""))

    def flush(self) -> bytes:
        unfinished, self._unfinished = self._unfinished, {}
        return b"".join(_labelled(shard, rest) for shard, rest in unfinished.items())


def label_of(shard: int) -> bytes:
    return b"[shard %d] " % shard


def _labelled(shard: int, lines: bytes) -> bytes:
    label = label_of(shard)
    return label + lines.replace(b"\n", b"\n" + label) + b"\n"


@define
class _ShardLog:
    received: int = 0  # bytes of its own log
    merged: int = 0  # of those, how many are in job.log or were left out of it
    spent: int = 0  # bytes of its share of job.log
    head_is_full: bool = False


class MergedLog:
    """Writes job.log. Each shard gets an equal share: up to half live, and the rest at the end."""

    def __init__(self, folder: OutputFolder, shards: int, limit: int) -> None:
        self.omissions: list[Omission] = []
        self._folder, self._share = folder, limit // shards
        self._labeller = Labeller()
        self._shards: defaultdict[int, _ShardLog] = defaultdict(_ShardLog)

    def write(self, shard: int | None, data: bytes) -> None:
        """With no shard, the data goes into job.log as it is."""
        self._folder.write_log(shard, data)
        if shard is None:
            return
        state = self._shards[shard]
        state.received += len(data)
        if state.head_is_full:
            return
        lines, room = self._labeller.feed(shard, data), self._share // 2 - state.spent
        if len(lines) <= room:
            state.merged = state.received - self._labeller.held(shard)
        else:
            lines = lines[: lines.rfind(b"\n", 0, max(room, 0)) + 1]
            state.merged += len(lines) - lines.count(b"\n") * len(label_of(shard))
            state.head_is_full = True
        self._add(state, lines)

    def finish(self) -> None:
        """Add as much of the end of each shard's log as its share has room for."""
        for shard, state in sorted(self._shards.items()):
            state.head_is_full = True
            if state.merged < state.received:
                with (
                    self._folder.writing(),
                    self._folder.files.open(shard_log(shard), os.O_RDONLY) as file,
                ):
                    self._add_tail(shard, state, file)

    def _add_tail(self, shard: int, state: _ShardLog, file: BinaryIO) -> None:
        label, room = label_of(shard), self._share - state.spent
        start = _start_of_tail(file, state, len(label), room)
        if start > state.merged:
            longest_note = _note(shard, state.received)
            start = _start_of_tail(file, state, len(label), room - len(longest_note))
            if len(longest_note) <= room:
                self._add(state, _note(shard, start - state.merged))
            reason = _LEFT_OUT.format(start - state.merged, shard_log(shard))
            self.omissions.append(Omission("job.log", reason))
        file.seek(start)
        at_line_start = True
        for offset in range(start, state.received, _PIECE):
            piece = file.read(min(_PIECE, state.received - offset))
            labelled = piece[:-1].replace(b"\n", b"\n" + label) + piece[-1:]
            self._add(state, label * at_line_start + labelled)
            at_line_start = piece.endswith(b"\n")
        if not at_line_start:
            self._add(state, b"\n")
        state.merged = state.received

    def _add(self, state: _ShardLog, lines: bytes) -> None:
        self._folder.write_log(None, lines)
        state.spent += len(lines)


def _start_of_tail(file: BinaryIO, state: _ShardLog, label_size: int, room: int) -> int:
    """The offset from which the rest of the file fits the room, with a label on each line."""
    room -= label_size + 1  # the first label, and a line end that may be missing
    start, step = state.received, _PIECE
    while step and start > state.merged:
        size = min(step, start - state.merged)
        file.seek(start - size)
        cost = size + file.read(size).count(b"\n") * label_size
        if cost <= room:
            start, room = start - size, room - cost
        else:
            step = size // 2
    return start


def _note(shard: int, size: int) -> bytes:
    reason = _LEFT_OUT.format(size, shard_log(shard))
    return label_of(shard) + f"[slurmgate: left out {reason}]\n".encode()
