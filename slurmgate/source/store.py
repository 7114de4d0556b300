"""A temporary object store on top of a repository's own, which is never written to."""

import contextlib
import hashlib
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from slurmgate.model.errors import InfrastructureError
from slurmgate.source.names import Algorithm
from slurmgate.source.repository import Overlay, Repository


class PrivateStore:
    """Takes new objects. Its folder lasts as long as anything refers to `repository`."""

    def __init__(self, base: Repository, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        with _writing():
            folder = tempfile.mkdtemp(prefix="slurmgate-worktree-")
            self.overlay = Overlay(Path(folder, "objects").absolute())
            weakref.finalize(self.overlay, shutil.rmtree, folder, ignore_errors=True)
            (self.overlay.objects / "info").mkdir(parents=True)
            (self.overlay.objects / "info" / "alternates").write_bytes(bytes(base.objects) + b"\n")
        self.repository = attrs.evolve(base, overlay=self.overlay)

    def add(self, kind: str, data: bytes) -> str:
        return self.add_pieces(kind, len(data), [data])

    def add_pieces(self, kind: str, size: int, pieces: Iterable[bytes]) -> str:
        """Store a loose object, and return the id of the very bytes that were stored."""
        header = f"{kind} {size}\0".encode()
        digest, packer = hashlib.new(self._algorithm, header), zlib.compressobj(level=0)
        draft = self.overlay.objects / "draft"
        with _writing():
            with draft.open("wb") as file:
                file.write(packer.compress(header))
                for piece in pieces:
                    digest.update(piece)
                    file.write(packer.compress(piece))
                file.write(packer.flush())
            oid = digest.hexdigest()
            (self.overlay.objects / oid[:2]).mkdir(exist_ok=True)
            draft.replace(self.overlay.objects / oid[:2] / oid[2:])
        return oid


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(
            f"--worktree copies changed files to a temporary folder, which failed: "
            f"{error.strerror}. Set TMPDIR to a folder with room, or let git ignore large files."
        ) from None
