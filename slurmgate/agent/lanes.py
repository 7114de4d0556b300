"""What a lane keeps for suites that start later, and the artifacts that it passes on to them."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from typing import List, Mapping, Optional, Sequence, Tuple

from . import artifacts, cache, files, layout, manifest

_PIECE = 1 << 20


def hold_source(root: str, name: str, lane_folder: str) -> bool:
    """Link a manifest and its segments into the lane's folder, which the cache's trimming spares.

    Returns False if the cache no longer has them all.
    """
    path = "{}/{}.manifest".format(cache.folder(root), name)
    try:
        _, entries = manifest.decode(files.read(path, files.status(path).st_size))
        found = cache.index(root)
        segments = {found[e.lfs_oid or e.oid][0] for e in entries if e.size}
        with contextlib.suppress(FileExistsError):
            os.mkdir(files.native(cache.folder(lane_folder)), 0o700)
        for each in (*segments, path):
            _link_into(cache.folder(lane_folder), each)
    except (FileNotFoundError, KeyError, ValueError):
        return False
    return True


def restore_source(root: str, lane_folder: str) -> bool:
    """Put back into the cache what `hold_source` kept, if any. Staging hashes all of it again."""
    files.private_folder(files.native(cache.folder(root)))
    with contextlib.suppress(FileNotFoundError):  # staging will say what is missing
        for name in filter(cache.KEPT.match, files.names(cache.folder(lane_folder))):
            _link_into(cache.folder(root), cache.folder(lane_folder) + "/" + name)
            files.touch(cache.folder(root) + "/" + name)
        return True
    return False


def _link_into(folder: str, path: str) -> None:
    link = folder + "/" + os.path.basename(path)
    if files.exists(link):
        return
    try:
        os.link(files.native(path), files.native(link))
    except FileExistsError:
        pass
    except OSError:  # some file systems link only within a folder, or not at all
        copy = "{}/.upload-{}".format(folder, os.urandom(16).hex())
        shutil.copyfile(files.native(path), files.native(copy))
        os.rename(files.native(copy), files.native(link))


def copy_inputs(
    draft: str, need: str, top: str, wanted: List[Tuple[str, str, int, str]]
) -> Optional[str]:
    """Copy files from below `top` into a draft's inputs. Returns the first that is not as listed.

    Each file is given by its path, its name as an input, its size and its SHA-256.
    """
    try:
        _make_folders(draft, [layout.INPUTS, need])
        for path, name, size, digest in wanted:
            *folders, _ = parts = [layout.INPUTS, need, *name.split("/")]
            if {"", ".", ".."} & set(parts):
                raise ValueError("an input has a path outside its folder")
            _make_folders(draft, folders)
            copy = draft + "/" + files.unique(layout.NEW)
            if _copy(top + "/" + path, copy, size) != digest:
                return name
            os.rename(files.native(copy), files.native("/".join([draft, *parts])))
    except OSError:
        if files.exists(draft):  # or else another controller has published the attempt
            raise
    return None


def _make_folders(draft: str, parts: List[str]) -> None:
    """Unlike makedirs, this does not bring back a draft that was removed."""
    for count in range(1, len(parts) + 1):
        with contextlib.suppress(FileExistsError):
            os.mkdir(files.native("/".join([draft, *parts[:count]])))


def _copy(path: str, copy: str, size: int) -> Optional[str]:
    """Make a read-only copy, and return the digest of what was written. None if there is none."""
    with contextlib.ExitStack() as stack:
        try:
            source = stack.enter_context(files.regular_file(path))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR) or files.is_wrong_kind(error):
                return None
            raise
        mode = 0o555 if os.fstat(source).st_mode & stat.S_IXUSR else 0o444
        flags, digest = os.O_WRONLY | os.O_CREAT | os.O_EXCL, hashlib.sha256()
        target = stack.enter_context(open(os.open(files.native(copy), flags, mode), "wb"))
        for offset in range(0, size, _PIECE):
            piece = os.pread(source, min(_PIECE, size - offset), offset)
            digest.update(piece)
            target.write(piece)
        return digest.hexdigest()


def changed_input(attempt_folder: str, expected: Mapping[str, Sequence[int]]) -> Optional[str]:
    """Name a need whose files are no longer as many or as large as when they were copied."""
    for need, totals in sorted(expected.items()):
        top = "/".join((attempt_folder, layout.INPUTS, need))
        sizes = [size for _, _, size in artifacts.walk(top, ["**"])]
        if not files.exists(top) or [len(sizes), sum(sizes)] != list(totals):
            return need
    return None
