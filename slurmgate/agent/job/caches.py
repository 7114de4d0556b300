"""Finds each of a suite's caches, waits for the job that is building it, or builds it.

A build is given only what the cache's key covers. That is why one commit may use what another
built: the build would have been the same.
"""

import contextlib
import errno
import hashlib
import json
import os
import signal
from stat import S_IFDIR
from typing import Callable, Dict, List, NamedTuple, Optional

from .. import cachestore, files, layout
from ..jobspec import CacheSpec
from ..manifest import ManifestEntry
from . import containers, heartbeat, inventory, keyfiles
from .attempt import JobAttempt
from .confinement import Folders
from .images import ImagePreparer
from .log import Log
from .runner import InterruptedJobError, Runner

_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)
_MOST_KILLS = 3
_GONE = (errno.ENOENT, errno.ESTALE)
_IN_FOLDER = 'cd -- "$1" && unset -v OLDPWD $2 && shift 2 && exec -- "$@"'


class FailedBuildError(Exception):
    def __init__(self, name: str, status: int) -> None:
        super().__init__(name)
        self.what, self.status = "the build of the cache " + name, status


class Surroundings(NamedTuple):
    """What the supervisor has prepared by the time that it needs the caches."""

    tree: List[ManifestEntry]
    secrets: Dict[str, str]
    image: Optional[ImagePreparer]
    confirm: Callable[[], object]  # raises if the scheduler has ended the job


class _Ready(NamedTuple):
    folder: str
    digest: str  # of its inventory


