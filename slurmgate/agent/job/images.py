"""Builds a container image inside the allocation, or checks a stored one, before it is entered."""

import contextlib
import hashlib
import os
from typing import Callable, Dict, List, Optional

from .. import files, layout
from ..jobspec import ImageSpec
from . import containers, heartbeat
from .attempt import JobAttempt
from .log import Log
from .runner import InterruptedJobError, Runner

_FAILED = "failed"
_LOST = "lost"

IsSuspended = Callable[[str], bool]  # asks the scheduler about a shard


class ImagePreparer:
    def __init__(self, spec: ImageSpec, attempt: JobAttempt, runner: Runner, log: Log) -> None:
        self.sha256: Optional[str] = None
        self._attempt, self._runner, self._log = attempt, runner, log
        self._spec = spec
        self._home = layout.scoped(attempt.root, attempt.spec.scope)
        self._store = self._home + "/" + layout.IMAGES
        self._reference: str = self._spec.name or ""

    def prepare(self, variables: Dict[str, str], is_suspended: IsSuspended) -> int:
        """Build or check the image. Returns the build's exit status, or 0 if none was needed."""
        if self._spec.reuse:
            self._use_stored(self._spec.reuse)
        elif self._spec.build:
            return self._build_once(self._spec.build, variables, is_suspended)
        elif self._reference.startswith(("/", "~")):
            self._reference = files.locate(self._reference)
            if not files.exists(self._reference):
                raise InterruptedJobError("refused", "there is no image " + self._reference)
            if not os.path.isdir(files.native(self._reference)):
                self.sha256 = self._hash(self._reference)
        return 0

    def enter(self, argv: List[str], variables: Dict[str, str], built: Dict[str, str]) -> List[str]:
        scratch = self._attempt.tmp
        os.makedirs(files.native(scratch), exist_ok=True)
        places = containers.Places(self._attempt.work, variables["SLURMGATE_JOB_CACHE"], scratch)
        places = places._replace(built=built, workdir=self._attempt.spec.workdir)
        return self.enter_with(places, argv, variables)

    def enter_with(
        self, places: containers.Places, argv: List[str], variables: Dict[str, str]
    ) -> List[str]:
        script = self._attempt.folder + "/" + layout.SCRIPT
        command, _ = containers.enter(
            self._spec, self._reference, places, script, argv, variables, os.path.exists, os.environ
        )
        return command

    def _build_once(
        self, argv: List[str], variables: Dict[str, str], is_suspended: IsSuspended
    ) -> int:
        """Build the image in the first shard that gets here. The others wait for its result."""
        folder, me = self._attempt.folder, str(self._attempt.shard)
        heartbeat.prepare(folder + "/" + layout.BUILDING)
        builder = files.mark(folder + "/" + layout.BUILDER, me)
        if builder == me:
            try:
                with heartbeat.beating(folder + "/" + layout.BUILDING):
                    return self._build(argv, variables)
            finally:
                files.mark(folder + "/" + layout.IMAGE, self.sha256 or _FAILED)
        self._use_stored(self._await_build(builder, is_suspended))
        return 0

    def _await_build(self, builder: str, is_suspended: IsSuspended) -> str:
        """Wait for another shard to build the image, and return its digest."""
        folder = self._attempt.folder
        self._log.note("waiting for shard {} to build the image".format(builder))
        listener = heartbeat.Pulse(
            folder + "/" + layout.BUILDING, self._attempt.run_folder + "/" + layout.CLOCK
        )
        built = files.read_mark(folder + "/" + layout.IMAGE)
        while built is None:
            self._runner.sleep(0.5)
            if listener.has_stopped(lambda: is_suspended(builder)):
                files.mark(folder + "/" + layout.IMAGE, _LOST)  # so that later shards need not wait
            built = files.read_mark(folder + "/" + layout.IMAGE)
        if built == _LOST:
            detail = "shard {} was building the image, and gave no sign of life for {:g}s"
            raise InterruptedJobError("node_error", detail.format(builder, heartbeat.SILENCE))
        if built == _FAILED:
            raise InterruptedJobError("fail_fast")
        return built

    def _build(self, argv: List[str], variables: Dict[str, str]) -> int:
        files.private_folder(files.native(self._store))
        folder = self._store + "/" + files.unique(layout.NEW_IMAGE)
        os.mkdir(files.native(folder))
        image = folder + "/" + "image"
        try:
            self._log.note("building the image")
            variables = dict(variables, SLURMGATE_JOB_IMAGE=image)
            status = self._runner.run(self._attempt.spec.setup + argv, variables)
            self._runner.end_processes()  # nothing may still be writing to it
            if status == 0 and (
                os.path.islink(files.native(image)) or not os.path.isfile(files.native(image))
            ):
                self._log.note("the build exited 0 but left no file at $SLURMGATE_JOB_IMAGE")
                return 1
            if status == 0:
                self._runner.require_unwarned("The image build")
                self._publish(image)
            return status
        finally:
            files.remove(folder)

    def _publish(self, image: str) -> None:
        digest = self._hash(image)
        self._reference = layout.image(self._home, digest)
        os.chmod(files.native(image), 0o444)
        os.rename(files.native(image), files.native(self._reference))
        files.touch(self._reference)
        self.sha256 = digest
        self._log.note("image sha256 " + digest)

    def _use_stored(self, digest: str) -> None:
        self._reference = layout.image(self._home, digest)
        if not files.exists(self._reference):  # an approved commit may use a reviewed one's
            self._reference = layout.image(self._attempt.root, digest)
        if not files.exists(self._reference):
            raise InterruptedJobError("refused", "no image {} is stored".format(digest))
        with contextlib.suppress(OSError):
            files.touch(self._reference)  # so that gc sees it as in use
        actual = self._hash(self._reference)
        if actual != digest:
            detail = "the stored image {} has changed: its digest is {}".format(digest, actual)
            raise InterruptedJobError("refused", detail)
        self.sha256 = digest

    def _hash(self, path: str) -> str:
        digest = hashlib.sha256()
        with files.regular_file(path) as descriptor:
            for data in iter(lambda: os.read(descriptor, 1 << 20), b""):
                digest.update(data)
                self._runner.check()
        return digest.hexdigest()
