"""File operations that stay atomic and fresh on NFS, and that a hostile file cannot make hang.

An NFS client answers `stat`, a listing and "no such file" from its cache, for a minute or for
good. So whatever another machine may have written is read through this module: `names` for a
listing, `status` for a size or a time, and `exists`, `read` and `read_mark` for the rest.
"""

import contextlib
import errno
import os
import shutil
import stat
import time
from typing import Callable, Dict, Iterator, List, Optional, Tuple, TypeVar

T = TypeVar("T")

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_LONGEST_TICK = 2.0  # of a file server's clock
_TRUSTED_FOR = 10.0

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
    descriptor = _look_up(folder, lambda path: os.open(path, _FOLDER))
    try:
        _drop_doubtful_listing(folder, descriptor)
        return sorted(map(wire, os.listdir(descriptor)))
    finally:
        os.close(descriptor)


def _drop_doubtful_listing(folder: str, descriptor: int) -> None:
    """NFS 3 keeps a listing until the folder's time changes, which within one tick it does not.

    So only a listing that was fetched after that tick had passed can be used again.
    """
    seen, now = os.fstat(descriptor), time.monotonic()
    version = (seen.st_ino, seen.st_ctime_ns)
    known, since, fetched = _listed.get(folder, (None, now, now))
    if known != version:
        since = now
    elif fetched - since > _LONGEST_TICK and now - fetched < _TRUSTED_FOR:
        return
    with contextlib.suppress(OSError, AttributeError):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    if len(_listed) > 4096:
        _listed.clear()
    _listed[folder] = (version, since, now)


def _look_up(path: str, action: Callable[[str], T]) -> T:
    """Act on a path, and believe that it is missing only if a fresh listing agrees."""
    try:
        return action(native(path))
    except FileNotFoundError:
        if not _is_listed(path):
            raise
    with contextlib.suppress(FileNotFoundError):  # as a rule, the listing has corrected the cache
        return action(native(path))
    with contextlib.suppress(OSError):  # or else the server's refusal to make it again does
        os.mkdir(native(path), 0o700)
        os.rmdir(native(path))
    return action(native(path))


def _is_listed(path: str) -> bool:
    folder, name = os.path.split(path.rstrip("/"))
    try:
        return bool(folder) and name in names(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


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
    temporary = os.path.join(os.path.dirname(path), unique(".new-"))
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


def _open_as_it_is(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def read(path: str, limit: int, offset: int = 0) -> bytes:
    with regular_file(path) as descriptor:
        return os.pread(descriptor, limit, offset)


def fresh_status(path: str) -> os.stat_result:
    with regular_file(path) as descriptor:
        return os.fstat(descriptor)


def remove(path: str) -> None:
    """Remove a file or a whole folder, also one that a workload made read-only."""
    path = native(path)
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        _allow_changes(path)
        for folder, children, _ in os.walk(path):
            for name in children:
                _allow_changes(os.path.join(folder, name))
        shutil.rmtree(path, ignore_errors=True)


def _allow_changes(folder: str) -> None:
    if not os.path.islink(folder):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
