"""Watches an attempt's folder for what the job writes there."""

import contextlib
import hashlib
import os
import re
import time
from typing import Any, Dict, List, Optional, Set

from . import files, layout
from .runs import MAX_RECORD

_MAX_SMALL_FILE = 256 << 10
_MAX_ENTRIES = 8000
_PATIENCE = 40  # a pause grows by the time waited so far, divided by this
_LONGEST_PAUSE = 2.0
_STOP_EVERY = 1.0
_WATCHED = re.compile(
    r"({}|({})[\w.-]+|{}\d+\.0)$".format(
        "|".join(map(re.escape, (layout.CLAIM, layout.STOP, layout.IMAGE, layout.ENDED_JOBS))),
        "|".join((layout.STARTED, layout.EXIT, layout.NOTE)),
        layout.LOG,
    )
)

_watchers: Set[object] = set()


def watch(folder: str, seen: str, interval: float, timeout: float) -> Dict[str, Any]:
    """Return the attempt's state once its version differs from `seen` or the time is up.

    The pauses start at `interval` and grow, since each look costs calls to the file server.
    """
    began, stop_due = time.monotonic(), 0.0
    stop: Optional[str] = None
    me = object()
    _watchers.add(me)
    try:
        while True:
            waited = time.monotonic() - began
            names = _watched_names(folder)
            logs = _log_sizes(folder, names)
            if waited >= min(stop_due, timeout) or _version(names, stop, logs) != seen:
                stop = files.read_mark(os.path.dirname(folder) + "/" + layout.STOP)
                stop_due = waited + _STOP_EVERY
            version = _version(names, stop, logs)
            if version != seen or waited >= timeout:
                break
            pause = max(interval, min(interval + waited / _PATIENCE, _LONGEST_PAUSE))
            # However many runs share this agent, together they look at most 500 times a second.
            time.sleep(max(pause, len(_watchers) / 500))
    finally:
        _watchers.discard(me)
    values = _values(folder, [name for name in names if name not in logs])
    return {"version": version, "now": time.time(), "stop": stop, "logs": logs, "values": values}


def _version(names: List[str], stop: Optional[str], logs: Dict[str, int]) -> str:
    return hashlib.sha256(ascii((names, stop, logs)).encode()).hexdigest()[:16]


def _watched_names(folder: str) -> List[str]:
    return list(filter(_WATCHED.match, files.names(folder)))[:_MAX_ENTRIES]


def _log_sizes(folder: str, names: List[str]) -> Dict[str, int]:
    sizes = {}
    for name in names:
        if name.startswith(layout.LOG):
            with contextlib.suppress(OSError):
                sizes[name] = files.fresh_status(folder + "/" + name).st_size
    return sizes


def _values(folder: str, names: List[str]) -> Dict[str, str]:
    values = {}
    room = MAX_RECORD
    for name in names:
        path = folder + "/" + name
        try:
            if name.startswith(layout.EXIT) or name == layout.ENDED_JOBS:
                value = files.read(path, _MAX_SMALL_FILE).decode("ascii", "replace")
            else:
                value = files.read_mark(path) or ""
        except OSError as error:
            # The wrong kind of file reads as empty. A disk error must not look like that.
            if not files.is_wrong_kind(error):
                raise
            value = ""
        size = len(ascii(value))
        values[name] = value if size <= room else ""
        room -= len(ascii(values[name]))
    return values
