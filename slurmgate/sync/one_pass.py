"""One pass of `sync`, in numbered steps.

A pass may die after any line, so it writes each intent to the journal before it acts, and every act
can be repeated. Trouble with one run, one pull request or the forge is reported, and the pass goes
on with the rest.
"""

import contextlib
import functools
import math
import re
import time
import traceback
from collections.abc import Callable, Iterator
from typing import TypeVar

import trio
from attrs import evolve, field, frozen

from slurmgate import backends, forge
from slurmgate.backends.connections import Connections
from slurmgate.config.lanes import EVENTS
from slurmgate.config.project import FILE, fill
from slurmgate.controller import inspection, trust
from slurmgate.controller.context import Context
from slurmgate.controller.controller import Controller
from slurmgate.forge.client import Forge
from slurmgate.forge.transport import UnclearError
from slurmgate.mirror import Mirror
from slurmgate.model.approval import Approval
from slurmgate.model.clusters import Cluster, Machine
from slurmgate.model.errors import InfrastructureError, InputError, RefusedError, SlurmgateError
from slurmgate.model.request import Invocation
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.sync import asking, decision, trusted, wording
from slurmgate.sync.folder import Folder
from slurmgate.sync.journal import Journal
from slurmgate.sync.runs import Runs
from slurmgate.sync.values import ERROR, PENDING, Entry, SuiteState, Target, Wishes, digest

T = TypeVar("T")

_FORGE_PATIENCE = 5.0  # the next pass asks again
_MAX_UNANSWERED = 3  # calls in a row, after which the forge is left alone
_LONGEST_STEP = 1800.0
_AT_ONCE = 16
_TIDY_EVERY = 3600.0


@frozen(kw_only=True)
class Settings:
    """Each field is the flag or the variable of that name."""

    cluster: Cluster
    repository: str | None
    api_url: str | None
    branch: str
    state: str | None
    max_active: int
    dry_run: bool
    forge_token: str | None = field(repr=False)
    signing_key: str | None = field(repr=False)


