"""Saves xpk's own reports on a workload in the attempt's folder, to be collected as evidence."""

import contextlib

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.xpk import commands, ownership
from slurmgate.backends.xpk.cloud import Cloud
from slurmgate.model.errors import InputError
from slurmgate.model.tasks import open_tasks
from slurmgate.workspace.agent_client import RemoteError

_REPORTS = {"xpk-workload-list.log": commands.list_workload, "xpk-inspector.log": commands.inspect}
_NOTE = "xpk-reported"
_KEPT = 500 << 10  # of each end; the evidence takes 1 MiB of a report


def paths(attempt: Attempt) -> dict[str, str]:
    return {name: f"{attempt.folder.path}/{name}" for name in _REPORTS}


async def write(cloud: Cloud, cluster: str, attempt: Attempt, timeout: float) -> None:
    """Write the reports once. A failed report records its error, and changes no outcome."""
    if _NOTE in attempt.snapshot.notes:
        return
    workload = ownership.name_of(attempt.plan.run_key)

    async def report(name: str, path: str) -> None:
        with contextlib.suppress(InputError, RemoteError):  # no xpk here, or no room there
            done = await cloud.run(_REPORTS[name](cloud.settings, cluster, workload), timeout)
            ending = "cut short" if done.status is None else f"exit status {done.status}"
            text = f"[slurmgate: {ending}]\n{done.stdout}{done.stderr}"
            await attempt.folder.agent.do("store", path, payload=shortened(text.encode()))

    async with open_tasks() as tasks:
        for name, path in paths(attempt).items():
            tasks.start_soon(report, name, path)
    with contextlib.suppress(RemoteError):
        await attempt.folder.note(_NOTE, "yes")
    await attempt.look()


def shortened(data: bytes) -> bytes:
    if (extra := len(data) - 2 * _KEPT) <= 0:
        return data
    return b"%s\n[slurmgate: left out %d bytes]\n%s" % (data[:_KEPT], extra, data[-_KEPT:])
