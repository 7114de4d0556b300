"""The store of built caches, which jobs fill and use and which `gc` clears.

    caches/KEY.N       mark: the folder of the Nth try at building that key; the highest N counts
    caches/NAME-RANDOM/    one try, which no other builder ever writes to

Nothing is locked, so nobody can be left waiting for a lock. A job holds a folder and then looks
whether it is retired; `gc` retires it and then looks whether it is held. So one sees the other.
"""

import contextlib
import os
import re
import time
from typing import List, Optional, Tuple

from . import files, layout

# In the folder of a try.
CONTENT = "files"  # what the build wrote
WORKSHOP = "build"  # what it needed meanwhile
INVENTORY = "inventory"  # what the content was when the build ended
PULSE = "pulse"  # touched while it is built, and whenever it is used
END = "end"  # mark: READY and the inventory's SHA-256, or ABANDONED
READY, ABANDONED = "ready ", "abandoned"
_RETIRED = "retired"  # mark: no further job may use it
_HOLD = "hold-"  # + random; mark: the run, attempt and shard that builds or uses it

_FOLDER = re.compile(r"[A-Za-z][\w-]*-[0-9a-f]{16}$")
_TURN = re.compile(r"([0-9a-f]{64})\.(\d{1,9})$")


def store(root: str) -> str:
    return root + "/" + layout.BUILT_CACHES


def latest(root: str, key: str) -> Tuple[int, Optional[str]]:
    """Return the number of the last try at a key, or 0, and its folder if that is still there."""
    turns = filter(None, map(_TURN.match, files.names(store(root))))
    number = max((int(turn.group(2)) for turn in turns if turn.group(1) == key), default=0)
    return number, _folder_of(root, "{}.{}".format(key, number)) if number else None


def _folder_of(root: str, turn: str) -> Optional[str]:
    name = files.read_mark(store(root) + "/" + turn) or ""
    folder = store(root) + "/" + name
    return folder if _FOLDER.match(name) and files.exists(folder) else None


def begin(root: str, name: str, key: str, number: int, holder: str) -> Optional[str]:
    """Take a try, and return the hold on its new folder. Returns None if another job was first."""
    draft, own = store(root) + "/" + files.unique(layout.NEW), files.unique(name + "-")
    os.mkdir(files.native(draft), 0o700)
    files.create(draft + "/" + PULSE, b"")
    held = os.path.basename(hold(draft, holder))
    folder = store(root) + "/" + own
    os.rename(files.native(draft), files.native(folder))
    if files.mark("{}/{}.{}".format(store(root), key, number), own) == own:
        return folder + "/" + held
    _discard(folder)
    return None


def hold(folder: str, holder: str) -> str:
    """Keep `gc` from a folder until the returned mark is removed or its shard has ended."""
    path = folder + "/" + files.unique(_HOLD)
    files.mark(path, holder)
    return path


def holder(attempt_folder: str, shard: int) -> str:
    """Name a shard by where its exit record will be, relative to the folder of runs."""
    return "/".join(layout.numbered(attempt_folder, layout.EXIT, shard).split("/")[-3:])


def retire(folder: str) -> None:
    files.mark(folder + "/" + _RETIRED, "yes")


def is_retired(folder: str) -> bool:
    return files.read_mark(folder + "/" + _RETIRED) is not None


def remove_caches(root: str, older_than: float, dry_run: bool) -> List[str]:
    """Remove the caches that nobody holds and that are old or of no use, and return their names."""
    names = files.names(store(root)) if files.exists(store(root)) else []
    removed = []
    for name in filter(_FOLDER.match, names):
        folder = store(root) + "/" + name
        with contextlib.suppress(OSError):  # another gc was first, or the disk cannot tell
            if not _is_spent(folder, older_than) or _is_held(root, folder):
                continue
            if not dry_run:
                retire(folder)
                if _is_held(root, folder):
                    continue
                _discard(folder)
            removed.append(name)
    for turn in () if dry_run else filter(_TURN.match, names):
        with contextlib.suppress(OSError):
            if _folder_of(root, turn) is None:
                files.remove(store(root) + "/" + turn)
    return removed


def _is_spent(folder: str, older_than: float) -> bool:
    end, pulse = files.read_mark(folder + "/" + END) or "", folder + "/" + PULSE
    if not end.startswith(READY) or is_retired(folder) or not files.exists(pulse):
        return True
    return max(time.time() - files.status(pulse).st_mtime, 0) >= older_than


def _is_held(root: str, folder: str) -> bool:
    """Whether a shard may still use the folder. Time is no sign, since a job can be suspended."""
    for name in files.names(folder):
        record = files.read_mark(folder + "/" + name) if name.startswith(_HOLD) else None
        if record:
            run = layout.run(root, record.partition("/")[0])
            ends = (layout.run(root, record), run + "/" + layout.COLLECTED)
            if files.exists(run) and not any(map(files.exists, ends)):
                return True
    return False


def _discard(folder: str) -> None:
    """Rename first, so that nobody ever sees half a cache."""
    doomed = os.path.dirname(folder) + "/" + files.unique(layout.OLD)
    os.rename(files.native(folder), files.native(doomed))
    files.remove(doomed)
