"""Builds a tree from the source cache, hashing every byte on the way. Nothing in it is run."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import threading
from typing import Any, Callable, Dict, Iterator, List, Optional

from . import cache, drafts, files, layout, manifest, trees
from .manifest import ManifestEntry

_PIECE = 1 << 20

# Each staging holds a whole manifest in memory, and the disk gains nothing from more at once.
_slots = threading.Semaphore(2)


class _StaleCacheError(Exception):
    """An object is missing from the cache, or was damaged and has been removed."""


def find_missing(root: str, name: str, small_manifest: bytes = b"") -> Optional[bytes]:
    """Return a byte for each entry, 1 if its content is missing. None if the manifest is."""
    if small_manifest:
        cache.keep_upload(root, os.urandom(16).hex(), name + ".manifest", small_manifest)
    with _slots:
        try:
            _, entries = manifest.decode(_load_manifest(root, name))
        except _StaleCacheError:
            return None
        locations = cache.index(root)
        lacking = (entry.size > 0 and _key(entry) not in locations for entry in entries)
        return bytes(lacking) + b"\0"  # never empty, which would read as None


def materialize(
    root: str,
    name: str,
    run_folder: str,
    cache_limit: Optional[int] = None,
    owner: str = "",
    packed: bool = False,
) -> Optional[Dict[str, Any]]:
    """Build the tree in a new draft, and return its path and tree ids. None means try again.

    With `packed`, the draft gets the tree's segments in its place, for `unpack`.
    """
    with _slots:
        prepared = drafts.begin(run_folder, owner)
        try:
            ids = (_pack if packed else _build)(root, name, prepared)
        except Exception as error:
            cleared = not files.exists(prepared)  # as when another controller has published first
            drafts.discard(prepared)
            if cleared or isinstance(error, _StaleCacheError):
                return None
            raise
    if cache_limit is not None:
        cache.trim_cache(root, cache_limit)
    return {"folder": prepared, "trees": {path.hex(): oid for path, oid in ids.items()}}


def _build(root: str, name: str, draft: str) -> Dict[bytes, str]:
    """Write the tree, check it against the manifest, and only then return the manifest's ids."""
    data, top = _load_manifest(root, name), draft + "/" + layout.WORK
    algorithm, all_entries = manifest.decode_all(data)
    entries = manifest.staged(all_entries)
    with contextlib.closing(_Objects(root, algorithm)) as objects:
        _write_tree(os.fsencode(files.native(top)), entries, objects)
    trees.keep_manifest(draft, data)
    difference = trees.difference(top, entries)
    if difference:
        raise OSError(errno.EIO, "The tree changed while it was staged: " + difference, top)
    return manifest.tree_ids(algorithm, all_entries)


def _pack(root: str, name: str, draft: str) -> Dict[bytes, str]:
    """Link the tree's segments into the draft, where neither gc nor trimming takes them away.

    They are hashed here too, so that a damaged one is sent again before a job waits for it.
    """
    data = _load_manifest(root, name)
    algorithm, entries = manifest.decode_all(data)
    kept = files.native(cache.folder(draft))
    os.mkdir(kept)
    with contextlib.closing(_Objects(root, algorithm)) as objects:
        for entry in manifest.staged(entries):
            for _ in () if manifest.is_folder(entry.mode) else objects.read(entry):
                pass
        for segment in objects.segments:
            _link(files.native(segment), os.path.join(kept, os.path.basename(segment)))
    trees.keep_manifest(draft, data)
    return manifest.tree_ids(algorithm, entries)


def _link(segment: str, link: str) -> None:
    try:
        try:
            os.link(segment, link)
        except OSError:  # some file systems link only within a folder, or not at all
            shutil.copyfile(segment, link)
    except shutil.SameFileError:  # NFS can report an error for a link that it did make
        pass
    except FileNotFoundError:  # trimmed meanwhile
        raise _StaleCacheError from None


