"""Finds and reads what a workload left behind. No link is followed and no special file opened."""

import contextlib
import itertools
import os
import re
import stat
import struct
from typing import Any, Dict, Iterator, List, Tuple

from . import files, globs, layout

RANGE_SIZE = struct.Struct(">i")  # before each range that is read; -1 if it could not be

_PAGE = 1 << 20

Found = Tuple[str, str, int]  # path in the tree, kind, size


def walk(top: str, patterns: List[str]) -> Iterator[Found]:
    """Everything but folders that matches a pattern, in a fixed order."""
    pending = [""] if patterns and not os.path.islink(files.native(top)) else []
    while pending:
        folder = pending.pop()
        try:
            names = sorted(os.listdir(files.native(top + "/" + folder)))
        except OSError:
            if folder:
                yield folder.rstrip("/"), "unreadable", 0
            continue
        for name in names:
            path = folder + files.wire(name)
            if not any(globs.may_match_below(pattern, path) for pattern in patterns):
                continue
            kind, size = _describe(top + "/" + path)
            if kind == "folder":
                pending.append(path + "/")
            elif any(globs.matches(pattern, path) for pattern in patterns):
                yield path, kind, size


def _describe(path: str) -> Tuple[str, int]:
    try:
        status = os.lstat(files.native(path))
    except OSError:
        return "unreadable", 0
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}
    return kinds.get(stat.S_IFMT(status.st_mode), "special"), status.st_size


def find_files(top: str, patterns: List[str], skip: int) -> Dict[str, Any]:
    """One page of `walk`."""
    page: List[Found] = []
    room = _PAGE
    for found in itertools.islice(walk(top, patterns), skip, None):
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
    """How much a shard has printed in all, dropped segments included."""
    segment = re.compile(r"log-{}\.([0-9]{{1,12}})".format(shard))
    matches = map(segment.fullmatch, os.listdir(files.native(folder)))
    numbers = [int(match.group(1)) for match in matches if match]
    if not numbers:
        return 0
    last = max(numbers)
    with contextlib.suppress(OSError):
        return last * segment_size + files.fresh_status(layout.log(folder, shard, last)).st_size
    return last * segment_size
