"""File operations that stay atomic and fresh on NFS, and that a hostile file cannot make hang.

An NFS client answers `stat`, a listing and "no such file" from its cache, for a minute or for
good. So whatever another machine may have written is read through this module: `names` for a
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
_COARSE_TICK, _FINE_TICK = 2.0, 0.1  # the most that a disk's clock may stand still
_TRUSTED_FOR = 10.0
_REMOVAL_PASSES = 5  # on NFS, a second remover can take the folder that a pass stands in

# For each folder: its identity and time of change, when those were first seen, and when the
# server was last asked for its names.
_listed: Dict[str, Tuple[object, float, float]] = {}


def native(path: str) -> str:
    """A path from the wire, which is UTF-8, as this Python spells it in any locale."""
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


def wire(path: str) -> str:
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def error_name(error: OSError) -> str:
    return errno.errorcode.get(error.errno or 0, "")


def error_path(error: OSError) -> str:
    """The file that an error is about, spelled for the wire."""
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
    """The one spelling of a remote root. Relative ones start at the home folder."""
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
    """makedirs would leave the parents' mode to the umask, which at many sites lets a group in."""
    if not os.path.lexists(os.path.dirname(path)):
        _make_folders(os.path.dirname(path))
    os.makedirs(path, mode=0o700, exist_ok=True)


def names(folder: str) -> List[str]:
    """What the folder holds now, sorted and spelled for the wire."""
    return sorted(map(wire, _look_up(folder, _list)))


def _list(folder: str) -> List[str]:
    """NFS 3 keeps a listing until the folder's time changes, which within one tick it does not.

    So only a listing that was fetched after that tick had passed is used again.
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
        # A short listing corrects the cache. After a long one, a refused mkdir does.
        if not os.path.lexists(each):
            with contextlib.suppress(OSError):
                os.mkdir(each, 0o700)
                os.rmdir(each)
    return True


def status(path: str) -> os.stat_result:
    """As `os.lstat`, but a file or folder is opened, which makes NFS ask for its size and times."""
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
    """One of `stat.S_IFREG` and the like. A file's kind never changes, so it is not opened."""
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
    """Read a mark with no listing. That misses one made in the same tick as a change beside it."""
    try:
        os.close(os.open(native(os.path.dirname(path)), _FOLDER))
        return wire(os.readlink(native(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None


def touch(path: str) -> None:
    """With no time given, the file server's clock is the one that counts."""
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


@contextlib.contextmanager
def regular_file(path: str) -> Iterator[int]:
    """Open afresh, which is what makes NFS show new content, and never through a link or FIFO."""
    descriptor = _look_up(path, _open_as_it_is)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        yield descriptor
    finally:
        os.close(descriptor)


def is_wrong_kind(error: OSError) -> bool:
    """Whether a read failed because of what the file is, which unlike a fault is an answer."""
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
    """Only one folder is open at a time and no path is built, so depth meets no limit."""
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
                    return  # it was moved meanwhile, and what is around it now must stay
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
