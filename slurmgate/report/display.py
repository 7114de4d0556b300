"""Picks the display that suits where the output goes."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping

from slurmgate.report.ci import GitHub, GitLab
from slurmgate.report.outlet import Outlet
from slurmgate.report.plain import PlainDisplay

_FLUSH_SECONDS = 0.3  # seconds to wait for a stalled stream after a signal


@contextlib.contextmanager
def open_display(
    environment: Mapping[str, str],
    as_json: bool,
    interrupted: Callable[[], bool],
    bare: bool = False,
) -> Iterator[tuple[PlainDisplay, Outlet]]:
    """Yield the display and standard output. A `bare` display has no sections or live status."""
    colour = not environment.get("NO_COLOR")
    on_github, on_gitlab = (environment.get(n) == "true" for n in ("GITHUB_ACTIONS", "GITLAB_CI"))
    shared = os.path.sameopenfile(1, 2)
    # A pipe may lead to a pager or to tee, which write to the same screen.
    alone = shared or as_json or stat.S_ISREG(os.fstat(1).st_mode)
    capable = os.isatty(2) and environment.get("TERM", "dumb") != "dumb"
    status = None
    if capable and alone and not (bare or on_github or on_gitlab):
        from slurmgate.report import terminal

        status = terminal.StatusLine(2, colour)
    errors = Outlet(2, status)
    output = errors if shared else Outlet(1)
    log = errors if as_json else output
    display: PlainDisplay
    if status:
        display = terminal.Terminal(log, errors, colour, status)
    elif on_github and not bare:
        display = GitHub(log, colour, environment)
    elif on_gitlab and not bare:
        display = GitLab(log, log, colour)
    else:
        display = PlainDisplay(log, errors, colour)
    try:
        yield display, output
    finally:
        for outlet in dict.fromkeys((output, errors)):
            outlet.close(_FLUSH_SECONDS if interrupted() else None)
