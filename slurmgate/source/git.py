"""Running git so that no checkout, user or environment can configure it.

git always gets one of the two git directories under `empty/` as its own, and borrows only the
checkout's objects. So it finds no config, hook, filter, remote, replace ref or graft. Those
directories are part of the package and are never written to, which leaves nothing to clean up.
"""

import contextlib
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self, cast

from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.programs import child_environment, find_program
from slurmgate.source.names import Algorithm

EMPTY = Path(__file__).absolute().with_name("empty")
# Every pipe holds this much, so a write of this size to an empty one cannot block.
PIPE_CAPACITY = 4096

_SETTINGS = (
    # These four bound git's memory: stream large blobs, and map little of a pack at a time.
    "core.bigFileThreshold=1m",
    "core.packedGitWindowSize=1m",
    "core.packedGitLimit=16m",
    "core.deltaBaseCacheLimit=16m",
    "core.commitGraph=false",
    "protocol.allow=never",
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
# A start needs seven descriptors for a moment: too many for hundreds of threads at once.
_starting = threading.Lock()


class Git:
    """One running git command, which ends when this is closed."""

    def __init__(
        self,
        objects: Path,
        algorithm: Algorithm,
        *arguments: str,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        variables = {
            **_ENVIRONMENT,
            # A git from an environment module may need this to start at all.
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "GIT_DIR": str(EMPTY / algorithm),
            "GIT_OBJECT_DIRECTORY": str(objects),
            **(environment or {}),
        }
        try:
            with _starting:
                self._process = subprocess.Popen(
                    [git_program(), *options, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    cwd=EMPTY,
                    env=child_environment(variables),
                    pass_fds=pass_fds,
                    # Otherwise Ctrl-C would reach git too, and look like a damaged repository.
                    start_new_session=True,
                )
        except OSError as error:
            raise InfrastructureError(
                f"Cannot start git: {error.strerror}. Check it and this machine's limits."
            ) from None
        self._input = cast("IO[bytes]", self._process.stdin)
        self.output = cast("IO[bytes]", self._process.stdout)
        self._feeder: threading.Thread | None = None

    def send(self, data: bytes) -> None:
        """Write a request. If git has died, that shows when its answer is read."""
        with contextlib.suppress(BrokenPipeError):
            self._input.write(data)
            self._input.flush()

    def send_all(self, data: bytes) -> None:
        """Hand over the whole input without waiting, so the output is sure to end."""

        def feed() -> None:
            self.send(data)
            self._close_input()

        if len(data) <= PIPE_CAPACITY:
            feed()
        else:
            self._feeder = threading.Thread(target=feed, name="slurmgate-git", daemon=True)
            self._feeder.start()

    def finish(self, data: bytes, seconds: float) -> bytes | None:
        """All the output for this input, or None if git fails or takes longer."""
        try:
            output, _ = self._process.communicate(data, seconds)
        except subprocess.TimeoutExpired:
            return None
        return output if self._process.returncode == 0 else None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._feeder:
            self._feeder.join()
        self._close_input()
        self.output.close()

    def _close_input(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def git_program() -> str:
    if program := find_program("git"):
        return program
    raise InputError("git is not on PATH. Install git on the machine that runs slurmgate.")
