"""Lists all runs under a remote root, hundreds of them in each round trip."""

import contextlib

from attrs import frozen

from slurmgate.model.errors import InfrastructureError
from slurmgate.model.observations import Snapshot
from slurmgate.workspace.folders import RunFolder, Workspace, _snapshot, _StoredRun, _Watched

_MAX_RUNS = 100_000


@frozen
class ListedRun:
    key: str
    idle: float  # seconds since a controller or a job last touched it
    run: RunFolder | None = None  # None if it is damaged, or too large for the listing
    last_attempt: Snapshot | None = None


@frozen
class _Entry:
    key: str
    idle: float
    run: _StoredRun | None = None
    last: _Watched | None = None


async def list_runs(workspace: Workspace) -> list[ListedRun]:
    listed: list[ListedRun] = []
    page: list[_Entry]
    while page := await workspace.agent.ask(
        list[_Entry], "list_runs", workspace.root, listed[-1].key if listed else ""
    ):
        listed += [_read(workspace, entry) for entry in page]
        if len(listed) > _MAX_RUNS:
            raise InfrastructureError(f"There are over {_MAX_RUNS} runs in {workspace.root}.")
    return listed


def _read(workspace: Workspace, entry: _Entry) -> ListedRun:
    if entry.run:
        with contextlib.suppress(InfrastructureError):
            run = workspace._folder(entry.key, entry.run)
            last = _snapshot(entry.last) if entry.last else None
            return ListedRun(entry.key, entry.idle, run, last)
    return ListedRun(entry.key, entry.idle)
