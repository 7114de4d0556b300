"""Read a checkout's index: which paths git tracks, and how each file looked when git hashed it.

git is not asked, because it touches the repository when it reads a split or a sparse index.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurmgate.model.errors import InputError
from slurmgate.source.names import Algorithm, shown
from slurmgate.source.repository import Repository, open_regular
from slurmgate.source.trees import FOLDER

_SECOND = 10**9
_EXTENDED, _SKIP_WORKTREE = 0x4000, 0x4000


class Tracked(NamedTuple):
    # FOLDER stands for a whole folder that a sparse checkout leaves out.
    mode: int
    oid: str
    # A sparse checkout keeps it off the disk, so its absence is no deletion.
    sparse: bool = False
    # The file's mtime, ctime and size, or None if it may have changed without changing those.
    seen: tuple[int, int, int] | None = None

    def is_fresh(self, status: os.stat_result) -> bool:
        """Whether the file is still the one that git hashed."""
        return self.seen == (status.st_mtime_ns, status.st_ctime_ns, status.st_size & 0xFFFFFFFF)


class Index(NamedTuple):
    entries: dict[bytes, Tracked]
    # The file itself, if git can read it without the rest of the repository.
    data: bytes | None


_Entries = list[tuple[bytes, Tracked]]


def read_index(repository: Repository, algorithm: Algorithm) -> Index:
    path = repository.git_dir / "index"
    if not os.path.lexists(path):
        return Index({}, None)
    id_bytes = 20 if algorithm == "sha1" else 32
    try:
        data, entries, link = _read(path, id_bytes)
        if any(link[:id_bytes]):
            _, shared, _ = _read(path.with_name(f"sharedindex.{link[:id_bytes].hex()}"), id_bytes)
            entries = _joined(shared, entries, link[id_bytes:])
    except (ValueError, IndexError, struct.error):
        raise InputError(
            f"git's index {shown(path)} is damaged or of an unknown format. `git status` there "
            "says more."
        ) from None
    stands_alone = not link and all(entry.mode != FOLDER for _, entry in entries)
    return Index(dict(entries), data if stands_alone else None)


def _read(path: Path, id_bytes: int) -> tuple[bytes, _Entries, bytes]:
    """Return an index file, its entries, and the extension that links it to a shared index."""
    if (file := open_regular(path)) is None:
        raise ValueError
    with file:
        data, written = file.read(), os.fstat(file.fileno()).st_mtime_ns
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    fixed = struct.Struct(f">4I8xI8xI{id_bytes}sH")
    entries: _Entries = []
    at, name = 12, b""
    for _ in range(count):
        ctime, ctime_ns, mtime, mtime_ns, mode, size, oid, flags = fixed.unpack_from(data, at)
        start, sparse = at + fixed.size, False
        if flags & _EXTENDED:
            sparse = bool(int.from_bytes(data[start : start + 2]) & _SKIP_WORKTREE)
            start += 2
        if version == 4:  # a name is the one before, less some bytes, with a new ending
            dropped, start = _number(data, start)
            end = data.index(0, start)
            name, at = name[: len(name) - dropped] + data[start:end], end + 1
        else:
            end = data.index(0, start)
            name, at = data[start:end], at + ((end - at + 8) & ~7)
        modified = mtime * _SECOND + mtime_ns
        # A file as new as the index may have been written again within the clock's same tick.
        seen = (modified, ctime * _SECOND + ctime_ns, size) if modified < written else None
        entries.append((name, Tracked(mode, oid.hex(), sparse, seen)))
    while at < len(data) - id_bytes:
        signature, size = struct.unpack_from(">4sI", data, at)
        at += 8 + size
        if signature == b"link":
            return data, entries, data[at - size : at]
    return data, entries, b""


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Return a number of variable length, and the offset after it."""
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1


def _joined(shared: _Entries, own: _Entries, bitmaps: bytes) -> _Entries:
    """Apply a split index to the shared one. Its first entries replace others, and lack names."""
    second = 12 + 8 * int.from_bytes(bitmaps[4:8])
    deleted = set(_set_bits(bitmaps[:second], len(shared)))
    replaced = list(_set_bits(bitmaps[second:], len(shared)))
    for position, (_, entry) in zip(replaced, own, strict=False):
        shared[position] = (shared[position][0], entry)
    kept = [entry for position, entry in enumerate(shared) if position not in deleted]
    return kept + own[len(replaced) :]


def _set_bits(bitmap: bytes, limit: int) -> Iterator[int]:
    """The positions of the ones in an EWAH bitmap: runs of equal words, each before plain words."""
    words = struct.unpack_from(f">{int.from_bytes(bitmap[4:8])}Q", bitmap or bytes(8), 8)
    at = position = 0
    while at < len(words):
        ones, run, plain = words[at] & 1, 64 * (words[at] >> 1 & 0xFFFFFFFF), words[at] >> 33
        if ones:
            yield from range(position, min(position + run, limit))
        position += run
        for word in words[at + 1 : at + 1 + plain]:
            yield from (position + bit for bit in range(64) if word >> bit & 1)
            position += 64
        at += 1 + plain
