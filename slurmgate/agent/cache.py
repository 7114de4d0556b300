"""The source cache: manifests, and segments that each hold the objects of one upload.

A segment is its objects end to end, then a JSON index of them, then the index's size. Nothing here
is trusted: whatever is taken out is hashed again.
"""

import contextlib
import json
import os
import re
import struct
import time
from typing import Dict, Iterable, List, Tuple

from . import files, layout

KEPT = re.compile(r"[0-9a-f]{64}\.manifest$|[0-9a-f]{32}\.segment$")
UPLOAD = re.compile(r"\.upload-[0-9a-f]{32}$")

_INDEX_SIZE = struct.Struct(">Q")
_MAX_FILES = 256  # every staging opens them all
_ABANDONED_AFTER = 24 * 3600

Location = Tuple[str, int]  # a segment's path, and an offset in it


def folder(root: str) -> str:
    return root + "/" + layout.SOURCES


def index_trailer(objects: Iterable[Tuple[str, int]]) -> bytes:
    """Build the index that ends a segment, from each object's key and size in order."""
    offsets, end = {}, 0
    for key, size in objects:
        offsets[key] = end
        end += size
    text = json.dumps(offsets, separators=(",", ":")).encode()
    return text + _INDEX_SIZE.pack(len(text))


def write_chunk(root: str, upload: str, offset: int, data: bytes) -> None:
    """Write part of an upload. Chunks may come in any order, and twice after a reconnect."""
    path = os.path.join(files.private_folder(files.native(folder(root))), ".upload-" + upload)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)


def keep_upload(root: str, upload: str, name: str, only_chunk: bytes = b"") -> None:
    """Give an upload its final name. A small one comes as `only_chunk`, to save a round trip."""
    if only_chunk:
        write_chunk(root, upload, 0, only_chunk)
    base = files.native(folder(root))
    with contextlib.suppress(FileNotFoundError):  # already renamed, if this is a retry
        os.rename(os.path.join(base, ".upload-" + upload), os.path.join(base, name))


def index(root: str) -> Dict[str, Location]:
    """Locate each object. The most recently used copy wins, so that the others age out."""
    locations = {}
    for _, _, path in _by_age(root, KEPT):
        if path.endswith(".segment"):
            try:
                locations.update({key: (path, at) for key, at in _read_index(path).items()})
            except (OSError, ValueError, TypeError, AttributeError, struct.error):
                files.remove(path)
    return locations


def _read_index(path: str) -> Dict[str, int]:
    with files.regular_file(path) as descriptor:
        end = os.fstat(descriptor).st_size - _INDEX_SIZE.size
        (size,) = _INDEX_SIZE.unpack(os.pread(descriptor, _INDEX_SIZE.size, end))
        if size > min(end, 64 << 20):
            raise ValueError("damaged index")
        offsets: Dict[str, int] = json.loads(os.pread(descriptor, size, end - size).decode())
    if not all(isinstance(at, int) and 0 <= at <= end - size for at in offsets.values()):
        raise ValueError("damaged index")
    return offsets


def trim_cache(root: str, limit: int) -> None:
    """Remove the least recently used files until the cache fits.

    A staging that needed one of them has it sent again.
    """
    kept = _by_age(root, KEPT)
    for _, _, path in kept[: excess([size for _, size, _ in kept], limit)]:
        files.remove(path)
    for modified, _, path in _by_age(root, UPLOAD):
        if time.time() - modified > _ABANDONED_AFTER:
            files.remove(path)


def excess(sizes: List[int], limit: int) -> int:
    """Count the files to remove, given their sizes from oldest to newest."""
    count, total = 0, sum(sizes)
    while total > limit or len(sizes) - count > _MAX_FILES:
        total -= sizes[count]
        count += 1
    return count


def _by_age(root: str, pattern: "re.Pattern[str]") -> List[Tuple[float, int, str]]:
    found = []
    with contextlib.suppress(FileNotFoundError):
        for name in filter(pattern.match, files.names(folder(root))):
            path = folder(root) + "/" + name
            with contextlib.suppress(FileNotFoundError):
                status = files.status(path)
                found.append((status.st_mtime, status.st_size, path))
    return sorted(found)