class Report:
    """Says what a pass did, and keeps the exit code of the first thing that it could not do."""

    def __init__(self, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self._say, self._warn, self.exit_code = say, warn, 0

    def say(self, line: str) -> None:
        self._say(printable(line))

    def problem(self, subject: object, error: SlurmgateError) -> None:
        self._warn(printable(f"{subject}: {error}"))
        self.exit_code = self.exit_code or error.exit_code

    @contextlib.contextmanager
    def going_on(self, subject: object) -> Iterator[list[SlurmgateError]]:
        """Report the block's failure and do not raise it. The list that is yielded gets it."""
        failures: list[SlurmgateError] = []
        try:
            with trio.fail_after(_LONGEST_STEP):
                yield failures
        except SlurmgateError as error:
            failures.append(error)
        except (trio.TooSlowError, OSError) as error:
            failures.append(InfrastructureError(str(error) or "It took too long."))
        except Exception:  # noqa: BLE001 (a bug that one commit brings out must not stop the rest)
            traceback.print_exc()
            failures.append(SlurmgateError("This is a bug in slurmgate. Please report it."))
        for failure in failures:
            self.problem(subject, failure)


async def sync(settings: Settings, invocation: Invocation, report: Report) -> None:
    _check(settings, invocation)
    address = forge.locate(settings.repository, settings.api_url, invocation.forge_defaults)
    mirror = Mirror(address.clone_url, settings.branch, settings.state, settings.forge_token)
    folder = Folder(mirror.state, address.repository)
    # The config comes from the mirror, whichever commit a workflow was started for.
    invocation = evolve(invocation, ci_sha=None, ci_job=None)
    client = forge.connect(address, settings.forge_token, _FORGE_PATIENCE)
    with client, folder.locked() as is_alone:
        if not is_alone and not settings.dry_run:
            report.say("Another pass is under way.")
            return
        async with open_tasks() as tasks:
            connections = Connections(tasks)
            try:
                # 1. Fetch, and read the config. It says where on the cluster the runs are.
                tip, is_fresh = await _fetch(mirror, report)
                check = functools.partial(backends.create, connections=connections)
                check(settings.cluster)
                config = trusted.read(mirror, tip, settings.cluster, check)
                site = config.config.clusters.get(settings.cluster.backend)
                cluster = fill(settings.cluster, site)

                async def open_runs(cluster: Cluster) -> tuple[Runs, Journal]:
                    context = Context(cluster, connections, invocation, folder.records)
                    context.leaves_runs_going = True
                    controller = Controller(context, tasks)
                    runs = Runs(context, controller, mirror, folder, settings.signing_key)
                    workspace = await inspection.permanent_workspace(runs.backend)
                    return runs, Journal(workspace, address.repository)

                runs, journal = await open_runs(cluster)
                busy = folder.busy_root()
                if is_moving := busy not in (None, journal.root):
                    report.say(f"The remote root has changed. The runs in {busy} end first.")
                    assert isinstance(cluster, Machine)
                    runs, journal = await open_runs(evolve(cluster, remote_root=busy))
                await _Pass(settings, client, config, is_fresh, runs, journal, report).make(
                    is_moving
                )
            finally:
                connections.close_all()


def _check(settings: Settings, invocation: Invocation) -> None:
    if not isinstance(settings.cluster, Machine):
        raise InputError(
            f"The {settings.cluster.backend} back end has no lasting disk for the journal of sync. "
            "Use slurm or host."
        )
    if invocation.unreviewed_pipeline or invocation.pull_request_sign:
        raise RefusedError(
            "This is a pull-request or merge-request pipeline, so the change itself could have "
            "written this command. Run sync from cron, or on a schedule of a protected branch."
        )
    if not settings.forge_token and not settings.dry_run:
        raise InputError(f"sync needs a token to post statuses. Set {forge.TOKEN_VARIABLE}.")
    trust.parse_signing_key(settings.signing_key)


async def _fetch(mirror: Mirror, report: Report) -> tuple[str, bool]:
    """Return the trusted tip, and whether it is fresh. An old one will do to advance the runs."""
    try:
        return await trio.to_thread.run_sync(mirror.fetch), True
    except (InfrastructureError, InputError) as error:
        if not mirror.git_dir.is_dir() or (tip := mirror.tip(mirror.branch)) is None:
            raise
        report.problem("the repository", error)
        return tip, False


class _Pass:
    def __init__(
        self,
        settings: Settings,
        client: Forge,
        config: trusted.Trusted,
        may_start: bool,
        runs: Runs,
        journal: Journal,
        report: Report,
    ) -> None:
        self._settings, self._forge, self._trusted = settings, client, config
        self._may_start, self._runs, self._journal = may_start, runs, journal
        self._report, self._mirror = report, runs.mirror
        self._unanswered = 0
        self._current: set[str] | None = None  # all tips and heads, if the forge told them

    async def make(self, is_moving: bool) -> None:
        """`is_moving` says that new runs belong in another remote root than this journal's."""
        journal, report = self._journal, self._report

        # 2. Read the journal first, so that no entry is newer than the forge's word.
        if not self._settings.dry_run and not await journal.lock():
            report.say("Another pass is under way.")
            return
        await journal.read()
        for key, why in journal.unreadable.items():
            report.problem(key, InfrastructureError(why))
        if broken := self._trusted.broken:
            report.problem(self._trusted.branch, InputError(broken))
        elif not any(map(self._trusted.suites_on, EVENTS)):
            report.say(f'No suite in {FILE} has on = ["push"] or on = ["pull_request"].')

        # 3. Ask the forge what should run.
        wishes = await self._wishes()
        if self._settings.dry_run:
            self._describe(wishes)
            return

        # 4. Cancel what is no longer wanted, and advance the rest. They share their queries.
        async with open_tasks() as tasks:
            slots = trio.CapacityLimiter(_AT_ONCE)
            for entry in self._open_entries:
                tasks.start_soon(self._attend, entry, decision.why_cancel(entry, wishes), slots)
        await self._tell_forge()

        # 5. Start what is due, as far as there are places.
        for target in () if is_moving else self._due(wishes):
            if not decision.free_places(journal.entries.values(), self._settings.max_active):
                report.say(f"{target}: waits for a place")
                continue
            with report.going_on(target):
                await self._begin(target)
            await self._tell_forge(only=target.sha)

        # 6. Once an hour, take up the runs that the journal has lost, and remove what is old.
        if abs(time.time() - journal.memory.tidied_at) > _TIDY_EVERY:
            with report.going_on("looking for lost runs"):
                await self._adopt_strays()
            with report.going_on("removing what is old"):
                await self._tidy()
        with report.going_on("--state"):
            self._runs.folder.note_busy_root(journal.root if self._open_entries else None)

    @property
    def _open_entries(self) -> list[Entry]:
        return [entry for entry in self._journal.entries.values() if not entry.ended]

    def _due(self, wishes: Wishes) -> list[Target]:
        due = decision.due(wishes, self._journal.entries.values()) if self._may_start else []
        return [
            t for t in due if self._trusted.suites_for(t) and t.key not in self._journal.unreadable
        ]

    # Asking the forge.

    async def _ask(self, call: Callable[..., T], *arguments: object) -> T:
        if self._unanswered >= _MAX_UNANSWERED:
            raise InfrastructureError(
                "The forge does not answer, so this is left to the next pass."
            )
        try:
            answer = await trio.to_thread.run_sync(call, *arguments)
        except UnclearError:
            self._unanswered += 1
            raise
        self._unanswered = 0
        return answer

    async def _wishes(self) -> Wishes:
        rules, repository = self._trusted.rules, self._forge.address.repository
        tips = [
            Target(repository=repository, sha=sha, branch=branch)
            for branch in rules.branches
            if (sha := self._mirror.tip(branch))
        ]
        running = [e.target for e in self._open_entries if e.target.pull_request is not None]
        wishes: Wishes | None = Wishes()
        if running or self._trusted.suites_on("pull_request"):
            wishes = None

            def on_problem(number: int, error: SlurmgateError) -> None:
                self._report.problem(f"pull request {number}", error)

            with self._report.going_on("the pull requests"):
                asked = (self._forge, rules, self._journal.memory, running, time.time(), on_problem)
                wishes, memory = await self._ask(asking.approved_pull_requests, *asked)
                if not self._settings.dry_run:
                    await self._journal.remember(memory)
        if wishes is None:
            return Wishes(targets=tuple(tips))
        self._current = {tip.sha for tip in tips} | set(filter(None, wishes.heads.values()))
        return evolve(wishes, targets=(*tips, *wishes.targets))

    async def _admission(self, target: Target) -> Approval | None:
        """Ask afresh for a pull request's approval, and fetch its commit."""
        if (number := target.pull_request) is None:
            return None
        approval = await self._ask(self._forge.approval, number, self._trusted.rules, target.sha)
        if asking.target_of(approval) != target:
            raise RefusedError("Its approval has been deleted, edited or replaced.")
        if await trio.to_thread.run_sync(self._mirror.fetch_pull_request, number) != target.sha:
            raise InfrastructureError("The repository does not have the approved head yet.")
        return approval

    # One run.

    async def _begin(self, target: Target) -> None:
        """Write a target's entry, and then submit its run."""
        journal, runs, key = self._journal, self._runs, target.key
        newest = max((each.created_at for each in journal.entries.values()), default=0)
        entry = Entry(
            target=target,
            created_at=max(time.time(), math.nextafter(newest, math.inf)),
            changed_at=time.time(),
            config=self._trusted.tip,
            suites={},
            no_reuse=decision.is_repeat(target, journal.entries.values()),
        )

        # The journal may have been lost. Then the run itself or its statuses show that it began.
        statuses = await self._ask(self._forge.statuses, target.sha)
        posted, run = wording.states_of(key, statuses), await runs.find(key)
        is_pending = any(each.state == PENDING for each in posted.values())
        if run and run.first_plan and (is_pending or not posted):
            await self._step(runs.adopt(entry, run), is_new=True)
            return
        if posted:
            entry = evolve(entry, suites=posted)
            lost = "The cluster has lost this run."
            await self._step(evolve(entry, withdrawn=lost * is_pending, ended=not is_pending), True)
            return

        # With a broken config there is no entry, so the target runs once that is mended.
        names = self._trusted.suites_for(target)
        if broken := self._trusted.broken:
            if target.sha not in decision.by_commit(journal.entries.values()):
                for status in (wording.status(n, SuiteState(ERROR, broken), None) for n in names):
                    if statuses.get(status.context) != status:
                        await self._ask(self._forge.post_status, target.sha, status)
            return

        try:
            approval = await self._admission(target)
        except RefusedError as error:  # it has changed since it was last asked about
            self._report.say(f"{target}: {error}")
            answers = {
                n: a for n, a in journal.memory.answers.items() if n != str(target.pull_request)
            }
            await journal.remember(evolve(journal.memory, answers=answers))
            return
        await self._step(await runs.plan(entry, names, approval), True, approval)

    async def _attend(self, entry: Entry, why: str | None, slots: trio.CapacityLimiter) -> None:
        async with slots:
            with self._report.going_on(entry.target):
                await self._step(evolve(entry, withdrawn=entry.withdrawn or why or ""))

    async def _step(
        self, entry: Entry, is_new: bool = False, approval: Approval | None = None
    ) -> None:
        """Take a run as far as it can go now. Each state is saved before it is acted on."""
        runs, before = self._runs, entry
        if is_new:
            await self._save(entry)
        if not entry.ended and not entry.withdrawn:
            with self._report.going_on(entry.target) as failures:
                if entry.submitted:
                    entry = await runs.advance(entry)
                if not (entry.submitted or entry.ended or entry.withdrawn):
                    entry = await self._submit(entry, approval)
            for failure in failures:
                entry = evolve(entry, trouble=decision.short(str(failure)))
            if entry.trouble and not failures:
                self._report.problem(entry.target, InfrastructureError(entry.trouble))
        entry = decision.with_time(before, entry, time.time())
        if entry.withdrawn and not entry.ended:
            runs.folder.require_intact()
            with self._report.going_on(entry.target):  # a full disk must not keep a job alive
                await self._save(entry)
            entry = evolve(await runs.cancel(entry), changed_at=time.time())
        await self._save(entry)

    async def _submit(self, entry: Entry, approval: Approval | None) -> Entry:
        if not self._may_start:
            raise InfrastructureError("It cannot be submitted until the repository can be fetched.")
        try:
            if time.time() - entry.changed_at > decision.KEEP:  # gc may have had its run since
                raise RefusedError("It was left unfinished for too long.")
            if not trusted.is_on_branch(self._mirror, entry.config, self._trusted.tip):
                raise RefusedError(f"Its config is no longer on {self._trusted.branch}.")
            approval = approval or await self._admission(entry.target)
        except RefusedError as error:
            return evolve(entry, withdrawn=decision.short(f"Cancelled. {error}"))
        return await self._runs.submit(entry, approval)

    async def _save(self, entry: Entry) -> None:
        self._runs.folder.require_intact()
        with contextlib.suppress(OSError):  # the end of the pass tries again, and reports it
            self._runs.folder.note_busy_root(self._journal.root)
        before = self._journal.entries.get(entry.target.key)
        await self._journal.write(entry)
        if before is None:
            self._report.say(f"{entry.target}: run {entry.target.key}")
        for name, state in entry.suites.items():
            if state != before.suites.get(name) if before else state.state != PENDING:
                self._report.say(f"{entry.target}: {name}: {state.state}. {state.text}")

    # Telling the forge.

    async def _tell_forge(self, only: str | None = None) -> None:
        """Post what differs from what the forge was last told, for one commit or for all."""
        journal, report = self._journal, self._report
        for sha, group in decision.by_commit(journal.entries.values()).items():
            statuses = [
                wording.status(name, decision.shown(entry)[name], entry.target.key)
                for name, entry in decision.speakers(group).items()
            ]
            told = digest(repr(statuses), [(each.target.key, each.ended) for each in group])
            if only in (None, sha) and group[-1].told != told:
                with report.going_on(f"the statuses of {sha[:12]}"):
                    posted = await self._ask(self._forge.statuses, sha)
                    await journal.require_lock()
                    for status in statuses:
                        if posted.get(status.context) != status:
                            await self._ask(self._forge.post_status, sha, status)
                    await journal.write(evolve(group[-1], told=told))
        for number, entry in decision.newest_by_pull_request(journal.entries.values()).items():
            if only in (None, entry.target.sha) and entry.commented != digest(
                text := wording.comment(entry)
            ):
                with report.going_on(f"the comment on pull request {number}"):
                    await self._ask(self._forge.keep_comment, number, text)
                    await journal.write(evolve(entry, commented=digest(text)))

    # The rest.

    async def _adopt_strays(self) -> None:
        """Follow a run that has no entry and a pending status, though it is no longer wanted."""
        journal, runs, repository = self._journal, self._runs, self._forge.address.repository
        for status in await runs.controller.list():
            key, source = status.run_key, status.source
            if not source or key in journal.entries or key in journal.unreadable:
                continue
            target = Target(repository=repository, sha=source.sha, branch=source.branch)
            if re.fullmatch(r".*-[0-9]{1,20}|", source.comment_url or "") and source.repository:
                target = asking.target_of(source)
            if (target.key, target.repository) != (key, repository):
                continue
            posted = wording.states_of(key, await self._ask(self._forge.statuses, source.sha))
            if any(each.state == PENDING for each in posted.values()) and (
                run := await runs.find(key)
            ):
                entry = Entry(
                    target=target,
                    created_at=status.created_at or 0,
                    changed_at=time.time(),
                    config=self._trusted.tip,
                    suites={},
                )
                await self._step(runs.adopt(entry, run), is_new=True)
                await self._tell_forge(only=target.sha)

    async def _tidy(self) -> None:
        journal, runs = self._journal, self._runs
        await journal.remember(evolve(journal.memory, tidied_at=time.time()))
        runs.folder.tidy({entry.target.key for entry in self._open_entries})
        if self._current is not None and self._may_start:
            for entry in decision.forgettable(journal.entries.values(), self._current, time.time()):
                await journal.forget(entry.target.key)
        wanted = {e.target.pull_request for e in self._open_entries if e.target.pull_request}
        await trio.to_thread.run_sync(self._mirror.forget_pull_requests, wanted)
        if removals := await runs.controller.gc(older_than=decision.KEEP):
            self._report.say(f"Removed {len(removals)} old runs and cached files.")

    def _describe(self, wishes: Wishes) -> None:
        """Say what a pass would do. A run that is found to have ended would free its place too."""
        say, staying = self._report.say, []
        for entry in self._open_entries:
            if why := entry.withdrawn or decision.why_cancel(entry, wishes):
                say(f"{entry.target}: would cancel {entry.target.key}. {why}")
            else:
                say(f"{entry.target}: would follow {entry.target.key}")
                staying.append(entry)
        places = decision.free_places(staying, self._settings.max_active)
        due = [] if self._trusted.broken else self._due(wishes)
        for target in due[:places]:
            suites = ", ".join(self._trusted.suites_for(target))
            say(f"{target}: would run {suites} as {target.key}")
        for target in due[places:]:
            say(f"{target}: would wait for a place")
        if not due and not self._open_entries:
            say("Nothing is due.")
