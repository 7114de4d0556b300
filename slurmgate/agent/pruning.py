"""Clears an ended attempt's folder of what nobody needs any longer."""

import contextlib
import json
import os
from typing import List, Optional

from . import files, layout
from .harvest import walk


def prune(folder: str, shards: int, patterns: Optional[List[str]]) -> None:
    """Clear an ended attempt of all but its records and the files that a later collection needs.

    With no patterns at all, its trees stay whole.
    """
    files.remove(folder + "/secrets")
    _remove_unmasked_reports(folder, shards)
    run_folder = os.path.dirname(folder)
    for name in os.listdir(files.native(run_folder)):
        if name.startswith(".staging-"):
            files.remove(run_folder + "/" + name)
    if patterns is None:
        return
    trees = {layout.work(folder, shard, shards) for shard in range(shards)}
    for name in os.listdir(files.native(folder)):
        path = folder + "/" + name
        if path in trees:
            _prune_tree(path, [found[0] for found in walk(path, patterns)])
        elif name in ("work", "agent.py") or name.startswith("scratch-"):
            files.remove(path)


def _remove_unmasked_reports(folder: str, shards: int) -> None:
    """A shard that was killed could not mask them, and nobody else knows its secrets."""
    try:
        spec = json.loads(files.read(folder + "/job.json", 4 << 20).decode())
    except (OSError, ValueError):
        return
    for shard in range(shards if spec.get("secrets") else 0):
        if files.read_mark("{}/note-{}".format(folder, layout.masked(shard))) is None:
            top = layout.work(folder, shard, shards)
            for path, _, _ in list(walk(top, spec["junit"])):
                with contextlib.suppress(OSError):
                    os.chmod(files.native(os.path.dirname(top + "/" + path)), 0o700)
                    files.remove(top + "/" + path)


def _prune_tree(top: str, wanted: List[str]) -> None:
    if not wanted:
        files.remove(top)
        return
    parents = {path[:at] for path in wanted for at, mark in enumerate(path) if mark == "/"}
    kept = parents.union(wanted)
    for parent in parents | {""}:
        with contextlib.suppress(OSError):
            for name in os.listdir(files.native(top + "/" + parent)):
                path = os.path.join(parent, files.wire(name))
                if path not in kept:
                    files.remove(top + "/" + path)
