"""Drafts: the folders in which attempts are prepared before they appear.

A draft is named `.staging-N-OWNER-...`, for the attempt that was next when it began and for the
controller's request (the owner). It is removed once that attempt exists, or when its owner asks
again because the agent died. Until then no other command touches it.
"""

import contextlib
import errno
import os
import re
from typing import List

from . import files, layout

_DRAFT = re.compile(re.escape(layout.DRAFT) + r"(?:(\d+)-)?")  # unnumbered in earlier releases


def begin(run_folder: str, owner: str) -> str:
    """Create an empty draft, and remove any that this owner began before."""
    names = files.names(run_folder)
    for name in names:
        if owner and _DRAFT.match(name) and owner in name.split("-"):
            discard(run_folder + "/" + name)
    sweep(run_folder)
    draft = layout.numbered(run_folder, layout.DRAFT, _latest(names) + 1)
    draft = files.unique("{}-{}-".format(draft, owner))
    os.mkdir(files.native(draft), 0o700)
    return draft


def take_over(draft: str) -> str:
    """Rename a draft, so that an earlier agent that is still running cannot change it.

    It is found by the start of its name, since an earlier try may have renamed it already.
    """
    run_folder, start = os.path.split(draft)
    mine = files.unique(draft + "-")
    for name in files.names(run_folder):
        if name == start or name.startswith(start + "-"):
            _rename(run_folder + "/" + name, mine)
    return mine


def sweep(run_folder: str) -> None:
    """Clear away the drafts of attempts that exist, and finish removals that were cut short."""
    names = files.names(run_folder)
    for name in names:
        draft = _DRAFT.match(name)
        if draft and int(draft.group(1) or 1) <= _latest(names):
            discard(run_folder + "/" + name)
    finish_discarding(run_folder)


def discard(path: str) -> None:
    """Remove a folder. It is renamed first, so that nobody sees it half removed."""
    doomed = os.path.dirname(path) + "/" + files.unique(layout.OLD)
    try:
        _rename(path, doomed)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        doomed = path  # a full disk can refuse a new name, and nothing else would make room
    files.remove(doomed)


def finish_discarding(folder: str) -> None:
    for name in files.names(folder):
        if name.startswith(layout.OLD):
            files.remove(folder + "/" + name)


def _rename(old: str, new: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # another command was first
        os.rename(files.native(old), files.native(new))


def _latest(names: List[str]) -> int:
    return max(layout.attempt_numbers(names), default=0)
