"""Run folders: create one exactly once, and add an attempt to it."""

import contextlib
import errno
import os
import stat
import time
from typing import Any, Dict, Optional

from . import drafts, files, layout

MAX_RECORD = 1 << 20
_MAX_STATUS = 64 << 10

# The agent's own text, which each attempt gets a copy of. The server sets it.
program = b""


def create_run(root: str, key: str, stop: Optional[str], record: bytes) -> Dict[str, Any]:
    """Create the run unless it exists, and return the one that does."""
    files.private_folder(files.native(root + "/" + layout.RUNS))
    existing = read_run(root, key)
    if existing is None:
        _make_run(root, key, stop, record)
        existing = read_run(root, key)
    if existing is None:
        raise OSError(
            errno.EEXIST, "It exists, but slurmgate did not make it", layout.run(root, key)
        )
    return existing


def _make_run(root: str, key: str, stop: Optional[str], record: bytes) -> None:
    prepared = layout.run(root, files.unique(layout.NEW))
    os.mkdir(files.native(prepared), 0o700)
    try:
        files.create(prepared + "/" + layout.RECORD, record)
        files.create(prepared + "/" + layout.LEASE, b"")
        files.create(prepared + "/" + layout.CLOCK, b"")
        if stop:
            files.mark(prepared + "/" + layout.STOP, stop)
        os.rename(files.native(prepared), files.native(layout.run(root, key)))
    except OSError:
        files.remove(prepared)
        if not files.exists(layout.run(root, key)):
            raise


def read_run(root: str, key: str) -> Optional[Dict[str, Any]]:
    folder = layout.run(root, key)
    try:
        record = files.read(folder + "/" + layout.RECORD, MAX_RECORD)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # A controller submits the scripts in this folder, so it must be our own.
    if os.stat(files.native(folder)).st_uid != os.getuid():
        raise OSError(errno.EPERM, "Another account owns it", folder)
    return {
        "record": record.decode("ascii", "replace"),
        "attempts": layout.attempt_numbers(files.names(folder)),
        "stop": files.read_mark(folder + "/" + layout.STOP),
        "collected": files.read_mark(folder + "/" + layout.COLLECTED) is not None,
    }


def publish_attempt(prepared: str, folder: str, contents: Dict[str, str]) -> None:
    """Turn a draft with a verified tree into an attempt, unless another controller was first.

    It is safe to repeat, wherever an earlier try was interrupted.
    """
    draft = drafts.take_over(prepared)
    try:
        _fill(draft, contents)
        os.rename(files.native(draft), files.native(folder))
    except OSError as error:
        published = files.exists(folder + "/" + layout.SPEC)
        if published or error.errno not in (errno.EIO, errno.ESTALE):
            drafts.discard(draft)
        else:  # the controller will ask again
            files.remove(draft + "/" + layout.SECRETS)
        if not published:
            raise
    with contextlib.suppress(OSError):  # pruning tries again
        drafts.sweep(os.path.dirname(folder))


def _fill(draft: str, contents: Dict[str, str]) -> None:
    encoded = {name: text.encode("utf-8", "surrogateescape") for name, text in contents.items()}
    for name, data in {layout.AGENT: program, **encoded}.items():
        files.remove(draft + "/" + name)
        files.create(draft + "/" + name, data)
    files.remove(layout.note(draft, layout.STAGED_NOTE))
    files.mark(layout.note(draft, layout.STAGED_NOTE), repr(time.time()))


def mark_collected(run_folder: str, status: bytes = b"") -> None:
    files.mark(run_folder + "/" + layout.COLLECTED, "yes")
    if status:
        files.store(run_folder + "/" + layout.LAST_STATUS, status)


def last_status(run_folder: str) -> Optional[str]:
    """Read a collected run's status in few calls. A stale miss only costs a closer look."""
    try:
        path = files.native(run_folder + "/" + layout.LAST_STATUS)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(descriptor)
            usable = stat.S_ISREG(found.st_mode) and found.st_uid == os.getuid()
            size = min(found.st_size, _MAX_STATUS)
            return os.read(descriptor, size).decode("ascii", "replace") if usable else None
        finally:
            os.close(descriptor)
    except OSError:
        return None


def idle_seconds(run_folder: str) -> float:
    """Return the seconds since a controller or a job touched the run. It writes nothing."""
    names = (layout.LEASE, layout.CLOCK)
    return time.time() - max(files.fresh_status(run_folder + "/" + n).st_mtime for n in names)


def age_of_clock(run_folder: str) -> float:
    """Return the seconds since a job touched the run's clock, by the disk's own time."""
    probe = run_folder + "/" + files.unique(layout.NEW)
    try:
        files.create(probe, b"")
        now = files.fresh_status(probe).st_mtime
    finally:
        files.remove(probe)
    return now - files.fresh_status(run_folder + "/" + layout.CLOCK).st_mtime
