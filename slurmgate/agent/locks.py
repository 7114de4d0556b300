"""GPU locks that hold across runs and Unix accounts: flock on one empty file for each UUID.

Any account may have made the folder or a file in it. So no link is followed, nothing is written,
and no file is ever removed, which would let two processes lock two files of the same name.
The files are read-only, except on NFS, which gives an exclusive lock only to one who may write.
"""

import contextlib
import errno
import fcntl
import os
import re
import stat
import threading
import time
from typing import Dict, Iterator, List

from . import files

FREE, HELD = "free", "held"

_KEPT_FOR = 120.0  # then unused locks are freed, since a connection can die unnoticed
_READ_ONLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_READ_WRITE = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
_MODE, _NFS_MODE = 0o444, 0o666

_reserved: Dict[str, List[int]] = {}


def inspect_locks(folder: str, uuids: List[str]) -> Dict[str, str]:
    """Return FREE or HELD for each GPU, or what is wrong with its lock file."""
    states = {}
    with _shared_folder(folder) as parent:
        for uuid in uuids:
            try:
                os.close(_lock(parent, uuid, fcntl.LOCK_SH))
                states[uuid] = FREE
            except BlockingIOError:
                states[uuid] = HELD
            except OSError as error:
                states[uuid] = "{}/{}: {}".format(folder, _name(uuid), error.strerror)
    return states


def lock_gpus(folder: str, uuids: List[str], count: int, ticket: str) -> List[str]:
    """Lock `count` of these GPUs or none, and keep them under the ticket for `spawn_job`."""
    taken: Dict[str, int] = {}
    faults: List[OSError] = []
    with _shared_folder(folder) as parent:
        for uuid in uuids:
            if len(taken) < count:
                try:
                    taken[uuid] = _lock(parent, uuid, fcntl.LOCK_EX)
                except BlockingIOError:
                    pass
                except OSError as error:
                    faults.append(OSError(error.errno, error.strerror, folder + "/" + _name(uuid)))
    _reserved[ticket] = list(taken.values())
    if len(taken) < count:
        unlock_gpus(ticket)
        if faults and len(uuids) - len(faults) < count:
            raise faults[0]  # too few GPUs can be locked at all, so waiting would not help
        return []
    expiry = threading.Timer(_KEPT_FOR, unlock_gpus, [ticket])
    expiry.daemon = True
    expiry.start()
    return [uuid for uuid in uuids if uuid in taken]


def unlock_gpus(ticket: str) -> None:
    with redeemed(ticket):
        pass


@contextlib.contextmanager
def redeemed(ticket: str) -> Iterator[List[int]]:
    """Yield the ticket's locks, if any, then close them. A child process keeps its copies."""
    descriptors = _reserved.pop(ticket, [])
    try:
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


@contextlib.contextmanager
def _shared_folder(folder: str) -> Iterator[int]:
    path, made = files.native(folder), False
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o755)
        made = True
    descriptor = _open_patiently(path, _READ_ONLY | os.O_DIRECTORY)
    try:
        if made:
            os.fchmod(descriptor, 0o1777)
        mode = os.fstat(descriptor).st_mode
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
            raise OSError(errno.EPERM, "Anyone can remove its files: it needs mode 1777", folder)
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(parent: int, uuid: str, kind: int) -> int:
    name = _name(uuid)
    try:  # without O_CREAT, which Linux can refuse on another account's file in such a folder
        descriptor = _open_patiently(name, _READ_ONLY, dir_fd=parent)
    except FileNotFoundError:
        _create(parent, name)
        descriptor = _open_patiently(name, _READ_ONLY, dir_fd=parent)
    try:
        return _take(descriptor, kind)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
    return _take(_open_patiently(name, _READ_WRITE, dir_fd=parent), kind)


def _create(parent: int, name: str) -> None:
    """Create a lock file, and lock it once to find the mode that this file system needs."""
    with contextlib.suppress(FileExistsError):
        made = _open_patiently(name, _READ_ONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent)
        with contextlib.suppress(OSError):
            os.close(_take(made, fcntl.LOCK_EX))


def _take(descriptor: int, kind: int) -> int:
    """Lock the descriptor. If that fails, close it and raise."""
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1 or status.st_size:
            raise OSError(errno.EINVAL, "Not an empty file with one name")
        own = status.st_uid == os.getuid()
        if own:  # undo the umask; the change also keeps tmp cleaners away
            os.fchmod(descriptor, _NFS_MODE if stat.S_IMODE(status.st_mode) == _NFS_MODE else _MODE)
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except OSError as error:
            if own and error.errno == errno.EBADF:
                os.fchmod(descriptor, _NFS_MODE)
            raise
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _open_patiently(path: str, flags: int, **where: int) -> int:
    """Open a path, retrying briefly: another account may have made it and not yet set its mode."""
    for _ in range(10):
        with contextlib.suppress(PermissionError):
            return os.open(path, flags, _MODE, **where)
        time.sleep(0.05)
    return os.open(path, flags, _MODE, **where)


def _name(uuid: str) -> str:
    return re.sub(r"[^0-9A-Za-z-]", "_", uuid)[:200] + ".lock"
