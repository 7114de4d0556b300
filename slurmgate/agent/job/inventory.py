"""Makes a built cache read-only and lists it, so that a purge or a later change shows."""

import hashlib
import json
import os
import stat
from typing import Callable, Dict, Iterator, Optional, Tuple

from .. import cachestore, files

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_OF_THE_FILE_SYSTEM = (".nfs", ".snapshot")
# Python adds to these when it runs as root, whom no permission stops, and can do without them.
_BYTECODE = "__pycache__"

Check = Callable[[], None]  # raises if the job must end


def seal(folder: str, check: Check) -> str:
    """Take away all permission to write, store the inventory, and return its SHA-256."""
    for path, status in _walk(folder + "/" + cachestore.CONTENT, check):
        if status.st_mode & _WRITABLE and not stat.S_ISLNK(status.st_mode):
            os.chmod(files.native(path), stat.S_IMODE(status.st_mode) & ~_WRITABLE)
    data = json.dumps(_take(folder, check)).encode()
    files.create(folder + "/" + cachestore.INVENTORY, data)
    return hashlib.sha256(data).hexdigest()


def difference(folder: str, digest: str, check: Check) -> Optional[str]:
    """Describe the first difference between the cache and its inventory, if there is one."""
    stored = folder + "/" + cachestore.INVENTORY
    try:
        data = files.read(stored, files.status(stored).st_size)
        if hashlib.sha256(data).hexdigest() != digest:
            return "the list of its files is damaged"
        then, now = json.loads(data.decode()), _take(folder, check)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return "{}: {}".format(error.strerror, files.error_path(error))
    for path in sorted({*then, *now}):
        if then.get(path) != now.get(path):
            how = "is missing" if path not in now else "has changed" if path in then else "is new"
            return "{} {}".format(path or "its folder", how)
    return None


def _take(folder: str, check: Check) -> Dict[str, str]:
    top, found = folder + "/" + cachestore.CONTENT, {}
    for path, status in _walk(top, check):
        inside = path[len(top) + 1 :]
        if _BYTECODE in inside.split("/"):
            continue
        if stat.S_ISLNK(status.st_mode):
            found[inside] = "-> {}".format(files.read_mark(path))
        elif stat.S_ISREG(status.st_mode):
            found[inside] = "{:o} {} {}".format(status.st_mode, status.st_size, status.st_mtime_ns)
        else:
            found[inside] = "{:o}".format(status.st_mode)
    return found


def _walk(top: str, check: Check) -> Iterator[Tuple[str, os.stat_result]]:
    """Yield `top` and all below it. No link is followed."""
    paths = [top]
    while paths:
        check()
        path = paths.pop()
        status = files.status(path)
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            names = (n for n in files.names(path) if not n.startswith(_OF_THE_FILE_SYSTEM))
            paths += [path + "/" + name for name in names]
