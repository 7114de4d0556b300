"""Find the paths that a commit's own .gitattributes files assign to LFS.

git does the matching, so macros, quoting and precedence are exactly its own.
"""

import contextlib
import hashlib
import os
import struct
import tempfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.model.text import size_text
from slurmgate.source.blobs import Blob, read_blobs
from slurmgate.source.git import Git
from slurmgate.source.names import Algorithm, algorithm_of
from slurmgate.source.repository import Repository

NAME = b".gitattributes"
MAX_TOTAL_BYTES = 16 << 20
MAX_SECONDS = 60


def marked_for_lfs(
    repository: Repository, rule_files: Sequence[Blob], paths: Sequence[bytes]
) -> set[bytes]:
    """Return those of `paths` that have `filter=lfs`."""
    if sum(blob.size for blob in rule_files) > MAX_TOTAL_BYTES:
        raise RefusedError(
            f"The commit's .gitattributes files are larger than {size_text(MAX_TOTAL_BYTES)} in "
            "all, the most that is read. Use patterns to shorten them."
        )
    contents = read_blobs(repository, rule_files)
    rules = {blob.path: text for blob, text in zip(rule_files, contents, strict=True)}
    if not paths or not any(b"filter=lfs" in text for text in rules.values()):
        return set()

    algorithm = algorithm_of(rule_files[0].oid)
    nested = [blob for blob in rule_files if blob.path != NAME]
    with contextlib.ExitStack() as stack:
        # git skips a byte-order mark in a file, as when it made the pointers, but not in a blob.
        # The top file can go in as a file; the others must then be stored anew.
        objects = repository.objects
        if any(rules[blob.path].startswith(BOM_UTF8) for blob in nested):
            objects = stack.enter_context(_scratch_objects())
            nested = [_store(objects, b, rules[b.path].removeprefix(BOM_UTF8)) for b in nested]
        index = stack.enter_context(nameless(index_of(nested, algorithm)))
        top = stack.enter_context(nameless(rules.get(NAME, b"")))
        git = Git(
            objects,
            algorithm,
            *("-c", f"core.attributesFile=/dev/fd/{top.fileno()}"),
            *("check-attr", "--cached", "--stdin", "-z", "filter"),
            environment={"GIT_INDEX_FILE": f"/dev/fd/{index.fileno()}", "GIT_FLUSH": "0"},
            pass_fds=(index.fileno(), top.fileno()),
        )
        with git:
            answer = git.finish(b"\0".join([*paths, b""]), MAX_SECONDS)
    if answer is None:
        raise RefusedError(
            f"git could not apply the commit's .gitattributes within {MAX_SECONDS} seconds. "
            "Try `git check-attr filter` in the checkout, and simplify the patterns."
        )
    values = answer.split(b"\0")[2::3]
    return {path for path, value in zip(paths, values, strict=True) if value == b"lfs"}


def index_of(blobs: Sequence[Blob], algorithm: Algorithm) -> bytes:
    """Build a version 2 git index of these files. `git read-tree` would need a writable folder."""
    data = bytearray(struct.pack(">4sII", b"DIRC", 2, len(blobs)))
    for path, oid, _ in sorted(blobs):
        entry = struct.pack(">24xI12x", 0o100644) + bytes.fromhex(oid)
        entry += struct.pack(">H", len(path)) + path
        data += entry + bytes(8 - len(entry) % 8)
    return bytes(data) + hashlib.new(algorithm, data).digest()


@contextlib.contextmanager
def _scratch_objects() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="slurmgate-attributes-") as folder:
            yield Path(folder)
    except OSError as error:
        raise InfrastructureError(
            "A .gitattributes with a byte-order mark needs a temporary folder, which failed: "
            f"{error.strerror}. Set TMPDIR to a folder that can be written."
        ) from None


def _store(objects: Path, blob: Blob, text: bytes) -> Blob:
    """Store `text` as a loose object, and return a blob for it at the same path."""
    data = b"blob %d\0%s" % (len(text), text)
    oid = hashlib.new(algorithm_of(blob.oid), data).hexdigest()
    (objects / oid[:2]).mkdir(exist_ok=True)
    (objects / oid[:2] / oid[2:]).write_bytes(zlib.compress(data))
    return Blob(blob.path, oid, len(text))


def nameless(data: bytes) -> IO[bytes]:
    """A file without a name, which even a killed process cannot leave behind."""
    in_memory = hasattr(os, "memfd_create")
    file = open(os.memfd_create("slurmgate"), "w+b") if in_memory else tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file
