"""File operations that stay atomic and fresh on NFS, and that a hostile file cannot make hang.

An NFS client answers `stat`, a listing and "no such file" from its cache, for a minute or
longer. So whatever another machine may have written is read through this module: `names` for a
listing, `status` for a size or a time, and `exists`, `read` and `read_mark` for the rest.
"""

import contextlib
import errno
import os
import stat
import time
from typing import Callable, Dict, Iterator, List, Optional, Tuple, TypeVar

from . import layout

T = TypeVar("T")

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_COARSE_TICK, _FINE_TICK = 2.0, 0.1  # the longest that a disk's timestamps stay the same
_TRUSTED_FOR = 10.0
_REMOVAL_PASSES = 5  # on NFS, another process can remove the folder that a pass is in

# For each folder: its identity and time of change, when those were first seen, and when the
# server was last asked for its names.
_listed: Dict[str, Tuple[object, float, float]] = {}


def native(path: str) -> str:
    """Convert a path from the wire (UTF-8) to the form that this Python needs in its locale."""
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


def wire(path: str) -> str:
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def error_name(error: OSError) -> str:
    return errno.errorcode.get(error.errno or 0, "")


def error_path(error: OSError) -> str:
    """Return the path that an error is about, in its wire form."""
    path = error.filename2 or error.filename
    if not isinstance(path, (str, bytes)):
        return ""
    try:
        return wire(os.fsdecode(path))
    except UnicodeEncodeError:  # the agent's own errors have the wire's spelling already
        return str(path)


def unique(prefix: str) -> str:
    return prefix + os.urandom(8).hex()


def locate(root: str) -> str:
    """Resolve a remote root to its canonical path. A relative one starts at the home folder."""
    home = os.path.expanduser("~")
    path = os.path.expanduser(os.path.expandvars(native(root)))
    return wire(os.path.realpath(os.path.join(home, path)))


def private_folder(path: str) -> str:
    """Make a folder that only this account can enter, and refuse one that another can change."""
    _make_folders(path)
    found = os.stat(path)
    if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise OSError(errno.EPERM, "Another account owns it or can write to it", path)
    return path


def _make_folders(path: str) -> None:
    """Create a folder and its parents with mode 700. makedirs leaves the parents to the umask."""
    if not os.path.lexists(os.path.dirname(path)):
        _make_folders(os.path.dirname(path))
    os.makedirs(path, mode=0o700, exist_ok=True)


def names(folder: str) -> List[str]:
    """List what the folder holds now, sorted and in wire form."""
    return sorted(map(wire, _look_up(folder, _list)))


def _list(folder: str) -> List[str]:
    """List a folder, bypassing the NFS cache unless it is known to be current.

    NFS 3 keeps a listing until the folder's time changes, and two changes in one clock tick have
    the same time. So a cached listing is trusted only if it was fetched after that tick.
    """
    descriptor = os.open(folder, _FOLDER)
    try:
        seen, now = os.fstat(descriptor), time.monotonic()
        version = (seen.st_ino, seen.st_ctime_ns)
        known, since, fetched = _listed.get(folder, (None, now, now))
        since = since if known == version else now
        tick = _FINE_TICK if seen.st_ctime_ns % 10**9 else _COARSE_TICK
        if fetched - since > tick and now - fetched < _TRUSTED_FOR:
            return os.listdir(descriptor)
        found = _list_afresh(descriptor)
        if len(_listed) > 4096:
            _listed.clear()
        _listed[folder] = (version, since, now)
        return found
    finally:
        os.close(descriptor)


def _list_afresh(descriptor: int) -> List[str]:
    with contextlib.suppress(OSError, AttributeError):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.listdir(descriptor)


def _look_up(path: str, action: Callable[[str], T]) -> T:
    """Act on a path, and believe that it is missing only if a fresh listing agrees."""
    path = native(path)
    try:
        return action(path)
    except FileNotFoundError:
        if not _is_there_after_all(path):
            raise
    return action(path)


def _is_there_after_all(path: str) -> bool:
    """Ask the server about each part of the path that seems missing, and correct the cache."""
    missed = [os.path.abspath(path)]
    while not os.path.lexists(os.path.dirname(missed[-1])):
        missed.append(os.path.dirname(missed[-1]))
    for each in reversed(missed):
        folder, name = os.path.split(each)
        try:
            if name not in _list(folder):
                return False
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        # Listing a small folder corrects the cache. In a large one, a refused mkdir does.
        if not os.path.lexists(each):
            with contextlib.suppress(OSError):
                os.mkdir(each, 0o700)
                os.rmdir(each)
    return True


def status(path: str) -> os.stat_result:
    """Like `os.lstat`, but opens a file or folder so that NFS fetches its size and times."""
    cached = _look_up(path, os.lstat)
    if not stat.S_ISREG(cached.st_mode) and not stat.S_ISDIR(cached.st_mode):
        return cached
    try:
        descriptor = _open_as_it_is(native(path))
    except PermissionError:
        return cached
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def kind(path: str) -> int:
    """Return `stat.S_IFREG` or the like. A file's kind never changes, so the cache will do."""
    return stat.S_IFMT(_look_up(path, os.lstat).st_mode)


