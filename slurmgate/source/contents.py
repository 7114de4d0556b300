"""Read the contents of a listing's files as one verified stream."""

import contextlib
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache

from slurmgate.source.blobs import PIECE_BYTES, Blob, BlobStream
from slurmgate.source.lfs import LfsStore
from slurmgate.source.listing import Listing, TreeEntry
from slurmgate.source.trees import FILE, SYMLINK, kind_of


def read_contents(listing: Listing, entries: Sequence[TreeEntry]) -> Generator[bytes, None, None]:
    """The contents of these files and symlinks, end to end, in pieces of at most 1 MiB.

    A file's last bytes are given out only after its hash has matched. Any thread may advance
    the generator, and closing it ends the git processes.
    """
    wanted = [
        (_place_of(listing, entry.path), Blob(entry.path, entry.oid, entry.size), entry.lfs_oid)
        for entry in entries
        if kind_of(entry.mode) in (FILE, SYMLINK)
    ]
    blobs = defaultdict(list)
    for place, blob, lfs_oid in wanted:
        if lfs_oid is None:
            blobs[place].append(blob)

    with contextlib.ExitStack() as streams:

        @cache
        def from_git(place: bytes) -> BlobStream:
            stream = BlobStream(listing.repositories[place], blobs[place])
            return streams.enter_context(contextlib.closing(stream))

        @cache
        def from_lfs(place: bytes) -> LfsStore:
            return LfsStore(listing.repositories[place])

        def pieces() -> Iterator[bytes]:
            for place, blob, lfs_oid in wanted:
                if lfs_oid is None:
                    yield from from_git(place).pieces(blob)
                else:
                    yield from from_lfs(place).pieces(blob.path, lfs_oid, blob.size)

        yield from _joined(pieces())


def _place_of(listing: Listing, path: bytes) -> bytes:
    """The path of the innermost submodule around `path`, or b"" if there is none."""
    if not listing.submodule_trees:
        return b""
    while path not in listing.repositories:
        path = path.rpartition(b"/")[0]
    return path


def _joined(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces into larger ones, because each costs the caller a thread switch."""
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        if size + len(piece) > PIECE_BYTES:
            yield b"".join(held)
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    if size:
        yield b"".join(held)
