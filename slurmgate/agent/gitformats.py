"""git's pack and index files, as gitformat-pack(5) and gitformat-index(5) define them."""

import hashlib
import itertools
import os
import struct
import zlib
from typing import Dict, Iterable, Iterator, NamedTuple, Optional

# Flags of an index entry, with its extended flags in the low half.
_EXTENDED = 0x4000_0000
ASSUME_UNCHANGED = 0x8000_0000
SKIP_WORKTREE = _EXTENDED | 0x4000

_KINDS = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
_MAX_NAME_LENGTH = 0xFFF


class IndexEntry(NamedTuple):
    path: bytes
    mode: int
    oid: str
    flags: int = 0
    # Of a file that is known to hold `oid`. Without it, git compares the contents.
    status: Optional[os.stat_result] = None


def packed(kind: str, body: bytes) -> bytes:
    """Encode one object as a pack holds it."""
    header, size = [_KINDS[kind] << 4 | len(body) & 0xF], len(body) >> 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header) + zlib.compress(body, 1)


def pack_files(algorithm: str, objects: Dict[str, bytes]) -> Dict[bytes, bytes]:
    """Build a pack (under 2 GiB) and its index from `packed` objects, by path in a `.git`."""
    oids = sorted(objects)
    parts = [struct.pack(">4sII", b"PACK", 2, len(oids)), *(objects[oid] for oid in oids)]
    pack = _with_checksum(algorithm, b"".join(parts))
    checksum = pack[-hashlib.new(algorithm).digest_size :]
    counts = [0] * 256
    for oid in oids:
        counts[int(oid[:2], 16)] += 1
    numbers = [zlib.crc32(objects[oid]) for oid in oids]
    numbers += itertools.accumulate(map(len, parts[:-1]))  # each object's offset
    index = struct.pack(">4sI256I", b"\xfftOc", 2, *itertools.accumulate(counts))
    index += bytes.fromhex("".join(oids)) + struct.pack(">{}I".format(len(numbers)), *numbers)
    name = b"objects/pack/pack-" + checksum.hex().encode()
    return {name + b".pack": pack, name + b".idx": _with_checksum(algorithm, index + checksum)}


def index_file(algorithm: str, entries: Iterable[IndexEntry]) -> bytes:
    rows, version = [], 2
    for path, mode, oid, flags, status in sorted(entries):
        numbers = [0] * 10
        if status:
            numbers = [*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9)]
            numbers += status.st_dev, status.st_ino, 0, status.st_uid, status.st_gid, status.st_size
        numbers[6] = mode
        row = struct.pack(">10I", *(number % 2**32 for number in numbers)) + bytes.fromhex(oid)
        row += struct.pack(">H", flags >> 16 | min(len(path), _MAX_NAME_LENGTH))
        if flags & _EXTENDED:
            row, version = row + struct.pack(">H", flags & 0xFFFF), 3
        rows.append(row + path + bytes(8 - (len(row) + len(path)) % 8))
    header = struct.pack(">4sII", b"DIRC", version, len(rows))
    return _with_checksum(algorithm, header + b"".join(rows))


def index_entries(algorithm: str, data: bytes) -> Iterator[IndexEntry]:
    """Read what `index_file` wrote."""
    row, at = struct.Struct(">24xI12x{}sI".format(hashlib.new(algorithm).digest_size)), 12
    for _ in range(int.from_bytes(data[8:12], "big")):
        mode, oid, flags = row.unpack_from(data, at)
        start = at + row.size - (0 if flags & _EXTENDED else 2)
        end = data.index(b"\0", start)
        flags &= 0xF000_FFFF if flags & _EXTENDED else 0xF000_0000
        yield IndexEntry(data[start:end], mode, oid.hex(), flags)
        at = end + 8 - (end - at) % 8


def _with_checksum(algorithm: str, data: bytes) -> bytes:
    return data + hashlib.new(algorithm, data).digest()