def exists(path: str) -> bool:
    """Whether anything has this name. A disk that cannot tell raises an error."""
    try:
        status(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def mark(path: str, value: str) -> str:
    """Set a value that can be set only once, and return the value that won."""
    # NFS can report EEXIST for a link that it did make, so the answer is always read back.
    with contextlib.suppress(FileExistsError):
        os.symlink(native(value), native(path))
    return wire(_look_up(path, os.readlink))


def read_mark(path: str) -> Optional[str]:
    try:
        return wire(_look_up(path, os.readlink))
    except (FileNotFoundError, NotADirectoryError):
        return None


def glance_at_mark(path: str) -> Optional[str]:
    """Read a mark cheaply, without listing its folder.

    On NFS this can miss a mark made in the same clock tick as another change to the folder.
    """
    try:
        os.close(os.open(native(os.path.dirname(path)), _FOLDER))
        return wire(os.readlink(native(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None


def touch(path: str) -> None:
    """Set a file's time to now, by the file server's clock."""
    _look_up(path, os.utime)


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def create(path: str, data: bytes) -> None:
    descriptor = os.open(native(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "wb") as file:
        file.write(data)


def store(path: str, data: bytes) -> None:
    """Replace a private file in one step."""
    temporary = os.path.join(os.path.dirname(path), unique(layout.NEW))
    try:
        create(temporary, data)
        os.rename(native(temporary), native(path))
    except OSError:
        remove(temporary)
        raise


def keep(path: str, data: bytes) -> None:
    """Like `store`, in a private folder that is made if need be."""
    private_folder(native(os.path.dirname(path)))
    store(path, data)


def file_version(path: str) -> Optional[str]:
    """Return a text that changes whenever the file does. None if it is no readable file."""
    try:
        found = fresh_status(locate(path))
    except OSError:
        return None
    return "{0.st_ino} {0.st_size} {0.st_mtime_ns} {0.st_ctime_ns}".format(found)


@contextlib.contextmanager
def regular_file(path: str) -> Iterator[int]:
    """Open a regular file, never a link or a FIFO. Opening makes NFS show new content."""
    descriptor = _look_up(path, _open_as_it_is)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        yield descriptor
    finally:
        os.close(descriptor)


def is_wrong_kind(error: OSError) -> bool:
    """Whether a read failed because the file is not a regular one, and not from a disk error."""
    return error.errno in (errno.EINVAL, errno.ELOOP, errno.ENXIO)


def _open_as_it_is(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def read(path: str, limit: int, offset: int = 0) -> bytes:
    with regular_file(path) as descriptor:
        return os.pread(descriptor, limit, offset)


def fresh_status(path: str) -> os.stat_result:
    with regular_file(path) as descriptor:
        return os.fstat(descriptor)


def remove(path: str) -> None:
    """Remove a file, or all that can be removed of a folder, however deep or read-only.

    No link is followed, and another process may be removing the same.
    """
    with contextlib.suppress(FileNotFoundError):
        if kind(path) != stat.S_IFDIR:
            os.unlink(native(path))
            return
        for _ in range(_REMOVAL_PASSES):
            with contextlib.suppress(OSError):
                _empty(native(path))
                os.rmdir(native(path))
            if not os.path.lexists(native(path)):
                return


def _empty(top: str) -> None:
    """Empty a folder of any depth, by keeping one folder open at a time and building no path."""
    above: List[Tuple[os.stat_result, str, List[str]]] = []
    here, left = _enter(top)
    try:
        while left or above:
            if left:
                name = left.pop()
                with contextlib.suppress(OSError):
                    if not stat.S_ISDIR(os.lstat(name, dir_fd=here).st_mode):
                        os.unlink(name, dir_fd=here)
                        continue
                    way_back = (os.fstat(here), name, left)
                    previous, (here, left) = here, _enter(name, here)
                    above.append(way_back)
                    os.close(previous)
            else:
                parent, name, left = above.pop()
                previous, here = here, os.open("..", _FOLDER, dir_fd=here)
                os.close(previous)
                if not os.path.samestat(parent, os.fstat(here)):
                    return  # it was moved meanwhile; its new parent is not ours to empty
                with contextlib.suppress(OSError):
                    os.rmdir(name, dir_fd=here)
    finally:
        os.close(here)


def _enter(name: str, parent: Optional[int] = None) -> Tuple[int, List[str]]:
    """Open a folder, allow changes to it, and list it."""
    try:
        descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    except PermissionError:  # a link gives another error
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
        descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if ~os.fstat(descriptor).st_mode & stat.S_IRWXU:
            os.fchmod(descriptor, stat.S_IRWXU)
        return descriptor, _list_afresh(descriptor)
    except OSError:
        os.close(descriptor)
        raise
