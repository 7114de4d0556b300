"""Runs one shard from its claim to its exit record.

    agent.py ATTEMPT_FOLDER NONCE JOB SHARD RESTARTS [CONFIRM...]

CONFIRM is a command that exits 0 if the scheduler still counts the job as running, 1 if it has
ended it, 3 if it has suspended it, and anything else if it cannot tell. With a shard's number as
one more argument, it answers for that shard.
"""

import contextlib
import itertools
import os
import sys
import time
from typing import Any, Dict, List, Optional

from .. import artifacts, commands, files, jobspec, lanes, layout, pruning, staging, trees
from ..manifest import ManifestEntry
from . import allocation, failures, gitdir, images, inheritance, modules, reports, startup, timings
from .attempt import NO_FOLDER, NOT_CHOSEN, NOT_WRITABLE, JobAttempt
from .caches import Caches, FailedBuildError, Surroundings
from .confinement import CannotConfineError, Folders, Sandbox
from .log import Log
from .runner import InterruptedJobError, Runner
from .scratch import Scratch
from .sidecar import Sidecar

_CONFIRM_PAUSES = (0, 0.5, 2, 5)
_SUSPENDED = 3
_INTERRUPTED = 143
_FOLLOWED_BY_A_CANCEL = ("cancel", "finalize", "controller_timeout", "fail_fast", "error")
_CANCEL_WAIT = 10.0


def main(arguments: List[str]) -> int:
    folder, nonce, job, shard, restarts, *confirm = map(files.wire, arguments)
    try:
        attempt = JobAttempt(folder, int(shard))
        scratch = Scratch(attempt)

        def claim_and_supervise() -> int:
            supervisor = ShardSupervisor(attempt, confirm, scratch)  # catches signals from now on
            refusal = attempt.admit(nonce, job, int(restarts))
            if refusal:
                print("slurmgate: not starting: " + refusal, file=sys.stderr)
                return NOT_CHOSEN
            return supervisor.supervise()

        return scratch.guard(claim_and_supervise)
    except (OSError, ValueError) as error:
        with contextlib.suppress(OSError):
            print("slurmgate: cannot use the run folder: {!a}".format(error), file=sys.stderr)
        return NO_FOLDER if isinstance(error, (FileNotFoundError, ValueError)) else NOT_WRITABLE


def _changed(how: str) -> InterruptedJobError:
    detail = "the staged tree is no longer the commit's, as after a purge of the remote root: "
    return InterruptedJobError("node_error", detail + how)


