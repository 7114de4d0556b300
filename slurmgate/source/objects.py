"""Read commits and trees, and re-hash them: git serves an altered object without noticing."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NamedTuple, Self

from slurmgate.model.errors import RefusedError
from slurmgate.model.text import printable, size_text
from slurmgate.source.exclusion import advice_to_exclude
from slurmgate.source.git import PIPE_CAPACITY, Git
from slurmgate.source.names import Algorithm, algorithm_of, shown
from slurmgate.source.repository import Repository

MAX_BYTES = {"commit": 16 << 20, "tag": 16 << 20, "tree": 64 << 20}
# How many requests are sent at once. They must fit the pipe while git waits for us to read.
_WINDOW = PIPE_CAPACITY // len(f"{'0' * 64}\n")
_HEADER = re.compile(rb"[0-9a-f]+ (?:missing|([a-z]+) ([0-9]+))\n")
_COMMIT = {
    algorithm: re.compile(rb"tree ([0-9a-f]{%d})\n((?:parent [0-9a-f]{%d}\n)*)" % (digits, digits))
    for algorithm, digits in (("sha1", 40), ("sha256", 64))
}
_COMMIT_TIME = re.compile(rb"\ncommitter [^\n>]*> ([0-9]{1,18})")


class Commit(NamedTuple):
    tree: str
    parents: list[str]
    time: int


class ObjectReader:
    """One git process that answers questions about one repository."""

    def __init__(self, repository: Repository, algorithm: Algorithm) -> None:
        self.repository = repository
        self._git = Git(repository.objects, algorithm, "cat-file", "--batch")

    def commit(self, oid: str) -> Commit | None:
        """Read a commit. Return None if the repository lacks it."""
        data = self.read(oid, "commit")
        return None if data is None else parse_commit(self.repository, oid, data)

    def read(self, oid: str, kind: str) -> bytes | None:
        """Read a commit, tag or tree as it is stored. Return None if the repository lacks it."""
        self._git.send(requests([oid]))
        return self._receive(oid, kind)

    def read_all(self, oids: Sequence[str], kind: str) -> Iterator[bytes | None]:
        """As `read`, with several requests under way at once."""
        for start in range(0, len(oids), _WINDOW):
            window = oids[start : start + _WINDOW]
            self._git.send(requests(window))
            yield from (self._receive(oid, kind) for oid in window)

    def trees(
        self, oids: Sequence[str], paths: Mapping[str, bytes] | None = None
    ) -> Iterator[bytes]:
        """Read these trees. With `paths`, one that is missing is refused by its folder's name."""
        for oid, data in zip(oids, self.read_all(oids, "tree"), strict=True):
            if data is None:
                path = (paths or {}).get(oid, b"").rstrip(b"/")
                what = f"The folder {shown(path)}" if path else f"Tree {oid}"
                raise missing(self.repository, what, path)
            yield data

    def _receive(self, oid: str, kind: str) -> bytes | None:
        what = f"{kind.capitalize()} {oid}"
        if (header := read_header(self._git.output, self.repository, what)) is None:
            return None
        found, size = header
        if found != kind:
            raise RefusedError(f"{oid} is a {found}, not a {kind}. Name the {kind} itself.")
        if size > MAX_BYTES[kind]:
            raise RefusedError(
                f"{what} is larger than {size_text(MAX_BYTES[kind])}, the most that is read."
            )
        data = self._git.output.read(size + 1)[:-1]
        digest = object_hash(oid, kind, size)
        digest.update(data)
        if digest.hexdigest() != oid:
            raise damaged(self.repository, what)
        return data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._git.close()


def parse_commit(repository: Repository, oid: str, data: bytes) -> Commit:
    if not (start := _COMMIT[algorithm_of(oid)].match(data)):
        raise damaged(repository, f"Commit {oid}")
    time = _COMMIT_TIME.search(data)
    return Commit(start[1].decode(), start[2].decode().split()[1::2], int(time[1] if time else 0))


def requests(oids: Sequence[str]) -> bytes:
    return "\n".join([*oids, ""]).encode()


def read_header(output: IO[bytes], repository: Repository, what: str) -> tuple[str, int] | None:
    """The type and size that `git cat-file` announces, or None for a missing object."""
    if not (header := _HEADER.fullmatch(output.readline(200))):
        raise RefusedError(
            f"{what} in {shown(repository.root)} made git fail. `git fsck` there shows whether "
            "the repository is damaged; if so, clone it again."
        )
    return (header[1].decode(), int(header[2])) if header[1] else None


def object_hash(oid: str, kind: str, size: int) -> "hashlib._Hash":
    """Start a hash that will equal `oid` once it is given the object's true content."""
    return hashlib.new(algorithm_of(oid), f"{kind} {size}\0".encode())


def damaged(repository: Repository, what: str) -> RefusedError:
    return RefusedError(
        f"{what} in {shown(repository.root)} does not match its id: it is damaged or was altered. "
        "Clone the repository again."
    )


def missing(repository: Repository, what: str, excludable: bytes = b"") -> RefusedError:
    return RefusedError(
        f"{what} is missing from {shown(repository.root)}, and slurmgate fetches nothing. "
        "If that is a partial clone, run `git fetch --refetch --no-filter` there, or clone it "
        "again without a filter or sparse checkout."
        + (f" {advice_to_exclude(excludable)}" if excludable else "")
    )


def not_mirrored(what: str, path: bytes) -> RefusedError:
    return RefusedError(
        f"{what} {shown(path)} cannot be staged: slurmgate fetches only the repository itself, "
        "since a commit could name any address for the rest. With --pull-request, --source-dir can "
        f"name a checkout that has it. {advice_to_exclude(path)}"
    )


def find_submodule(
    parent: Repository, path: bytes, oid: str, full_path: bytes
) -> tuple[Repository, str]:
    """Find a repository that has a submodule's pinned commit, and return it with that tree."""
    for candidate in parent.submodule_candidates(path):
        with ObjectReader(candidate, algorithm_of(oid)) as reader:
            if commit := reader.commit(oid):
                return candidate, commit.tree
    if parent.is_mirror():
        raise not_mirrored("The submodule", full_path)
    # --checkout overrides `update = none`, and the path spares the submodules that are not needed.
    literal = b":(literal)" if re.search(rb"^:|[*?[\\]", path) else b""
    name = printable(shlex.quote(os.fsdecode(literal + path)))
    raise RefusedError(
        f"The submodule {shown(full_path)} is pinned at {oid}, which the checkout does not have. "
        f"With the commit checked out, run `git submodule update --init --checkout -- {name}` in "
        f"{shown(parent.root)} (actions/checkout: `submodules: recursive`). If .gitmodules has no "
        f"entry for it, git cannot fetch it: run `git rm --cached -- {name}` and commit. "
        f"{advice_to_exclude(full_path)}"
    )
