"""Compares a tree on the disk with the manifest that it was built from.

Contents were hashed as they were written. What happens to a tree afterwards is a purge or a copy
that was cut short, and names, kinds and sizes show those without reading a byte.
"""

import hashlib
import os
import stat
from typing import Dict, List, Optional

from . import files, layout, manifest
from .manifest import ManifestEntry

_DIGEST = hashlib.sha256().digest_size
_OF_THE_FILE_SYSTEM = (".nfs", ".snapshot")


def keep_manifest(folder: str, data: bytes) -> None:
    """Store the manifest in the attempt, since the cache may be trimmed while the job is queued."""
    files.create(folder + "/" + layout.MANIFEST, hashlib.sha256(data).digest() + data)


def kept_entries(folder: str) -> Optional[List[ManifestEntry]]:
    """Read what `keep_manifest` stored. Returns None if it is missing or damaged."""
    path = folder + "/" + layout.MANIFEST
    try:
        kept = files.read(path, files.status(path).st_size)
    except FileNotFoundError:
        return None
    return decode_kept(kept)


def decode_kept(kept: bytes) -> Optional[List[ManifestEntry]]:
    digest, data = kept[:_DIGEST], kept[_DIGEST:]
    return manifest.decode(data)[1] if hashlib.sha256(data).digest() == digest else None


def difference(top: str, entries: List[ManifestEntry]) -> Optional[str]:
    """Describe the first difference between the tree and its manifest, if there is one.

    No file is opened, which would cost NFS calls for each. The sizes are right all the same: a
    machine has either just written these files or not looked at them yet, and lists them afresh.
    """
    folders: Dict[str, Dict[str, ManifestEntry]] = {"": {}}
    for entry in entries:
        path = entry.path.decode("utf-8", "surrogateescape")
        parent, _, name = path.rpartition("/")
        folders[parent][name] = entry
        if manifest.is_folder(entry.mode):
            folders[path] = {}
    try:
        for folder in sorted(folders):  # parents first, so that no link is listed as a folder
            found = _difference_in(top, folder and folder + "/", folders[folder])
            if found:
                return found
    except (FileNotFoundError, NotADirectoryError) as error:
        return "{} is missing".format(files.error_path(error))
    return None


def _difference_in(top: str, folder: str, expected: Dict[str, ManifestEntry]) -> Optional[str]:
    names = set(files.names(top + "/" + folder))
    for name, entry in expected.items():
        if name not in names:
            return "{}{} is missing".format(folder, name)
        path = top + "/" + folder + name
        status = os.lstat(files.native(path))
        kind = stat.S_IFDIR if manifest.is_folder(entry.mode) else stat.S_IFMT(int(entry.mode, 8))
        if stat.S_IFMT(status.st_mode) != kind:
            return "{}{} is another kind of file".format(folder, name)
        if kind == stat.S_IFDIR:
            continue
        # Not every file system gives a link the size of its target.
        size = status.st_size if kind == stat.S_IFREG else _target_size(path)
        if size != entry.size:
            return "{}{} has {} bytes, not {}".format(folder, name, size, entry.size)
    for name in sorted(names.difference(expected)):
        if not name.startswith(_OF_THE_FILE_SYSTEM):
            return "{}{} is not in the commit".format(folder, name)
    return None


def _target_size(link: str) -> int:
    return len(os.fsencode(os.readlink(files.native(link))))
