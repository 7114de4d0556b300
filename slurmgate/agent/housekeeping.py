"""Inspects, lists and removes what is under a remote root, for `preflight`, `list` and `gc`."""

import contextlib
import grp
import json
import os
import pwd
import re
import stat
import time
from typing import Any, Dict, List, Optional

from . import cache, files, layout, runs, watching

_LEFTOVER = re.compile(
    "({})[0-9a-f]{{16}}$".format(
        "|".join(map(re.escape, (layout.NEW, layout.OLD, layout.NEW_IMAGE)))
    )
)
# Only names of these forms were made by slurmgate.
_STORED = (
    ("source", layout.SOURCES, cache.KEPT),
    ("leftover", layout.SOURCES, cache.UPLOAD),
    ("image", layout.IMAGES, re.compile(r"[0-9a-f]{64}$")),
    ("leftover", layout.IMAGES, _LEFTOVER),
    ("pass", layout.PASSES, re.compile(r"[0-9a-f]{64}$")),
    ("leftover", layout.PASSES, _LEFTOVER),
    ("pass", layout.FAILURES, re.compile(r"[0-9a-f]{64}$")),
    ("leftover", layout.FAILURES, _LEFTOVER),
    ("timings", layout.TIMINGS, re.compile(r"[0-9a-f]{64}$")),
    ("leftover", layout.TIMINGS, _LEFTOVER),
    ("leftover", layout.BUILT_CACHES, _LEFTOVER),
    ("leftover", layout.RUNS, _LEFTOVER),
)
_APPROVED_SCOPE = re.compile(r"approved-[0-9a-f]{32}$")
_PAGE = 5000
_PAGE_BYTES = 1 << 20


def inspect_root(root: str) -> Dict[str, Any]:
    """Test the root by writing to it: permissions do not show quotas or read-only mounts."""
    runs = files.private_folder(files.native(root + "/" + layout.RUNS))
    probe = layout.run(root, files.unique(layout.NEW))
    try:
        os.mkdir(files.native(probe))
        files.create(probe + "/file", b"x" * 4096)
        files.mark(probe + "/mark", "value")
    finally:
        files.remove(probe)
    disk = os.statvfs(runs)
    no_exec = bool(disk.f_flag & getattr(os, "ST_NOEXEC", 0))
    exposed = _open_to_others(files.native(root))
    return {"free": disk.f_bavail * disk.f_frsize, "noexec": no_exec, "exposed": exposed}


def _open_to_others(folder: str) -> Optional[str]:
    """Find the nearest folder, from this one up, in which another account can rename files."""
    status = os.stat(folder)
    writers = stat.S_IWOTH | (0 if _is_own_group(status.st_gid) else stat.S_IWGRP)
    if status.st_uid not in (0, os.getuid()) or (
        status.st_mode & writers and not status.st_mode & stat.S_ISVTX
    ):
        return files.wire(folder)
    return None if folder == "/" else _open_to_others(os.path.dirname(folder))


def _is_own_group(gid: int) -> bool:
    try:
        group, name = grp.getgrgid(gid), pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return False
    return group.gr_name == name and set(group.gr_mem) <= {name}


def list_runs(root: str, after: str, brief: bool = False) -> List[Dict[str, Any]]:
    """List a page of runs in key order, each with the state of its last attempt.

    If `brief`, a run that has stored its last status is listed by that alone.
    """
    page: List[Dict[str, Any]] = []
    room = _PAGE_BYTES
    for key in _names(root + "/" + layout.RUNS):
        if key <= after or key.startswith("."):
            continue
        status = runs.last_status(layout.run(root, key)) if brief else None
        entry = {"key": key, "idle": 0, "status": status} if status else _describe_run(root, key)
        if entry:
            size = len(json.dumps(entry))
            if size > _PAGE_BYTES:  # too large: the controller will ask for it separately
                entry, size = {"key": key, "idle": entry["idle"]}, len(key) + 50
            if size > room:
                break
            page.append(entry)
            room -= size
    return page


def _describe_run(root: str, key: str) -> Optional[Dict[str, Any]]:
    """Describe a run. Returns None if the folder is not one, or another gc just removed it."""
    folder = layout.run(root, key)
    try:
        idle = runs.idle_seconds(folder)
    except OSError:
        return None
    entry: Dict[str, Any] = {"key": key, "idle": idle}
    with contextlib.suppress(OSError):  # the controller sees the error when it asks separately
        run = runs.read_run(root, key)
        if run and run["attempts"]:
            entry["last"] = watching.watch(layout.attempt(folder, run["attempts"][-1]), "", 0, 0)
        entry["run"] = run
    return entry


def remove_run(root: str, key: str, nonce: str) -> bool:
    """Remove the run with this nonce, and never a later one of the same key.

    It is renamed first, so that nobody ever sees a run with half of its marks. Returns False if
    another gc was first.
    """
    doomed = layout.run(root, files.unique(layout.OLD))
    try:
        run = runs.read_run(root, key)
        if run is None or json.loads(run["record"])["nonce"] != nonce:
            return False
        os.rename(files.native(layout.run(root, key)), files.native(doomed))
    except FileNotFoundError:
        return False
    files.remove(doomed)
    return True


def list_stored(root: str) -> List[Dict[str, Any]]:
    """List cached sources, images, pull requests' scopes, and the leftovers of interrupted work."""
    in_scopes = [
        (kind, "/".join((layout.SCOPES, scope, folder)), pattern)
        for scope in _names(root + "/" + layout.SCOPES)
        for kind, folder, pattern in _STORED
        if folder == layout.IMAGES
    ]
    stored = []
    for kind, folder, pattern in (*_STORED, *in_scopes, ("scope", layout.SCOPES, _APPROVED_SCOPE)):
        for name in filter(pattern.match, _names(root + "/" + folder)):
            path = "{}/{}/{}".format(root, folder, name)
            with contextlib.suppress(OSError):
                status = files.status(path)
                if kind not in ("leftover", "scope") and not stat.S_ISREG(status.st_mode):
                    continue
                idle = time.time() - status.st_mtime
                stored.append({"kind": kind, "path": path, "size": status.st_size, "idle": idle})
    return stored[:_PAGE]


def _names(folder: str) -> List[str]:
    try:
        return files.names(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
