"""Removes from an attempt's folder what is no longer needed."""

import contextlib
import os
import stat
from typing import List, Optional, Sequence, Tuple

from . import drafts, files, globs, jobspec, layout
from .artifacts import walk


def prune(folder: str, shards: int, patterns: Optional[Sequence[str]]) -> None:
    """Clear an ended attempt of all but its records and the files that a later collection needs.

    If `patterns` is None, the trees are kept whole.
    """
    files.remove(folder + "/" + layout.SECRETS)
    _remove_unmasked_reports(folder, shards)
    drafts.sweep(os.path.dirname(folder))
    drafts.finish_discarding(folder)
    files.remove(folder + "/" + layout.SOURCES)
    if patterns is None:
        return
    files.remove(folder + "/" + layout.MANIFEST)  # first, since no workload starts without it
    trees = {layout.work(folder, shard, shards) for shard in range(shards)}
    for name in files.names(folder):
        path = folder + "/" + name
        if path in trees:
            _prune_tree(path, patterns)
        elif name in (
            layout.WORK,
            layout.INPUTS,
            layout.AGENT,
            layout.JOB_TIMINGS,
        ) or name.startswith(layout.SCRATCH):
            drafts.discard(path)


def prune_shard(folder: str, shard: int, shards: int, patterns: Sequence[str]) -> None:
    """Clear what one shard has finished with, while others may still run."""
    _prune_tree(layout.work(folder, shard, shards), patterns)
    drafts.discard(layout.scratch(folder, shard))


def _remove_unmasked_reports(folder: str, shards: int) -> None:
    """Remove the reports that a killed shard could not mask. Nobody else knows its secrets."""
    try:
        spec = jobspec.read(folder)
    except (OSError, ValueError):
        return
    for shard in range(shards if spec.secrets else 0):
        if files.read_mark(layout.note(folder, layout.masked(shard))) is None:
            top = layout.work(folder, shard, shards)
            for path, _, _ in list(walk(top, spec.junit)):
                with contextlib.suppress(OSError):
                    os.chmod(files.native(os.path.dirname(top + "/" + path)), 0o700)
                    files.remove(top + "/" + path)


def _prune_tree(top: str, patterns: Sequence[str]) -> None:
    """Remove what cannot match a pattern. What cannot be listed stays, so no report is lost."""
    if not patterns or not _is_folder(top) or not files.status(top).st_mode & stat.S_IRUSR:
        drafts.discard(top)
        return
    folders = [("", list(map(globs.begin, patterns)))]
    for folder, so_far in folders:  # the list grows as folders are found
        with contextlib.suppress(OSError):
            folders += _prune_folder(top, folder, so_far)
    for folder, _ in reversed(folders):
        with contextlib.suppress(OSError):  # only empty folders go
            os.rmdir(files.native(top + "/" + folder))


def _prune_folder(
    top: str, folder: str, so_far: List[globs.PartialMatch]
) -> List[Tuple[str, List[globs.PartialMatch]]]:
    """Prune one folder, and return its subfolders that may hold a match."""
    native = files.native(top + "/" + folder)
    mode = stat.S_IMODE(os.lstat(native).st_mode)
    if not mode & stat.S_IWUSR:  # a workload may have made it read-only
        os.chmod(native, mode | stat.S_IWUSR)
    below = []
    for name in files.names(top + "/" + folder):
        path = folder + name
        progress = [each.after(name) for each in so_far]
        if any(each.is_match() for each in progress):
            continue
        with contextlib.suppress(OSError):
            if any(each.positions for each in progress) and _is_folder(top + "/" + path):
                below.append((path + "/", progress))
            else:
                files.remove(top + "/" + path)
    return below


def _is_folder(path: str) -> bool:
    """Never true of a link. A disk that cannot tell raises an error."""
    try:
        return stat.S_ISDIR(files.status(path).st_mode)
    except FileNotFoundError:
        return False
