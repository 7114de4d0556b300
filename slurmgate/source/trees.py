"""Parse a tree object, and refuse entries that are not safe to create on disk."""

import re
import stat
from functools import lru_cache
from typing import NamedTuple

from slurmgate.model.errors import RefusedError
from slurmgate.source.names import algorithm_of, shown

FOLDER, FILE, SYMLINK, GITLINK = stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK, 0o160000
MAX_NAME_BYTES = 255
MAX_LINK_BYTES = 4095

# The second branch swallows whatever is not an entry, so nothing is ever skipped.
_ENTRY = {
    algorithm: re.compile(rb"([0-7]{1,7}) ([^\0]*)\0(.{%d})|.+" % length, re.DOTALL)
    for algorithm, length in (("sha1", 20), ("sha256", 32))
}


class Child(NamedTuple):
    kind: int
    mode: bytes
    name: bytes
    oid: str


@lru_cache(maxsize=64)
def kind_of(mode: bytes) -> int:
    """FOLDER, FILE, SYMLINK or GITLINK, for old spellings such as 040000 and 100664 too."""
    return int(mode, 8) & ~0o7777


def parse_tree(oid: str, data: bytes, most: int) -> list[Child]:
    """The entries in stored order. Parsing stops once there are more than `most`."""
    children: list[Child] = []
    names = set()
    for match in _ENTRY[algorithm_of(oid)].finditer(data):
        mode, name, raw_id = match.groups()
        if not mode or (kind := kind_of(mode)) not in (FILE, FOLDER, SYMLINK, GITLINK):
            raise RefusedError(f"Tree {oid} is malformed. `git fsck` says how.")
        if name.lower() in (b"", b".", b"..", b".git") or b"/" in name:
            raise _refusal(oid, name, "which is not safe to create")
        if len(name) > MAX_NAME_BYTES:
            raise _refusal(oid, name, f"which is longer than {MAX_NAME_BYTES} bytes")
        if name in names:
            raise _refusal(oid, name, "and has it twice")
        names.add(name)
        children.append(Child(kind, mode, name, raw_id.hex()))
        if len(children) > most:
            break
    return children


def _refusal(oid: str, name: bytes, problem: str) -> RefusedError:
    return RefusedError(
        f"Tree {oid} has the name {shown(name)}, {problem}. Remove it from the commit."
    )
