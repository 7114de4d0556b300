"""Completes the `.git` folders of a checked tree with what only its node has. git is not run.

`git diff` and `git archive` read the committed contents, which are packed here from the tree and so
need not be sent twice. `git diff-index` calls a file changed unless the index has its times.
"""

import os
import stat
from typing import Dict, List

from .. import files, gitformats, manifest
from ..manifest import ManifestEntry
from .runner import InterruptedJobError

# Of file contents, for all the folders together. The smallest files go first.
MAX_PACKED_BYTES = 64 << 20


def complete(work: str, entries: List[ManifestEntry]) -> None:
    indexes = [entry for entry in entries if (b"/" + entry.path).endswith(b"/.git/index")]
    if not indexes:
        return
    top, staged = os.fsencode(files.native(work)) + b"/", {entry.path: entry for entry in entries}
    room = MAX_PACKED_BYTES
    for index in indexes:
        algorithm = "sha1" if len(index.oid) == 40 else "sha256"
        place = index.path[: -len(b".git/index")]
        rows, unchanged = [], {}
        for row in gitformats.index_entries(algorithm, _content(top, index, algorithm)):
            entry = staged.get(place + row.path)
            if entry and entry.oid == row.oid and not manifest.is_folder(entry.mode):
                unchanged[entry.oid] = entry
                rows.append(row._replace(status=os.lstat(top + entry.path)))
            else:
                rows.append(row)
        blobs: Dict[str, bytes] = {}
        for entry in sorted(unchanged.values(), key=_blob_size):
            # git compares a link with its blob, and not by its id.
            if _blob_size(entry) <= room or stat.S_ISLNK(int(entry.mode, 8)):
                room -= _blob_size(entry)
                blobs[entry.oid] = gitformats.packed("blob", _content(top, entry, algorithm))
        written = gitformats.pack_files(algorithm, blobs)
        written[b"index"] = gitformats.index_file(algorithm, rows)
        for name, data in written.items():
            with open(top + place + b".git/" + name, "wb") as file:
                file.write(data)


def _blob_size(entry: ManifestEntry) -> int:
    return len(entry.pointer) if entry.pointer else entry.size


def _content(top: bytes, entry: ManifestEntry, algorithm: str) -> bytes:
    if entry.pointer:
        return entry.pointer
    if stat.S_ISLNK(int(entry.mode, 8)):
        data = os.readlink(top + entry.path)
    else:
        with open(top + entry.path, "rb") as file:
            data = file.read()
    if manifest.object_id(algorithm, b"blob", data) != entry.oid:
        path = entry.path.decode("utf-8", "surrogateescape")
        raise InterruptedJobError("node_error", path + " has changed since it was staged")
    return data
