"""Finds and reads what a workload left behind. No link is followed and no special file opened."""

import itertools
import re
import stat
import struct
from typing import Any, Dict, Iterator, List, Sequence, Tuple

from . import files, globs, layout

RANGE_SIZE = struct.Struct(">i")  # precedes each range in a reply; -1 if it is unreadable

_PAGE = 1 << 20
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}

Found = Tuple[str, str, int]  # path in the tree, kind, size


def walk(top: str, patterns: Sequence[str], skip: int = 0) -> Iterator[Found]:
    """Yield all matches but folders, in a fixed order, leaving out the first `skip`."""
    for path, kind in itertools.islice(_matches(top, patterns), skip, None):
        try:
            size = files.status(top + "/" + path).st_size if kind == "file" else 0
        except OSError:
            yield path, "unreadable", 0
        else:
            yield path, kind, size


def _matches(top: str, patterns: Sequence[str]) -> Iterator[Tuple[str, str]]:
    pending = (
        [("", list(map(globs.begin, patterns)))] if patterns and _kind(top) != "symlink" else []
    )
    while pending:
        folder, so_far = pending.pop()
        try:
            names = files.names(top + "/" + folder)
        except OSError as error:
            if folder:
                yield folder.rstrip("/"), "unreadable"
            elif not isinstance(error, (FileNotFoundError, NotADirectoryError, PermissionError)):
                raise  # a disk error must not look like an empty tree
            continue
        for name in names:
            path = folder + name
            progress = [each.after(name) for each in so_far]
            if not any(each.positions for each in progress):
                continue
            kind = _kind(top + "/" + path)
            if kind == "folder":
                pending.append((path + "/", progress))
            elif any(each.is_match() for each in progress):
                yield path, kind


def _kind(path: str) -> str:
    try:
        return _KINDS.get(files.kind(path), "special")
    except OSError:
        return "unreadable"


def find_files(top: str, patterns: Sequence[str], skip: int) -> Dict[str, Any]:
    """Return one page of `walk`, small enough for a message."""
    page: List[Found] = []
    room = _PAGE
    for found in walk(top, patterns, skip):
        room -= 3 * len(ascii(found[0])) // 2 + 40
        if room < 0:
            return {"files": page, "more": True}
        page.append(found)
    return {"files": page, "more": False}


def read_ranges(ranges: List[Tuple[str, int, int]]) -> bytes:
    pieces = []
    for path, offset, size in ranges:
        try:
            data = files.read(path, size, offset)
            pieces += [RANGE_SIZE.pack(len(data)), data]
        except OSError:
            pieces.append(RANGE_SIZE.pack(-1))
    return b"".join(pieces)


def log_size(folder: str, shard: int, segment_size: int) -> int:
    """Return how many bytes a shard has printed, including segments that were dropped."""
    segment = re.compile(r"{}{}\.([0-9]{{1,12}})".format(layout.LOG, shard))
    matches = map(segment.fullmatch, files.names(folder))
    numbers = [int(match.group(1)) for match in matches if match]
    if not numbers:
        return 0
    last = max(numbers)
    try:
        return last * segment_size + files.fresh_status(layout.log(folder, shard, last)).st_size
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and not files.is_wrong_kind(error):
            raise  # a read error must not look like a short log
    return last * segment_size
