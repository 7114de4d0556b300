"""Git LFS pointers, and their content in the checkout's own store."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slurmgate.model.errors import RefusedError
from slurmgate.source import attributes
from slurmgate.source.blobs import Blob, blob_sizes, read_blobs, verified_pieces
from slurmgate.source.exclusion import advice_to_exclude
from slurmgate.source.names import shown
from slurmgate.source.objects import missing, not_mirrored
from slurmgate.source.repository import Repository, open_regular

_POINTER_SIZES = range(100, 1024)
_POINTER = re.compile(
    rb"\s*version https://(?:git-lfs|hawser)\.github\.com/spec/v1(?:\r?\n)+"
    rb"(?P<extensions>(?:ext-[^\n]*\n)*)"
    rb"oid sha256:(?P<oid>[0-9a-f]{64})(?:\r?\n)+"
    rb"size (?P<size>[0-9]{1,19})\s*"
)
_EMPTY = hashlib.sha256().hexdigest()


class Pointer(NamedTuple):
    oid: str
    size: int
    text: bytes


def parse_pointer(path: bytes, text: bytes) -> Pointer | None:
    """Parse an LFS pointer. Return None for any other text, which LFS too leaves unchanged."""
    if not (match := _POINTER.fullmatch(text)):
        return None
    if match["extensions"]:
        raise RefusedError(
            f"The LFS file {shown(path)} needs an LFS extension, a program that slurmgate will not "
            "run. Commit it again without the extension."
        )
    return Pointer(match["oid"].decode(), int(match["size"]), text)


def find_pointers(
    repository: Repository, files: Sequence[Blob], prefix: bytes
) -> dict[bytes, Pointer]:
    """The LFS files among a repository's regular files, whose paths all begin with `prefix`."""
    rule_files = [
        blob._replace(path=blob.path.removeprefix(prefix))
        for blob in files
        if _is_rule_file(blob.path)
    ]
    if not rule_files:
        return {}
    small = {blob.path.removeprefix(prefix): blob for blob in files if blob.size in _POINTER_SIZES}
    marked = attributes.marked_for_lfs(repository, rule_files, list(small))
    blobs = [blob for path, blob in small.items() if path in marked]
    return {
        blob.path: pointer
        for blob, text in zip(blobs, read_blobs(repository, blobs), strict=True)
        if (pointer := parse_pointer(blob.path, text))
    }


def needed_rule_files(
    repository: Repository, files: Sequence[Blob], left_out: Mapping[bytes, str]
) -> list[Blob]:
    """Those .gitattributes that are left out, but decide whether one of `files` is an LFS file.

    Without them, a pointer would be staged in the place of its content.
    """
    rules = {path: oid for path, oid in left_out.items() if _is_rule_file(path)}
    folders = tuple(path.removesuffix(attributes.NAME) for path in rules)
    small = [b for b in files if b.size in _POINTER_SIZES and b.path.startswith(folders)]
    texts = zip(small, read_blobs(repository, small), strict=True)
    pointers = [blob.path for blob, text in texts if _POINTER.fullmatch(text)]
    above = {
        pointer[: slash.end()] + attributes.NAME
        for pointer in pointers
        for slash in re.finditer(rb"^|/", pointer)
    }
    needed = {path: oid for path, oid in rules.items() if path in above}
    try:
        sizes = blob_sizes(repository, {oid: path for path, oid in needed.items()})
    except RefusedError:
        raise missing(
            repository, f"An excluded .gitattributes that applies to {shown(pointers[0])}"
        ) from None
    return [Blob(path, oid, sizes[oid]) for path, oid in needed.items()]


def _is_rule_file(path: bytes) -> bool:
    return path.rpartition(b"/")[2] == attributes.NAME


class LfsStore:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._root = repository, repository.root
        # A clone made with --reference or --shared borrows LFS objects too.
        self._folders = [folder.parent / "lfs/objects" for folder in repository.object_folders()]

    def require(self, path: bytes, oid: str, size: int) -> None:
        if (oid, size) != (_EMPTY, 0):
            self._file(path, oid, size)

    def pieces(self, path: bytes, oid: str, size: int) -> Iterator[bytes]:
        if (oid, size) == (_EMPTY, 0):
            return
        if (file := open_regular(self._file(path, oid, size))) is None:
            raise self._missing(path)
        with file:
            digest = hashlib.sha256()
            yield from verified_pieces(file, size, digest, oid, lambda: self._damaged(path, oid))

    def _file(self, path: bytes, oid: str, size: int) -> Path:
        for folder in self._folders:
            if os.path.isfile(file := folder / oid[:2] / oid[2:4] / oid):
                if file.stat().st_size != size:
                    raise self._damaged(path, oid)
                return file
        raise self._missing(path)

    def _missing(self, path: bytes) -> RefusedError:
        if self._repository.is_mirror():
            return not_mirrored("The LFS file", path)
        return RefusedError(
            f"The content of the LFS file {shown(path)} is not in {shown(self._root)}. "
            "With the commit checked out, run `git lfs fetch --include= --exclude=` there "
            "(actions/checkout: `lfs: true`), with `-c lfs.storage=lfs` after `git` if that "
            f"setting keeps the store elsewhere. {advice_to_exclude(path)}"
        )

    def _damaged(self, path: bytes, oid: str) -> RefusedError:
        return RefusedError(
            f"The content of the LFS file {shown(path)} does not match its pointer. Delete the "
            f"LFS object {oid} in {shown(self._root)} and run `git lfs fetch`."
        )
