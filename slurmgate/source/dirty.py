"""Find out whether a work tree differs from its commit, reading as few files as possible."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from slurmgate.source.blobs import Blob, blob_sizes
from slurmgate.source.repository import Repository, repository_at
from slurmgate.source.survey import Survey
from slurmgate.source.trees import GITLINK

_MAX_TEXT_BYTES = 16 << 20


def first_difference(repository: Repository, left_out: Sequence[Path] = ()) -> bytes | None:
    """Return a path that is edited, deleted or untracked, or None if the work tree is clean."""
    return _first_difference(Survey(repository, left_out, sizes=False))


def _first_difference(survey: Survey) -> bytes | None:
    unlike_blob = {}
    for path, committed in survey.committed.items():
        tracked, status = survey.tracked.get(path), survey.status(path)
        if tracked is None or tracked.oid != committed.oid:
            return path
        if status is None:
            if not tracked.sparse:
                return path
        elif survey.mode(status, tracked) != committed.mode:
            return path
        elif committed.mode == GITLINK:
            if inner := repository_at(survey.place(path)):
                submodule = Survey(inner, survey.left_out, sizes=False)
                if submodule.head != committed.oid or _first_difference(submodule):
                    return path
        elif not tracked.is_fresh(status) and survey.blob_id(path, status) != committed.oid:
            unlike_blob[path] = status
    added = sorted(survey.tracked.keys() - survey.committed.keys())
    return _first_edited(survey, unlike_blob) or next(iter(added or survey.untracked()), None)


def _first_edited(survey: Survey, files: dict[bytes, os.stat_result]) -> bytes | None:
    """Of files that are unlike their blobs, the first that neither LFS nor CRLF explains."""
    oids = {path: survey.committed[path].oid for path in files}
    sizes = blob_sizes(survey.repository, {oid: path for path, oid in oids.items()})
    pointers = survey.pointers([Blob(path, oid, sizes[oid]) for path, oid in oids.items()])
    for path, status in files.items():
        seen = survey.tracked[path].seen
        # Line endings that git wrote are no edit, and then the index has their size.
        resized = seen is not None and seen[2] not in (0, status.st_size)
        if path in pointers:
            if not survey.holds(path, status, pointers[path]):
                return path
        elif resized or not sizes[oids[path]] < status.st_size <= _MAX_TEXT_BYTES:
            return path
        else:
            text = b"".join(survey.pieces(path, status)).replace(b"\r\n", b"\n")
            digest = hashlib.new(survey.algorithm, b"blob %d\0%s" % (len(text), text))
            if digest.hexdigest() != oids[path]:
                return path
    return None