def unpack(
    attempt_folder: str, top: str, entries: List[ManifestEntry], check: Callable[[], None]
) -> Optional[str]:
    """Build a shard's tree from its attempt's segments. Describe what is wrong, if anything is."""
    algorithm = "sha256" if entries and len(entries[0].oid) == 64 else "sha1"
    try:
        with contextlib.closing(_Objects(attempt_folder, algorithm, check)) as objects:
            _write_tree(os.fsencode(files.native(top)), entries, objects)
    except _StaleCacheError:
        return "its packed files are missing or damaged"
    except OSError as error:  # a failed write names no file
        raise OSError(error.errno, error.strerror, error.filename or files.native(top)) from None
    return trees.difference(top, entries)


def _key(entry: ManifestEntry) -> str:
    return entry.lfs_oid or entry.oid


def _load_manifest(root: str, name: str) -> bytes:
    path = "{}/{}.manifest".format(cache.folder(root), name)
    try:
        data = files.read(path, files.status(path).st_size)
        files.touch(path)
    except FileNotFoundError:
        raise _StaleCacheError from None
    if hashlib.sha256(data).hexdigest() != name:
        raise _StaleCacheError
    return data


class _Objects:
    """Reads contents from the cache and checks each against the id that names it."""

    def __init__(
        self, root: str, algorithm: str, in_job: Optional[Callable[[], None]] = None
    ) -> None:
        """A job gives `in_job`, which is called before each read and raises if it must end."""
        self._algorithm, self._in_job = algorithm, in_job
        self._locations = cache.index(root)
        self.segments: Dict[str, int] = {}

    def close(self) -> None:
        for descriptor in self.segments.values():
            os.close(descriptor)

    def read(self, entry: ManifestEntry) -> Iterator[bytes]:
        if entry.pointer is None:
            digest = hashlib.new(self._algorithm, b"blob %d\0" % entry.size)
        else:
            self._check_pointer(entry, entry.pointer)
            digest = hashlib.sha256()
        if entry.size and _key(entry) not in self._locations:
            raise _StaleCacheError
        segment, start = self._locations.get(_key(entry), ("", 0))
        for offset in range(0, entry.size, _PIECE):
            piece = self._piece(segment, start + offset, min(_PIECE, entry.size - offset))
            digest.update(piece)
            yield piece
        if digest.hexdigest() != _key(entry):
            files.remove(segment)
            raise _StaleCacheError

    def _check_pointer(self, entry: ManifestEntry, pointer: bytes) -> None:
        in_tree = manifest.object_id(self._algorithm, b"blob", pointer) == entry.oid
        if not in_tree or _key(entry).encode() not in pointer:
            raise ValueError("an LFS pointer does not match its entry")

    def _piece(self, segment: str, offset: int, size: int) -> bytes:
        if self._in_job:
            self._in_job()
        try:
            if segment not in self.segments:
                self.segments[segment] = os.open(files.native(segment), os.O_RDONLY)
                if not self._in_job:  # a new time makes every node read it again
                    files.touch(segment)
            return os.pread(self.segments[segment], size, offset)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE, errno.EINVAL):  # trimmed meanwhile
                raise _StaleCacheError from None
            raise


def _write_tree(top: bytes, entries: List[ManifestEntry], objects: _Objects) -> None:
    os.mkdir(top)
    folders = {b""}
    for entry in entries:
        parent, _, name = entry.path.rpartition(b"/")
        # Every parent is a folder made just now, so no write can go through a link.
        if parent not in folders or name in (b"", b".", b".."):
            raise ValueError("the manifest has a path outside the tree")
        path, mode = top + b"/" + entry.path, int(entry.mode, 8)
        if manifest.is_folder(entry.mode):
            os.mkdir(path)
            folders.add(entry.path)
        elif stat.S_ISLNK(mode):
            os.symlink(b"".join(objects.read(entry)), path)
        else:
            permissions = 0o755 if mode & stat.S_IXUSR else 0o644
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
            try:
                for piece in objects.read(entry):
                    files.write_all(descriptor, piece)
            finally:
                os.close(descriptor)
