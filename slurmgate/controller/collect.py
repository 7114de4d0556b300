"""Brings one attempt's log, artifacts and test results into the output folder."""

import functools

import trio
from attrs import evolve

from slurmgate.agent import layout, trees
from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import Backend
from slurmgate.evidence import junit
from slurmgate.evidence.folder import ARTIFACTS, OutputFolder
from slurmgate.evidence.merged import MergedLog
from slurmgate.evidence.node_ids import NodeIds
from slurmgate.model.events import Notice
from slurmgate.model.observations import ShardTests
from slurmgate.model.plan import Plan
from slurmgate.model.result import Omission
from slurmgate.workspace.agent_client import Range, read_ranges
from slurmgate.workspace.artifacts import ArtifactFetcher, ShardFiles
from slurmgate.workspace.logs import LogReader
from slurmgate.workspace.timings import Durations

_MAX_REPORT = 1 << 20
_MAX_FILE_LIST = 32 << 20
_FILE_LIST_WAIT = 10.0


class Collection:
    def __init__(self, attempt: Attempt, output: OutputFolder) -> None:
        self.tests: dict[int, ShardTests] = {}
        self.durations = Durations()
        self._attempt, self._output = attempt, output
        self._merged = MergedLog(output, attempt.plan.shards, attempt.plan.limits.log_size)
        self.log = LogReader(attempt.folder, attempt.plan, self._merged.write, attempt.notify)
        self._files: ArtifactFetcher | None = None
        self._log_finished = False

    @property
    def omissions(self) -> list[Omission]:
        files = self._files.omissions if self._files else []
        return self.log.omissions + self._merged.omissions + files

    async def fetch_all(self, backend: Backend, wait_for_files: bool) -> None:
        """Fetch the rest of the log, and then the files. It can be cancelled and called again."""
        attempt = self._attempt
        if not self._log_finished:
            await self.log.finish(attempt.snapshot.logs)
            self._merged.finish()
            await self.log.append(backend.scheduler_log(attempt))
            self._output.end_log()
            self._log_finished = True
            if attempt.plan.keep_tree:
                self._name_kept_trees()
        await self._fetch_files(attempt.plan, wait_for_files)
        for name, path in backend.scheduler_reports(attempt).items():
            (report,) = await read_ranges(attempt.folder.agent, [Range(path, 0, _MAX_REPORT)])
            if report:
                self._output.write_report(name, report)

    def _name_kept_trees(self) -> None:
        attempt, shards = self._attempt, self._attempt.plan.shards
        started = sorted(attempt.snapshot.starts.keys() & range(shards))
        if not started and (shards > 1 or self._attempt.plan.scratch):
            return  # the job builds these trees
        paths = [layout.work(attempt.folder.path, shard, shards) for shard in started]
        first, *others = paths or [f"{attempt.folder.path}/{layout.WORK}"]
        more = f" (each other shard's is beside it, up to work-{started[-1]})" if others else ""
        attempt.notify(Notice(f"the tree is kept in {first}{more}"))

    def abandon(self, why: str) -> None:
        """Close the log, and record that the rest cannot be fetched."""
        self._merged.finish()
        self._output.end_log()
        self.log.omissions.append(Omission("*", f"all that had not been collected yet. {why}"))

    async def fetch_reports(self) -> None:
        """Fetch only the test reports, which is as much as a verdict needs."""
        plan = self._attempt.plan
        await self._fetch_files(
            evolve(plan, reports=evolve(plan.reports, artifacts=())), wait_for_files=False
        )

    async def _fetch_files(self, plan: Plan, wait_for_files: bool) -> None:
        snapshot, self.durations = self._attempt.snapshot, Durations()
        self._files = ArtifactFetcher(
            self._attempt.folder, plan, self._output, self._attempt.notify
        )
        for shard in sorted(snapshot.starts.keys() & range(plan.shards)):
            safe = not plan.workload.secrets or layout.masked(shard) in snapshot.notes
            files = await self._files.collect(
                shard,
                snapshot.exits.get(shard) if wait_for_files else None,
                unmasked=() if safe else plan.reports.junit,
            )
            if plan.reports.junit:
                self.tests[shard] = await self._read_reports(shard, files)
        await self._files.collect_the_rest()
        if any(tests.failures for tests in self.tests.values()):
            await self._add_node_ids(plan)

    async def _add_node_ids(self, plan: Plan) -> None:
        ids = NodeIds(await self._committed_paths(), plan.workload.workdir)
        for shard, tests in self.tests.items():
            named = tuple(evolve(each, node_id=ids.of(each.name)) for each in tests.failures)
            self.tests[shard] = evolve(tests, failures=named)

    async def _committed_paths(self) -> list[str]:
        """Read the attempt's list of files. No verdict rests on it, so it may be missing."""
        folder, kept = self._attempt.folder, bytearray()
        with trio.move_on_after(_FILE_LIST_WAIT):
            for offset in range(0, _MAX_FILE_LIST, _MAX_REPORT):
                piece = Range(f"{folder.path}/{layout.MANIFEST}", offset, _MAX_REPORT)
                kept += (await read_ranges(folder.agent, [piece]))[0] or b""
                if len(kept) < offset + _MAX_REPORT:
                    break
        try:
            entries = trees.decode_kept(bytes(kept)) or []
        except ValueError:  # the workload can write to it
            return []
        return [entry.path.decode(errors="replace") for entry in entries]

    async def _read_reports(self, shard: int, files: ShardFiles) -> ShardTests:
        plan = self._attempt.plan
        read = functools.partial(
            junit.read_shard,
            self._output.files,
            plan.reports.junit,
            files.found,
            {path: f"{ARTIFACTS}/{name}" for path, name in files.collected.items()},
            self._attempt.folder.run.record.committed_reports,
            self.durations.add,
        )
        tests = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        label = shard if plan.shards > 1 else None
        return evolve(
            tests, failures=tuple(evolve(failure, shard=label) for failure in tests.failures)
        )
