"""The journals of `sync` under a remote root: their lock, their files, and what gc must spare."""

import contextlib
import errno
import fcntl
import os
import time
from typing import Dict, List

from . import files, layout

MAX_FILE = 1 << 19
# A journal that nobody has written to for this long no longer keeps its runs from gc.
ABANDONED = 30 * 86400

_PAGE = 1 << 18  # characters; with one more file and all of it escaped, a page fits a message
_held: Dict[str, int] = {}


def lock_journal(folder: str) -> bool:
    """Hold the journal until this agent ends. False if another has it.

    A disk that has no locks answers True. Passes can then overlap, and Once keeps them apart.
    """
    if folder not in _held:
        path = os.path.join(files.private_folder(files.native(folder)), layout.JOURNAL_LOCK)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                os.close(descriptor)
                return False
        _held[folder] = descriptor
    return True


def read_journal(folder: str, after: str) -> Dict[str, str]:
    """Return a page of the journal's files by name, beginning after that one."""
    page: Dict[str, str] = {}
    room = _PAGE
    for name in _names(folder):
        if name > after and not name.startswith(".") and name != layout.JOURNAL_LOCK:
            with contextlib.suppress(FileNotFoundError):
                page[name] = files.read(folder + "/" + name, MAX_FILE).decode("ascii", "replace")
                room -= len(name) + len(page[name])
            if room < 0:
                break
    return page


def awaited_keys(root: str) -> List[str]:
    """List the runs whose end a `sync` has yet to see."""
    keys = []
    for journal in _names(root + "/" + layout.JOURNALS):
        folder = "/".join((root, layout.JOURNALS, journal))
        names = set(_names(folder))
        for key, suffix in map(os.path.splitext, names):
            if suffix == layout.OPEN_ENTRY and key + layout.ENDED_ENTRY not in names:
                with contextlib.suppress(FileNotFoundError):
                    if time.time() - files.status(folder + "/" + key + suffix).st_mtime < ABANDONED:
                        keys.append(key)
    return keys


def _names(folder: str) -> List[str]:
    try:
        return files.names(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
