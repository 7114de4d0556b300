"""What all commands of one controller share: its connections, back ends and local records."""

import functools
import os
import time
from pathlib import Path

import trio
from attrs import evolve

from slurmgate import backends
from slurmgate.backends.base import Backend
from slurmgate.backends.connections import Connections
from slurmgate.config import paths
from slurmgate.config.prepare import (
    Prepared,
    checked_key,
    prepare,
    prepare_lane,
    with_named_cluster,
)
from slurmgate.config.project import fill
from slurmgate.controller import pull_requests
from slurmgate.controller.records import LocalRecord, Origin, Records, settings_of
from slurmgate.model.clusters import Cluster
from slurmgate.model.request import Invocation, PathLike, Request
from slurmgate.workspace.staging import Tree, Trees


class Context:
    def __init__(
        self,
        cluster: Cluster,
        connections: Connections,
        invocation: Invocation,
        records: Records | None = None,
    ) -> None:
        self.cluster, self.invocation, self.records = cluster, invocation, records or Records()
        self._connections, self._trees = connections, Trees()
        self._backends: dict[str, Backend] = {}
        # For `sync`: a detached `run` waits for nothing, and no error or timeout cancels it.
        self.leaves_runs_going = False
        self._gate_slots = trio.CapacityLimiter(4)

    async def admit(self, request: Request, key: str) -> Prepared:
        """Pass the commit through the gate, and turn the request into a plan."""
        request = await self._with_approval(request)
        gate = functools.partial(prepare, self.cluster, request, self.invocation, key)
        prepared = await trio.to_thread.run_sync(
            gate, abandon_on_cancel=True, limiter=self._gate_slots
        )
        plan = prepared.plan
        if not (plan.exclude or plan.workload.workdir):
            return prepared  # its tree can be read later, while the connection opens
        tree = await self.read_tree(prepared)
        return evolve(prepared, plan=paths.with_listing(plan, tree.listing), tree=tree)

    async def admit_lane(self, request: Request, key: str) -> list[Prepared]:
        """As `admit`, for each suite of a lane. Their trees are read now: the record names them."""
        request = await self._with_approval(request)
        gate = functools.partial(prepare_lane, self.cluster, request, self.invocation, key)
        suites = []
        for each in await trio.to_thread.run_sync(
            gate, abandon_on_cancel=True, limiter=self._gate_slots
        ):
            tree = await self.read_tree(each)
            suites.append(evolve(each, plan=paths.with_listing(each.plan, tree.listing), tree=tree))
        return suites

    async def read_tree(self, prepared: Prepared) -> Tree:
        return prepared.tree or await self._trees.read(
            prepared.source, prepared.plan.exclude, prepared.git_from
        )

    def backend(self, cluster: Cluster) -> Backend:
        """Runs on one permanent cluster share its back end, and so its queries."""
        backend = self._backends.get(repr(cluster)) or backends.create(
            with_named_cluster(cluster), self._connections
        )
        if backend.keeps_workspace:
            self._backends[repr(cluster)] = backend
        return backend

    def recall(
        self, key: str, output: PathLike | None = None
    ) -> tuple[Cluster, LocalRecord | None]:
        """The run's local record, and the cluster with the settings that it was started with."""
        path = None if output is None else Path(os.path.abspath(output))
        record = self.records.find(checked_key(key), self._origin("."), self.cluster, path)
        return fill(self.cluster, record.cluster if record else None), record

    def new_record(
        self,
        key: str,
        cluster: Cluster,
        started_in: PathLike,
        output: PathLike | None,
        digest: str | None,
    ) -> LocalRecord:
        path = self.records.default_output(key, cluster, digest) if output is None else output
        return LocalRecord(
            run_key=key,
            origin=self._origin(started_in),
            backend=cluster.backend,
            settings=settings_of(cluster),
            output=os.path.abspath(path),
            digest=digest,
            started_at=time.time(),
        )

    async def _with_approval(self, request: Request) -> Request:
        ask = functools.partial(pull_requests.with_approval, request, self.invocation)
        if request.pull_request is None:
            return ask()
        return await trio.to_thread.run_sync(ask, abandon_on_cancel=True, limiter=self._gate_slots)

    def record_of_run(
        self, key: str, cluster: Cluster, request: Request, digest: str | None
    ) -> LocalRecord:
        """A new record, which remembers the seal if the same request has used this output."""
        record = self.new_record(key, cluster, request.controller_dir, request.output, digest)
        before = self.records.find(key, record.origin, cluster, Path(record.output))
        if before and (before.output, before.digest) == (record.output, digest):
            return evolve(record, seal=before.seal)
        return record

    def _origin(self, folder: PathLike) -> Origin:
        return Origin(os.path.realpath(folder), self.invocation.ci_job)
