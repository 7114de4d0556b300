"""Find the run that a command is about: the one that its flags name, or the one started here."""

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from slurmgate.cli import execute, values
from slurmgate.config.prepare import checked_key
from slurmgate.controller.controller import Controller
from slurmgate.controller.records import LocalRecord, Origin, Records
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.result import Outcome, Status

_NOTHING_RENTED = ("slurm", "host")


def existing_run(flags: values.Flags, to_end_it: bool = False) -> tuple[Cluster, str] | None:
    """Return the run's cluster and key. The cluster is asked only to choose among several."""
    records, origin = Records(), Origin(os.path.realpath("."), values.invocation().ci_job)
    if (key := flags["run_key"]) is None:
        record = records.current(origin, functools.partial(_ended, flags, to_end_it))
        if record is None:
            return None
        key = record.run_key
    else:
        output = flags.get("output") and Path(os.path.abspath(flags["output"]))
        named = values.cluster(flags) if values.is_addressed(flags) else None
        record = records.find(checked_key(key), origin, named, output)
    return values.recorded_cluster(flags, record), key


def required_run(flags: values.Flags) -> tuple[Cluster, str]:
    if (found := existing_run(flags)) is None:
        raise InputError("No run was started from this folder. Name one with --run-key.")
    return found


def is_over(status: Status, backend: str, to_end_it: bool) -> bool:
    """Whether a command may pass over this run.

    `finalize` may not while a machine may still be rented, or a controller may submit again.
    """
    may_submit = status.outcome is None or status.outcome is Outcome.INFRASTRUCTURE
    may_go_on = may_submit or backend not in _NOTHING_RENTED
    return status.state == "ended" and not (to_end_it and may_go_on)


def _ended(
    flags: values.Flags, to_end_it: bool, records: Sequence[LocalRecord]
) -> list[LocalRecord]:
    """Those that their cluster shows as over. "Could not ask" is never "ended"."""
    ended: list[LocalRecord] = []

    async def ask(group: list[LocalRecord], controller: Controller) -> None:
        for record in group:
            if is_over(await controller.status(record.run_key), record.backend, to_end_it):
                ended.append(record)

    clusters = [values.recorded_cluster(flags, record) for record in records]
    for index, cluster in enumerate(clusters):
        if cluster not in clusters[:index]:
            group = [r for r, its in zip(records, clusters, strict=True) if its == cluster]
            with contextlib.suppress(SlurmgateError):
                execute.call(cluster, functools.partial(ask, group))
    return ended
