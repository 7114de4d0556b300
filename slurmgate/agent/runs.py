"""Run folders: create one exactly once, and add an attempt to it."""

import errno
import os
import re
import time
from typing import Any, Callable, Dict, Optional

from . import files, layout

MAX_RECORD = 1 << 20

# The agent's own text, which each attempt gets a copy of. The server sets it.
program = b""


def create_run(root: str, key: str, stop: Optional[str], record: bytes) -> Dict[str, Any]:
    """Create the run unless it exists, and return the one that does."""

    def fill(folder: str) -> None:
        files.create(folder + "/run.json", record)
        files.create(folder + "/lease", b"")
        files.create(folder + "/clock", b"")
        if stop:
            files.mark(folder + "/stop", stop)

    files.private_folder(files.native(root + "/runs"))
    existing = read_run(root, key)
    if existing is None:
        prepared = layout.run(root, files.unique(".new-"))
        os.mkdir(files.native(prepared), 0o700)
        _publish(prepared, layout.run(root, key), fill)
        existing = read_run(root, key)
    if existing is None:
        raise OSError(
            errno.EEXIST, "It exists, but slurmgate did not make it", layout.run(root, key)
        )
    return existing


def read_run(root: str, key: str) -> Optional[Dict[str, Any]]:
    folder = layout.run(root, key)
    try:
        record = files.read(folder + "/run.json", MAX_RECORD)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # Attending to a run submits the scripts in its folder.
    if os.stat(files.native(folder)).st_uid != os.getuid():
        raise OSError(errno.EPERM, "Another account owns it", folder)
    names = map(re.compile(r"attempt-(\d{1,2})$").match, os.listdir(files.native(folder)))
    return {
        "record": record.decode("ascii", "replace"),
        "attempts": sorted(int(name.group(1)) for name in names if name),
        "stop": files.read_mark(folder + "/stop"),
        "collected": files.read_mark(folder + "/collected") is not None,
    }


def publish_attempt(prepared: str, folder: str, contents: Dict[str, str]) -> None:
    """Turn a folder with a verified tree into an attempt, unless another controller was first."""

    def fill(target: str) -> None:
        files.create(target + "/agent.py", program)
        for name, text in contents.items():
            files.create(target + "/" + name, text.encode("utf-8", "surrogateescape"))
        files.mark(target + "/note-staged", repr(time.time()))

    _publish(prepared, folder, fill)


def _publish(prepared: str, folder: str, fill: Callable[[str], None]) -> None:
    try:
        fill(prepared)
        os.rename(files.native(prepared), files.native(folder))
    except OSError:
        files.remove(prepared)
        if not os.path.isdir(files.native(folder)):
            raise