class Caches:
    def __init__(self, attempt: JobAttempt, runner: Runner, log: Log) -> None:
        self.used: List[Dict[str, object]] = []  # for the exit record
        self._attempt, self._runner, self._log = attempt, runner, log
        self._holder = cachestore.holder(attempt.folder, attempt.shard)
        self._holds: List[str] = []
        self._ready: Dict[str, _Ready] = {}

    def prepare(self, around: Surroundings) -> Dict[str, str]:
        """Return each cache's folder by the name of its variable. Raises FailedBuildError."""
        folders = {}
        for spec in self._attempt.spec.caches:
            ready = self._ready[spec.name] = self._obtain(spec, around)
            folders[spec.variable] = ready.folder + "/" + cachestore.CONTENT
        return folders

    def require_unchanged(self) -> None:
        """Deny a pass to a workload whose cache changed under it, perhaps to another's code."""
        for name, ready in self._ready.items():
            how = inventory.difference(ready.folder, ready.digest, self._runner.check)
            if how:
                with contextlib.suppress(OSError):
                    cachestore.retire(ready.folder)
                detail = "the cache {} was changed while the workload ran: {}".format(name, how)
                raise InterruptedJobError("node_error", detail)

    def release(self) -> None:
        while self._holds:
            with contextlib.suppress(OSError):
                files.remove(self._holds.pop())

    def _obtain(self, spec: CacheSpec, around: Surroundings) -> _Ready:
        root, kills = self._attempt.root, 0
        files.private_folder(files.native(cachestore.store(root)))
        entries = keyfiles.select(spec.key_files, around.tree)
        if spec.reviewed:
            key = _key(spec.reviewed, entries, around.image)
            _, folder = cachestore.latest(root, key)
            ready = self._find(spec.name, folder) if folder else None
            if ready:
                return self._use(spec.name, key, ready, built=False)
        key = _key(spec.identity, entries, around.image)
        while kills < _MOST_KILLS:
            self._runner.check()
            number, folder = cachestore.latest(root, key)
            ready = self._find(spec.name, folder) if folder else None
            if ready:
                return self._use(spec.name, key, ready, built=False)
            failed = files.read_mark(self._failure_mark(spec.name))
            if failed:
                self._log.note("another shard's build of the cache {} failed".format(spec.name))
                raise FailedBuildError(spec.name, int(failed))
            held = cachestore.begin(root, spec.name, key, number + 1, self._holder)
            if held:
                self._holds.append(held)
                try:
                    ready = self._build(spec, entries, os.path.dirname(held), around)
                except FailedBuildError as failure:
                    if failure.status not in _KILLED or self._runner.warning.given:
                        raise
                    self._log.note(failure.what + " was killed")
                    kills += 1
                if ready:
                    return self._use(spec.name, key, ready, built=True)
        detail = "the build of the cache {} was killed {} times".format(spec.name, kills)
        raise InterruptedJobError("node_error", detail)

    def _use(self, name: str, key: str, ready: _Ready, built: bool) -> _Ready:
        self.used.append({"name": name, "key": key, "built": built})
        self._log.note("{} the cache {} ({})".format("built" if built else "found", name, key[:12]))
        return ready

    def _find(self, name: str, folder: str) -> Optional[_Ready]:
        """Hold and check another job's try once it has ended. Returns None if it is of no use."""
        try:
            end = self._await_end(name, folder)
            if not end.startswith(cachestore.READY):
                return None
            ready = _Ready(folder, end[len(cachestore.READY) :])
            self._holds.append(cachestore.hold(folder, self._holder))
            if not cachestore.is_retired(folder):
                damage = inventory.difference(folder, ready.digest, self._runner.check)
                if not damage:
                    files.touch(folder + "/" + cachestore.PULSE)
                    return ready
                self._log.note("the stored cache {} is damaged: {}".format(name, damage))
                cachestore.retire(folder)
            files.remove(self._holds.pop())
        except OSError as error:
            if error.errno not in _GONE:  # by gc or a purge
                raise
        return None

    def _await_end(self, name: str, folder: str) -> str:
        mark = folder + "/" + cachestore.END
        clock = self._attempt.run_folder + "/" + layout.CLOCK
        pulse = heartbeat.Pulse(folder + "/" + cachestore.PULSE, clock)
        end = files.read_mark(mark)
        if end is None:
            self._log.note("waiting for another job to build the cache " + name)
        while end is None:
            self._runner.sleep(0.5)
            # A suspended builder is given up too. It loses nothing but its own work.
            if pulse.has_stopped(is_suspended=lambda: False):
                self._log.note("the job that was building the cache {} is silent".format(name))
                return files.mark(mark, cachestore.ABANDONED)
            end = files.read_mark(mark)
        return end

    def _build(
        self, spec: CacheSpec, entries: List[ManifestEntry], folder: str, around: Surroundings
    ) -> Optional[_Ready]:
        """Build in `folder`. Returns None if other jobs took this one for dead meanwhile."""
        self._log.note("building the cache {} from its key files alone".format(spec.name))
        content, outcome = folder + "/" + cachestore.CONTENT, cachestore.ABANDONED
        try:
            with heartbeat.beating(folder + "/" + cachestore.PULSE):
                status = self._run_build(spec, entries, folder, around)
                self._runner.end_processes()  # nothing may still be writing to it
                around.confirm()  # a cancelled build can exit, even with 0, before the signal comes
                files.remove(folder + "/" + cachestore.WORKSHOP)
                if not status and not (files.exists(content) and files.kind(content) == S_IFDIR):
                    self._log.note("the build exited 0 but left no folder at $" + spec.variable)
                    status = 1
                if status:
                    if status not in _KILLED:
                        files.mark(self._failure_mark(spec.name), str(status))
                    files.remove(content)
                    raise FailedBuildError(spec.name, status)
                self._runner.require_unwarned("The build of the cache " + spec.name)
                digest = inventory.seal(folder, self._runner.check)
                outcome = cachestore.READY + digest
        finally:
            end = files.mark(folder + "/" + cachestore.END, outcome)
        return _Ready(folder, digest) if end == outcome else None

    def _run_build(
        self, spec: CacheSpec, entries: List[ManifestEntry], folder: str, around: Surroundings
    ) -> int:
        content, workshop = folder + "/" + cachestore.CONTENT, folder + "/" + cachestore.WORKSHOP
        places = containers.Places(
            workshop + "/work", workshop + "/cache", workshop + "/tmp", {spec.variable: content}
        )
        for each in (content, places.work, places.cache, places.scratch):
            os.makedirs(files.native(each), mode=0o700)
        keyfiles.copy(entries, self._attempt.work, places.work)
        job = self._attempt.spec
        variables = {n: v for n, v in job.variables.items() if not n.startswith("SLURMGATE_JOB_")}
        variables.update({name: around.secrets[name] for name in spec.secrets})
        variables.update(dict.fromkeys(job.work_variables, places.work))
        # The real one is shared with other commits, which the cache's key does not cover.
        variables["SLURMGATE_JOB_CACHE"] = places.cache
        variables[spec.variable] = content
        argv = spec.argv
        if around.image:
            argv = around.image.enter_with(places._replace(building=True), argv, variables)
        # Without SSH, the job may have inherited a secret from the controller.
        withheld = " ".join(name for name in around.secrets if name not in spec.secrets)
        enter = ["bash", "-c", _IN_FOLDER, "slurmgate", places.work, withheld]
        folders = Folders(places.work, [places.work, places.cache, content])
        return self._runner.run(enter + spec.setup + argv, variables, folders=folders)

    def _failure_mark(self, name: str) -> str:
        return self._attempt.folder + "/" + layout.FAILED_CACHE + name


def _key(identity: str, entries: List[ManifestEntry], image: Optional[ImagePreparer]) -> str:
    """Add what only the node knows to what the controller has said of the cache."""
    listed = [(keyfiles.path(entry), int(entry.mode, 8), entry.oid) for entry in entries]
    parts = [identity, listed, os.uname().machine, image and image.sha256]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
