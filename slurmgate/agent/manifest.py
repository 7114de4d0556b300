"""The manifest, which lists a tree's entries for the agent, and the git tree ids that it gives."""

import hashlib
import stat
from typing import Dict, Iterable, List, NamedTuple, Optional, Tuple

GITLINK = 0o160000
# The size of an entry that is not staged, and stands in its folder's tree by its id alone.
LEFT_OUT = -1


class ManifestEntry(NamedTuple):
    mode: bytes
    path: bytes
    oid: str
    size: int
    lfs_oid: Optional[str]
    pointer: Optional[bytes]


Fields = Tuple[bytes, bytes, str, int, Optional[str], Optional[bytes]]


def is_folder(mode: bytes) -> bool:
    return stat.S_IFMT(int(mode, 8)) in (stat.S_IFDIR, GITLINK)


def encode(algorithm: str, entries: Iterable[Fields]) -> bytes:
    records = [algorithm.encode()]
    for mode, path, oid, size, lfs_oid, pointer in entries:
        fields = "{} {} {} {}".format(oid, size, lfs_oid or "", (pointer or b"").hex())
        records.append(b" ".join((mode, fields.encode(), path)))
    return b"\0".join(records)


def decode(data: bytes) -> Tuple[str, List[ManifestEntry]]:
    """Return the algorithm, and the entries that are staged."""
    algorithm, entries = decode_all(data)
    return algorithm, staged(entries)


def staged(entries: List[ManifestEntry]) -> List[ManifestEntry]:
    return [entry for entry in entries if entry.size != LEFT_OUT]


def decode_all(data: bytes) -> Tuple[str, List[ManifestEntry]]:
    algorithm, *records = data.split(b"\0")
    entries = []
    for record in records:
        mode, oid, size, lfs_oid, pointer, path = record.split(b" ", 5)
        lfs = (lfs_oid.decode(), bytes.fromhex(pointer.decode())) if lfs_oid else (None, None)
        entries.append(ManifestEntry(mode, path, oid.decode(), int(size), *lfs))
    return algorithm.decode(), entries


def object_id(algorithm: str, kind: bytes, body: bytes) -> str:
    return hashlib.new(algorithm, b"%s %d\0%s" % (kind, len(body), body)).hexdigest()


def tree_ids(algorithm: str, entries: List[ManifestEntry]) -> Dict[bytes, str]:
    """Compute the tree ids of the root (key b"") and of each submodule from their entries."""
    rows: Dict[bytes, List[bytes]] = {b"": []}

    def finish(folder: bytes) -> str:
        return object_id(algorithm, b"tree", b"".join(reversed(rows.pop(folder, []))))

    ids = {}
    for entry in reversed(entries):  # so that children come before their folder
        if b"/.git/" in b"/%s/" % entry.path:  # the controller's own: no commit may have that name
            continue
        oid, kind = entry.oid, stat.S_IFMT(int(entry.mode, 8))
        if kind == stat.S_IFDIR and entry.size != LEFT_OUT:
            oid = finish(entry.path)
        elif kind == GITLINK and entry.size != LEFT_OUT:
            ids[entry.path] = finish(entry.path)
        parent, _, name = entry.path.rpartition(b"/")
        rows.setdefault(parent, []).append(b"%s %s\0%s" % (entry.mode, name, bytes.fromhex(oid)))
    ids[b""] = finish(b"")
    if rows:
        raise ValueError("the manifest has entries outside its folders")
    return ids