class ShardSupervisor:
    def __init__(self, attempt: JobAttempt, confirm: List[str], scratch: Scratch) -> None:
        self._scratch = scratch
        self._attempt, self._spec, self._confirm = attempt, attempt.spec, confirm
        self._log = Log(attempt.folder, attempt.shard, self._spec.log_segment)
        self._runner = Runner(attempt, self._log)
        shared = self._spec.sidecar
        self._sidecar = Sidecar(shared, self._runner) if shared else None
        self._caches = Caches(attempt, self._runner, self._log)
        self._secrets: Dict[str, str] = {}
        self._record: Dict[str, Any] = {"node": os.uname()[1], "started_at": time.time()}

    def supervise(self) -> int:
        try:
            status = self._run_workload()
            self._finish()
            self._copy_back(status)
            if status == 0:
                self._caches.require_unchanged()
                timings.require_unchanged(self._attempt)
            self._record["files"] = self._count_files()
            # A cancelled workload can exit, even with 0, before the signal gets here.
            confirmed = self._still_running()
            self._runner.check()
        except InterruptedJobError as interruption:
            return self._interrupt(interruption.cause, interruption.detail)
        except OSError as error:
            path = files.error_path(error) or "log"
            return self._interrupt("node_error", "{}: {}".format(error.strerror, path))
        except ValueError as error:  # report only the type, since the text may quote a secret
            detail = "the job's instructions are damaged ({})".format(type(error).__name__)
            return self._interrupt("node_error", detail)
        warned = self._runner.warning.account(status)
        if warned:
            return self._interrupt("time_limit", warned)
        self._write_record(cause="exited", code=status, confirmed=confirmed)
        if self._spec.fail_fast and (status or failures.reported(self._attempt)):
            self._attempt.stop("fail_fast")
            self._attempt.discard_secrets()
        self._clear_tree()
        return status

    def _interrupt(self, cause: str, detail: str) -> int:
        """Write the exit record and then end the workload. KILL may come before it has ended."""
        try:
            self._runner.drain()
            self._write_record(cause=cause, detail=detail[:500])
            if cause == "lease":
                self._attempt.stop(cause)
            if self._attempt.stop_cause():
                self._attempt.discard_secrets()
            if cause == "time_limit":
                (self._sidecar or self._runner).interrupt_processes()
        finally:
            self._finish()
        with contextlib.suppress(OSError):
            self._scratch.copy_back(lambda: None)
        if self._confirm and cause in _FOLLOWED_BY_A_CANCEL:
            self._runner.await_signal(_CANCEL_WAIT)  # exiting first would be recorded as a failure
        elif cause == "node_error":
            self._clear_tree()
        return _INTERRUPTED

    def _finish(self) -> None:
        if self._sidecar:
            self._sidecar.end()
        self._runner.end_processes()
        self._log.write(b"", last=True)
        attempt, patterns, secrets = self._attempt, self._spec.junit, self._secrets.values()
        if secrets and patterns and reports.mask(attempt.work, patterns, secrets):
            files.mark(layout.note(attempt.folder, layout.masked(attempt.shard)), "yes")

    def _copy_back(self, status: int) -> None:
        """A failed copy is an error of the node, unless a retry could then hide a failed test."""
        try:
            self._scratch.copy_back(self._runner.check)
        except OSError as error:
            if not status and not (self._scratch.has_reports and failures.reported(self._attempt)):
                raise
            self._log.note("not all files could be copied back: {}".format(error.strerror))

    def _clear_tree(self) -> None:
        """Prune this shard's tree, so that only the shards that are running take up space.

        It comes after the record, which a slow disk must not hold up. With one shard, or after a
        cancel, the controller is about to do the same.
        """
        attempt, spec = self._attempt, self._spec
        if spec.shards > 1 and not spec.keep_tree:
            with contextlib.suppress(OSError):
                pruning.prune_shard(attempt.folder, attempt.shard, spec.shards, spec.patterns)

    def _write_record(self, **fields: Any) -> None:
        if self._confirm:  # with no scheduler, such variables are not about this job
            fields["gpus"] = allocation.gpu_count(os.environ)
        if self._caches.used:
            fields["caches"] = self._caches.used
        self._attempt.record(dict(self._record, ended_at=time.time(), **fields))
        self._caches.release()

    def _run_workload(self) -> int:
        attempt = self._attempt
        self._secrets = attempt.take_secrets()
        self._log.mask(self._secrets.values())
        if os.statvfs(files.native(attempt.folder)).f_flag & getattr(os, "ST_NOEXEC", 0):
            raise InterruptedJobError("node_error", "the remote root is mounted noexec")
        entries = self._prepare_tree()
        gitdir.complete(attempt.work, entries)
        variables = self._variables()
        if not self._sidecar:  # which has the environment of its own container
            self._prepare_environment(variables, entries)
        if self._spec.confine:
            self._confine()
        argv, image = self._spec.argv, None
        if self._spec.image:
            image = images.ImagePreparer(self._spec.image, attempt, self._runner, self._log)
            status = image.prepare(variables, self._is_suspended)
            if status:
                self._record["detail"] = "the image build"
                return status
            self._record["image"] = image.sha256
        try:
            built = self._caches.prepare(
                Surroundings(entries, self._secrets, image, self._still_running)
            )
        except FailedBuildError as failure:
            self._record["detail"] = failure.what
            return failure.status
        variables.update(built)
        inputs = self._inputs()
        variables.update(inputs)
        if image:
            argv = image.enter(argv, variables, built)
        if self._sidecar:
            return self._sidecar.run(self._spec.setup + argv, variables, attempt.workdir)
        folders = self._folders(variables, [*built.values(), *inputs.values()])
        return self._runner.run(self._spec.setup + argv, variables, folders=folders)

    def _folders(self, variables: Dict[str, str], readable: List[str]) -> Optional[Folders]:
        """Return what the command gets of slurmgate's folders, if it is confined."""
        if not self._spec.confine:
            return None
        attempt = self._attempt
        given = [attempt.folder + "/" + name for name in (layout.SCRIPT, layout.JOB_TIMINGS)]
        writable = [attempt.work, variables["SLURMGATE_JOB_CACHE"]]
        return Folders(attempt.workdir, writable, [*readable, *filter(files.exists, given)])

    def _inputs(self) -> Dict[str, str]:
        """Check the needs' artifacts, and return the variable that names their folder."""
        folder, expected = self._attempt.folder, self._spec.inputs
        changed = lanes.changed_input(folder, expected)
        if changed:
            detail = "the artifacts of {} were changed or purged while the job was queued"
            raise InterruptedJobError("node_error", detail.format(changed))
        return {jobspec.INPUTS_VARIABLE: folder + "/" + layout.INPUTS} if expected else {}

    def _confine(self) -> None:
        """Have every command from now on run in a sandbox, or else refuse to go on."""
        attempt, spec, runner = self._attempt, self._spec, self._runner
        guard = layout.numbered(attempt.folder, layout.BASH_ENV, attempt.shard)
        read = [guard] if files.exists(guard) else []
        try:
            runner.sandbox = Sandbox(
                attempt.root, attempt.tmp, spec.mounts, runner.inherited, spec.export[1:], read
            )
        except CannotConfineError as error:
            raise InterruptedJobError("refused", str(error)) from None
        self._log.note("confined to the tree, the caches and the suite's mounts")

    def _prepare_tree(self) -> List[ManifestEntry]:
        """Build or check the shard's tree, since a purged file could hide a failing test."""
        attempt = self._attempt
        entries = trees.kept_entries(attempt.folder)
        if entries is None:
            raise _changed("the list of its files is missing or damaged")
        self._scratch.enter()
        if jobspec.is_packed(self._spec.scratch, self._spec.shards):
            difference = staging.unpack(attempt.folder, attempt.work, entries, self._runner.check)
        else:
            difference = trees.difference(attempt.work, entries)
        if difference:
            raise _changed(difference)
        return entries

    def _prepare_environment(self, variables: Dict[str, str], tree: List[ManifestEntry]) -> None:
        attempt, spec, runner = self._attempt, self._spec, self._runner
        builds = [word for cache in spec.caches for word in cache.argv]
        on_the_node = (spec.image.build or []) if spec.image else spec.argv + builds
        if spec.export:
            runner.inherited = inheritance.narrowed(runner.inherited, spec.export[1:])
        runner.inherited.pop(commands.INHERITED, None)
        new_login = spec.export[:1] == ["NONE"]
        words = spec.setup + on_the_node
        if new_login or modules.are_used(words, attempt.work, tree, not spec.confine):
            login = modules.read_login(runner, self._log, attempt.folder)
            if new_login or modules.are_in(login):
                runner.inherited = modules.merged(runner.inherited, login)
        guard = layout.numbered(attempt.folder, layout.BASH_ENV, attempt.shard)
        startup.tame(runner.inherited, variables, guard)

    def _variables(self) -> Dict[str, str]:
        cache = layout.scoped(self._attempt.root, self._spec.scope) + "/" + layout.CACHE
        os.makedirs(files.native(cache), mode=0o700, exist_ok=True)
        if self._spec.scope:
            files.touch(os.path.dirname(cache))  # gc removes a pull request's once it is long idle
        variables = dict(self._spec.variables, **self._secrets)
        variables["SLURMGATE_JOB_CACHE"] = cache
        variables["SLURMGATE_JOB_SHARD"] = str(self._attempt.shard)
        variables.update(timings.variables(self._attempt))
        for name in self._spec.work_variables:
            variables[name] = self._attempt.workdir
        return variables

    def _count_files(self) -> int:
        """Count the files to collect, so the controller can tell late files from missing ones."""
        found = artifacts.walk(self._attempt.work, self._spec.patterns)
        return sum(1 for _ in itertools.islice(found, self._spec.max_files))

    def _is_suspended(self, shard: str) -> bool:
        ask = [*self._confirm, shard]
        return bool(self._confirm) and self._runner.run(ask, {}, quiet=True) == _SUSPENDED

    def _still_running(self) -> bool:
        if not self._confirm:  # with no scheduler, a stop mark comes before any cancel
            cause = self._attempt.stop_cause()
            if cause:
                raise InterruptedJobError(cause)
            return True
        for pause in _CONFIRM_PAUSES:
            self._runner.sleep(pause)
            answer = self._runner.run(self._confirm, {}, quiet=True)
            if answer == 1:
                raise InterruptedJobError("signal")
            if answer == 0:
                return True
        return False
