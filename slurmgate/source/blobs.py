"""File contents, streamed in bounded memory and re-hashed on the way."""

import contextlib
import hashlib
import io
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from slurmgate.model.errors import RefusedError
from slurmgate.source.git import Git
from slurmgate.source.names import algorithm_of, shown
from slurmgate.source.objects import damaged, missing, object_hash, read_header, requests
from slurmgate.source.repository import Repository, open_regular

PIECE_BYTES = 1 << 20
# git maps the whole of a loose object into memory, so larger ones are inflated here instead.
_LARGE_BYTES = 8 << 20


class Blob(NamedTuple):
    path: bytes
    oid: str
    size: int


def blob_sizes(repository: Repository, paths: dict[str, bytes]) -> dict[str, int]:
    """Return the sizes that git reports for these blobs. They are verified when a blob is read."""
    if not paths:
        return {}
    oids = list(paths)
    command = ("cat-file", "--buffer", "--batch-check=%(objecttype) %(objectsize)")
    with Git(repository.objects, algorithm_of(oids[0]), *command) as git:
        git.send_all(requests(oids))
        lines = git.output.read().split(b"\n")
    sizes = {}
    # The last "line" is empty, and takes the place of the answer that git died on.
    for oid, line in zip(oids, lines, strict=False):
        if not line.startswith(b"blob "):
            what, absent = f"The file {shown(paths[oid])}", line.endswith(b" missing")
            raise missing(repository, what, paths[oid]) if absent else damaged(repository, what)
        sizes[oid] = int(line[5:])
    return sizes


def read_blobs(repository: Repository, blobs: Sequence[Blob]) -> Iterator[bytes]:
    """Yield each blob whole. Use this only for blobs that are known to be small."""
    with contextlib.closing(BlobStream(repository, blobs)) as stream:
        for blob in blobs:
            yield b"".join(stream.pieces(blob))


class BlobStream:
    """Reads blobs in a fixed order through one git process, which runs only while it is needed."""

    def __init__(self, repository: Repository, blobs: Sequence[Blob]) -> None:
        self._repository = repository
        self._loose = _loose_files(repository, [b.oid for b in blobs if b.size > _LARGE_BYTES])
        self._oids = [blob.oid for blob in blobs if blob.oid not in self._loose]
        self._left = len(self._oids)
        self._git: Git | None = None

    def pieces(self, blob: Blob) -> Iterator[bytes]:
        """The content of `blob`, which must be the next in order."""
        return self._inflate(blob) if blob.oid in self._loose else self._from_git(blob)

    def close(self) -> None:
        if self._git:
            self._git.close()

    def _from_git(self, blob: Blob) -> Iterator[bytes]:
        if self._git is None:
            command = ("cat-file", "--batch", "--buffer")
            self._git = Git(self._repository.objects, algorithm_of(blob.oid), *command)
            # Close git's input now, so that it exits. Otherwise a read would hang if git announced
            # more bytes than it sends.
            self._git.send_all(requests(self._oids))
        output, what = self._git.output, f"The file {shown(blob.path)}"
        if (header := read_header(output, self._repository, what)) is None:
            raise missing(self._repository, what)
        if header != ("blob", blob.size):
            raise damaged(self._repository, what)
        yield from self._verified(output, blob)
        if output.read(1) != b"\n":
            raise damaged(self._repository, what)
        self._left -= 1
        if not self._left:
            self.close()

    def _inflate(self, blob: Blob) -> Iterator[bytes]:
        what = f"The file {shown(blob.path)}"
        if (file := open_regular(self._loose[blob.oid])) is None:
            raise missing(self._repository, what)
        header = b"blob %d\0" % blob.size
        with file, io.BufferedReader(_Inflated(file)) as content:
            if content.read(len(header)) != header:
                raise damaged(self._repository, what)
            yield from self._verified(content, blob)

    def _verified(self, stream: IO[bytes], blob: Blob) -> Iterator[bytes]:
        return verified_pieces(
            stream,
            blob.size,
            object_hash(blob.oid, "blob", blob.size),
            blob.oid,
            lambda: damaged(self._repository, f"The file {shown(blob.path)}"),
        )


def verified_pieces(
    stream: IO[bytes],
    size: int,
    digest: "hashlib._Hash",
    expected: str,
    refusal: Callable[[], RefusedError],
) -> Iterator[bytes]:
    """Yield `size` bytes of `stream`. The last piece is held back unless the hash matches."""
    while True:
        wanted = min(size, PIECE_BYTES)
        piece = stream.read(wanted)
        digest.update(piece)
        size -= wanted
        if len(piece) != wanted or (not size and digest.hexdigest() != expected):
            raise refusal()
        yield piece
        if not size:
            return


def _loose_files(repository: Repository, oids: Sequence[str]) -> dict[str, Path]:
    folders = repository.object_folders() if oids else []
    places = ((oid, folder / oid[:2] / oid[2:]) for folder in reversed(folders) for oid in oids)
    return {oid: file for oid, file in places if os.path.isfile(file)}


class _Inflated(io.RawIOBase):
    """A zlib stream as a file, which ends early where the stream is damaged."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._zlib = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not self._zlib.eof:
            compressed = self._zlib.unconsumed_tail or self._file.read(1 << 16)
            try:
                data = self._zlib.decompress(compressed, len(buffer))
            except zlib.error:
                break
            if data or not compressed:
                buffer[: len(data)] = data
                return len(data)
        return 0
