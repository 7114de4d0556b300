"""The controller checkout: the only place that config and suite scripts may come from.

A committed file is read through a chain of re-hashed trees.
"""

import contextlib
import os
import posixpath
from pathlib import Path
from typing import NamedTuple

import attrs

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.text import size_text
from slurmgate.source.blobs import Blob, blob_sizes, read_blobs
from slurmgate.source.names import NO_COMMIT, algorithm_of, check_sha, shown
from slurmgate.source.objects import ObjectReader, find_submodule, missing
from slurmgate.source.refs import resolve
from slurmgate.source.repository import Repository, find_repository, read_start
from slurmgate.source.trees import FILE, FOLDER, GITLINK, MAX_LINK_BYTES, Child, parse_tree

MAX_PATH_LENGTH = 4096
MAX_LINKS = 40


@attrs.frozen
class ControllerCheckout:
    repository: Repository
    # NO_COMMIT if there is none yet, and then only the work tree can run.
    head: str
    # The commit whose identity was checked. None outside CI without --controller-sha.
    sha: str | None

    @property
    def root(self) -> Path:
        return self.repository.root

    def read(self, path: str, limit: int) -> bytes | None:
        """Read a file of the controller commit, or of the work tree if `sha` is None.

        Return None if the file is absent.
        """
        if "\0" in path or len(path) > MAX_PATH_LENGTH:
            raise InputError(f"{shown(path)} is not a usable path. Name a file in the repository.")
        if path.startswith("/") or posixpath.normpath(path).split("/")[0] == "..":
            raise _outside(path)
        if self.sha is None and self.repository.work_tree:
            return self._read_work_tree(path, limit)
        return _read_committed(self.repository, self.head, path, limit)

    def _read_work_tree(self, path: str, limit: int) -> bytes | None:
        file = Path(os.path.realpath(self.root / path))
        if not file.is_relative_to(self.root):
            raise _outside(path)
        data = read_start(file, limit + 1)
        if data is None and os.path.exists(file):
            raise _not_a_file(path)
        if data is not None and len(data) > limit:
            raise _too_large(path, limit)
        return data


def open_controller(
    directory: Path, controller_sha: str | None, ci_sha: str | None
) -> ControllerCheckout:
    """Open the checkout that contains `directory`, and check that it is at the expected commit."""
    if controller_sha is not None:
        check_sha(controller_sha, "--controller-sha")
    if ci_sha is not None:
        check_sha(ci_sha, "The CI's own commit")
    repository = find_repository(directory, "Run slurmgate from a checkout of your project.")
    sha = controller_sha or ci_sha
    if ci_sha not in (None, sha):
        raise RefusedError(
            f"--controller-sha is {sha}, but this pipeline runs for {ci_sha}. Pass the pipeline's "
            "own commit, and name the candidate with --source-sha."
        )
    head = resolve(repository, "HEAD") or NO_COMMIT
    if sha not in (None, head):
        raise RefusedError(
            f"The controller commit must be {sha}, but {shown(repository.root)} is at {head}. "
            "Check out the controller commit there, and pass a candidate with --source-dir."
        )
    return ControllerCheckout(repository, head, sha)


class _Folder(NamedTuple):
    reader: ObjectReader
    tree: str
    # Its path within the reader's repository: empty, or ending in a slash.
    prefix: bytes


def _read_committed(repository: Repository, sha: str, path: str, limit: int) -> bytes | None:
    if (found := _locate(repository, sha, path)) is None:
        return None
    return _read(*found, path, limit)


def _locate(repository: Repository, sha: str, path: str) -> tuple[Repository, str] | None:
    """Resolve `path` inside the commit, following links. Refuse a path that leads out of it."""
    algorithm = algorithm_of(sha)
    with contextlib.ExitStack() as readers:
        reader = readers.enter_context(ObjectReader(repository, algorithm))
        if (commit := reader.commit(sha)) is None:
            raise missing(repository, f"Commit {sha}")
        trail = [_Folder(reader, commit.tree, b"")]
        ahead = os.fsencode(path).split(b"/")
        links = 0
        while ahead:
            name, here = ahead.pop(0), trail[-1]
            home = here.reader.repository
            if name in (b"", b"."):
                continue
            if name == b"..":
                trail.pop()
                if not trail:
                    raise _outside(path)
            elif (child := _child(here, name)) is None:
                return None
            elif child.kind == FILE:
                return None if ahead else (home, child.oid)
            elif child.kind == FOLDER:
                trail.append(_Folder(here.reader, child.oid, here.prefix + name + b"/"))
            elif child.kind == GITLINK:
                place = here.prefix + name
                inner, tree = find_submodule(home, place, child.oid, place)
                reader = readers.enter_context(ObjectReader(inner, algorithm))
                trail.append(_Folder(reader, tree, b""))
            else:
                if (links := links + 1) > MAX_LINKS:
                    raise InputError(f"{shown(path)} is a loop of symbolic links. Fix the links.")
                target = _read(home, child.oid, path, MAX_LINK_BYTES)
                if target.startswith(b"/"):
                    raise _outside(path)
                ahead[:0] = target.split(b"/")
    raise _not_a_file(path)


def _child(folder: _Folder, name: bytes) -> Child | None:
    [data] = folder.reader.trees([folder.tree])
    children = parse_tree(folder.tree, data, most=len(data))
    return next((child for child in children if child.name == name), None)


def _read(repository: Repository, oid: str, path: str, limit: int) -> bytes:
    name = os.fsencode(path)
    size = blob_sizes(repository, {oid: name})[oid]
    if size > limit:
        raise _too_large(path, limit)
    [data] = read_blobs(repository, [Blob(name, oid, size)])
    return data


def _outside(path: str) -> InputError:
    return InputError(
        f"{shown(path)} leads out of the repository. Name a file in it, relative to its root."
    )


def _not_a_file(path: str) -> InputError:
    return InputError(f"{shown(path)} is not a regular file. Name a file in the repository.")


def _too_large(path: str, limit: int) -> InputError:
    return InputError(f"{shown(path)} is larger than {size_text(limit)}, the most that is read.")
