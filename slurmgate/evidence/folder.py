"""The output folder of one run. Files of others in it are left alone."""

import contextlib
import errno
import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from slurmgate.evidence.confined import Confined
from slurmgate.model import codec, events
from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.result import FORMAT, Result
from slurmgate.model.text import printable

RESULT, EVENTS, LOG, SUMMARY = "result.json", "events.jsonl", "job.log", "summary.md"
ATTESTATION, ARTIFACTS = "attestation.json", "artifacts"
_OTHERS = ".slurmgate-others"  # what was in artifacts/ before the run, if anything
MAX_RECORD = 64 << 20

_CREATE = os.O_WRONLY | os.O_CREAT
_MAX_DEPTH = 64


def shard_log(shard: int) -> str:
    return f"logs/shard-{shard}.log"


def suite_folder(suite: str) -> str:
    return f"suites/{suite}"


class OutputFolder:
    def __init__(
        self, path: Path, scratch: "tempfile.TemporaryDirectory[str] | None" = None
    ) -> None:
        self.files = Confined(path)
        self.written = {RESULT, EVENTS, LOG, SUMMARY}
        self._scratch = scratch
        self._events: BinaryIO | None = None
        self._log_sizes: dict[str, int] = {}
        self._others: set[bytes] = set()

    @classmethod
    def open(cls, path: Path, key: str) -> "OutputFolder":
        """Open the folder without writing a file. Refuse one that holds another run's evidence."""
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, "Permission denied")
            folder = cls(path)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(
                printable(f"{path} cannot be the output folder: {cause}. Choose another --output.")
            ) from None
        earlier = folder.earlier()
        taken = [n for n in (RESULT, EVENTS, LOG, SUMMARY, ATTESTATION) if folder.files.exists(n)]
        # The other files come only after result.json, and that may have appeared just now.
        earlier = earlier or (folder.earlier() if taken else None)
        if (earlier and earlier.run_key != key) or (taken and not earlier):
            folder.close()
            held = (
                f"the run {earlier.run_key}" if earlier else f"a {taken[0]} that is not this run's"
            )
            raise InputError(
                printable(f"{path} holds {held}. Choose another --output, or empty it.")
            )
        return folder

    @classmethod
    def scratch(cls) -> "OutputFolder":
        """Return a temporary folder, to monitor a run without changing its existing evidence."""
        scratch = tempfile.TemporaryDirectory(prefix="slurmgate-")
        return cls(Path(scratch.name), scratch)

    def subfolder(self, name: str) -> "OutputFolder":
        """Open a folder below this one, and refuse a link in its place."""
        with self.writing():
            self.files.make_folder(name)
            return OutputFolder(self.files.path / name)

    @property
    def is_scratch(self) -> bool:
        return self._scratch is not None

    @property
    def sealed(self) -> bool:
        return self.files.exists(ATTESTATION)

    def earlier(self) -> Result | None:
        """Return the result that is already in the folder, if there is a readable one."""
        try:
            result = codec.loads(self.files.read(RESULT, MAX_RECORD), Result)
        except (OSError, ValueError):
            return None
        return result if result.format == FORMAT else None

    def try_lock(self) -> bool:
        """Lock the folder. Return False if another controller has it, True if locks do not work."""
        try:
            fcntl.flock(self.files.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def begin(self, result: Result | None) -> None:
        """Unseal the folder and start writing to it.

        `result` is what remains if the controller is killed. None keeps the earlier result.
        """
        with self.writing():
            self.files.remove(ATTESTATION)
            self._note_others()
            if result:
                self.write_result(result)
            self.files.open(LOG, _CREATE).close()
            self._events = self.files.open(EVENTS, _CREATE | os.O_APPEND)
            with contextlib.suppress(FileExistsError):
                os.mkdir(ARTIFACTS, dir_fd=self.files.descriptor)

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):
                self._events.close()
        self.files.close()
        if self._scratch:
            self._scratch.cleanup()

    def write_result(self, result: Result) -> None:
        self.write(RESULT, json.dumps(result.to_dict(), indent=2) + "\n")

    def write(self, name: str, text: str) -> None:
        with self.writing():
            self.files.replace(name, text.encode(errors="replace"))

    def add_event(self, event: events.Event) -> None:
        if self._events is None or isinstance(event, events.Output | events.Progress):
            return
        if isinstance(event, events.InSuite):
            return  # the suite's own folder has it
        if isinstance(event, events.Finished):
            fields = {"outcome": event.result.outcome, "reason": event.result.reason}
        else:
            fields = codec.plain(event)
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps(
            {"format": FORMAT, "time": now, "event": type(event).__name__.lower(), **fields}
        )
        with self.writing():
            self._events.write(line.encode() + b"\n")
            self._events.flush()

    def write_log(self, shard: int | None, data: bytes) -> None:
        """Add to a log. An earlier copy is overwritten in place, so a short one loses nothing."""
        self._extend(LOG if shard is None else shard_log(shard), data)

    def end_log(self) -> None:
        self._extend(LOG, b"")
        with self.writing():
            for name, size in self._log_sizes.items():
                with self.files.open(name, os.O_WRONLY) as file:
                    file.truncate(size)

    def write_report(self, name: str, data: bytes) -> None:
        """Store the scheduler's own report on the job."""
        with self.writing(), self.files.open(f"logs/{name}", _CREATE | os.O_TRUNC) as file:
            file.write(data)
        self.written.add(f"logs/{name}")

    def write_artifact(self, name: str, offset: int, data: bytes) -> str | None:
        """Write part of an artifact. Return the reason if it cannot be stored."""
        return self.write_received(f"{ARTIFACTS}/{name}", offset, data)

    def write_received(self, path: str, offset: int, data: bytes) -> str | None:
        """Write part of a file that the cluster named. Return the reason if it cannot be stored."""
        parts = path.lower().split("/")
        if printable(path) != path or ".git" in parts or len(parts) > _MAX_DEPTH + 1:
            return "its name is not safe to store"
        if os.fsencode(path) in self._others and self.files.exists(path):
            return "the output folder already held a file of that name"
        with self.writing():
            try:
                with self.files.open(path, _CREATE if offset else _CREATE | os.O_TRUNC) as file:
                    file.seek(offset)
                    file.write(data)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                return f"it cannot be stored under that name ({error.strerror})"
        self.written.add(path)
        return None

    def discard_artifact(self, name: str) -> None:
        self.discard(f"{ARTIFACTS}/{name}")

    def discard(self, path: str) -> None:
        if path in self.written and path != LOG:
            self.written.remove(path)
            self.files.remove(path)

    def set_aside(self, attempt: int) -> None:
        """Move an attempt's log and artifacts to attempts/N/, to make room for the next one's."""
        with self.writing():
            for name in sorted(self.written):
                if name == LOG or name.startswith(("logs/", f"{ARTIFACTS}/")):
                    self.files.move(name, f"attempts/{attempt}/{name}")
                    self.written ^= {name, f"attempts/{attempt}/{name}"}
            self._log_sizes.clear()
            self._extend(LOG, b"")

    def _note_others(self) -> None:
        """Record which files were in artifacts/ before the run.

        The list is kept on disk, because a later finalize could not tell them from a partial
        collection.
        """
        if not self.files.exists(RESULT):
            self.files.remove(_OTHERS)
            if self.files.exists(ARTIFACTS) and (names := list(self.files.names(ARTIFACTS))):
                self.files.replace(_OTHERS, b"\0".join(map(os.fsencode, names)))
        if self.files.exists(_OTHERS):
            self._others = set(self.files.read(_OTHERS, MAX_RECORD).split(b"\0"))

    def _extend(self, name: str, data: bytes) -> None:
        size = self._log_sizes.get(name, 0)
        with self.writing(), self.files.open(name, _CREATE) as file:
            file.seek(size)
            file.write(data)
        self._log_sizes[name] = size + len(data)
        self.written.add(name)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"The evidence cannot be written to {self.files.path}: {error}."
            raise InfrastructureError(printable(message)) from None
