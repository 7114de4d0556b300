"""A cache's key files: which they are, and a copy of them that holds nothing else of the tree."""

import hashlib
import os
import stat
from typing import Iterable, List, Sequence

from .. import files, globs, manifest
from ..manifest import ManifestEntry
from .runner import InterruptedJobError


def select(patterns: Sequence[str], tree: Iterable[ManifestEntry]) -> List[ManifestEntry]:
    """Pick the matching files. A `.git` is never among them: it holds the whole commit."""
    return [
        entry
        for entry in tree
        if not manifest.is_folder(entry.mode)
        and b".git" not in entry.path.split(b"/")
        and any(globs.matches(pattern, path(entry)) for pattern in patterns)
    ]


def path(entry: ManifestEntry) -> str:
    return entry.path.decode("utf-8", "surrogateescape")


def copy(entries: Iterable[ManifestEntry], work: str, target: str) -> None:
    """Copy the files and hash them again, since other commits will trust what is built of them."""
    for entry in entries:
        source, copied = work + "/" + path(entry), files.native(target + "/" + path(entry))
        os.makedirs(os.path.dirname(copied), exist_ok=True)
        oid = entry.lfs_oid or entry.oid
        header = b"" if entry.lfs_oid else b"blob %d\0" % entry.size
        digest = hashlib.new("sha1" if len(oid) == 40 else "sha256", header)
        mode = int(entry.mode, 8)
        if stat.S_ISLNK(mode):
            link = files.native(files.read_mark(source) or "")
            digest.update(os.fsencode(link))
            os.symlink(link, copied)
        else:
            with files.regular_file(source) as descriptor, open(copied, "xb") as file:
                for data in iter(lambda: os.read(descriptor, 1 << 20), b""):
                    digest.update(data)
                    file.write(data)
            os.chmod(copied, 0o755 if mode & stat.S_IXUSR else 0o644)
        if digest.hexdigest() != oid:
            detail = "the key file {} is no longer the commit's".format(path(entry))
            raise InterruptedJobError("node_error", detail)
