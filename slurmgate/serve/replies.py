"""Run the controller for one connection to `serve`, and send what comes of it.

Plain ssh gets text, and `--served` gets the messages of `model/serving.py`. A lost connection ends
this process as a kill would. So nothing is cancelled, and the job's lease is no longer renewed.
"""

import abc
import collections
import contextlib
import hashlib
import json
import os
import re
import select
import signal
import sys
import tarfile
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import trio
from attrs import evolve

from slurmgate.agent import frames
from slurmgate.controller.controller import Controller, connect_from
from slurmgate.controller.verdict import is_detached
from slurmgate.evidence.confined import Confined
from slurmgate.model import codec, events, serving
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.request import Invocation, Request
from slurmgate.model.result import Check, Result, Status
from slurmgate.model.serving import Message
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.report import plain
from slurmgate.report.outlet import Outlet
from slurmgate.report.sanitize import inert_json
from slurmgate.report.streams import write_all
from slurmgate.serve.ledger import Ledger

T = TypeVar("T")
Action = Callable[[Controller], Awaitable[T]]
Flags = Mapping[str, Sequence[str]]

_SILENT_CLIENT = 30.0
_PIECE = 256 << 10
_STILL_GOING = 9
_HUNG_UP = 128 + signal.SIGHUP


@contextlib.contextmanager
def open_reply(flags: Flags, key: str, ledger: Ledger) -> Iterator["Reply"]:
    """Yield the reply. An error in the block becomes its end, and its exit code."""
    reply = (_Framed if "--wire" in flags else _Plain)(flags, key, ledger)
    failure = None
    try:
        reply.begin()
        yield reply
    except SlurmgateError as error:
        failure = error
    except Exception as error:  # noqa: BLE001 (the client must not take a bug for a lost connection)
        ledger.log(error=traceback.format_exc()[-500:])
        failure = SlurmgateError(printable(f"serve has a bug. Please report it: {error!r}"))
    if failure:
        reply.exit_code = failure.exit_code
    ledger.log(exit_code=reply.exit_code, **({"error": str(failure)} if failure else {}))
    ledger.close()
    reply.end(failure)


class Reply(abc.ABC):
    def __init__(self, flags: Flags, key: str, ledger: Ledger) -> None:
        self.exit_code = 0
        self._flags, self._key, self._ledger = flags, key, ledger
        self._run_key = ledger.key_on_cluster(key)
        self._result: Result | None = None
        self._shows_log = True
        self._lost, self._cancel = threading.Event(), threading.Event()
        self._must_stay = "--cancel-if-active" in flags  # a cancel outlives its connection

    def begin(self) -> None:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._lost.set())
        _in_thread(self._leave_once_lost)

    @property
    def _output(self) -> Path:
        """Each connection collects the evidence anew, so that none waits for another's folder."""
        return self._ledger.work_folder() / "evidence"

    @property
    def _evidence_goes_to(self) -> dict[str, Any]:
        return {
            "output": self._output,
            "signing_key": os.environ.get("SLURMGATE_SIGNING_KEY") or None,
        }

    # Calling the controller.

    def ask(self, cluster: Cluster, action: Action[T]) -> T:
        async def call() -> T:
            async with connect_from(cluster, Invocation(secret_source=os.environ)) as controller:
                return await action(controller)

        os.environ["XDG_STATE_HOME"] = str(self._ledger.work_folder())
        return trio.run(call)

    def run(self, cluster: Cluster, request: Request) -> None:
        request = evolve(request, **self._evidence_goes_to)
        self._attend(cluster, lambda controller: controller.run(request, on_event=self.event))

    def resume(self, cluster: Cluster, wait: str | None) -> None:
        self._attend(
            cluster,
            lambda controller: controller.resume(
                self._run_key, wait=wait, on_event=self.event, **self._evidence_goes_to
            ),
        )
        if self._result and self._result.still_going:
            self.exit_code = _STILL_GOING

    def _attend(self, cluster: Cluster, action: Action[Result]) -> None:
        """Follow a run until it ends or the client cancels it, and exit with its verdict."""

        async def until_cancelled(controller: Controller) -> None:
            async def listen() -> None:
                await trio.to_thread.run_sync(self._cancel.wait, abandon_on_cancel=True)
                tasks.cancel_scope.cancel()

            async with open_tasks() as tasks:
                tasks.start_soon(listen)
                if not self._cancel.is_set():
                    await action(controller)
                tasks.cancel_scope.cancel()

        self._conclude_after(cluster, until_cancelled)
        if self._result and not is_detached(self._result):
            self.exit_code = self._result.outcome.exit_code

    def finalize(self, cluster: Cluster, cancel: bool) -> None:
        self._shows_log = False
        self._conclude_after(
            cluster,
            lambda controller: controller.finalize(
                self._run_key,
                cancel_if_active=cancel,
                on_event=self.event,
                **self._evidence_goes_to,
            ),
        )

    def evidence(self, cluster: Cluster) -> None:
        raise InputError("evidence is for plain ssh. With --served, use finalize.")

    def _conclude_after(self, cluster: Cluster, action: Action[object]) -> None:
        try:
            self.ask(cluster, action)
        except SlurmgateError:
            if self._result and not (self._result.jobs or self._result.suites):
                self._result = None  # the error says it all
            raise
        finally:
            self._must_stay = False
            if self._result:
                self._conclude(self._renamed(evolve(self._result, output=None)))

    # Answering.

    def event(self, event: events.Event) -> None:
        suite, inner = events.of_suite(event)
        if isinstance(event, events.Finished):
            self._result = event.result
        elif isinstance(inner, events.Output):
            if self._shows_log:
                self._show(event)
        elif not isinstance(inner, events.Began):
            if isinstance(inner, events.Finished):
                inner = events.Finished(evolve(inner.result, output=None))
            self._show(events.in_suite(suite, self._renamed(inner)))

    def checks(self, checks: Sequence[Check]) -> None:
        self.exit_code = min((check.exit_code for check in checks if not check.ok), default=0)

    @abc.abstractmethod
    def status(self, status: Status) -> None: ...
    @abc.abstractmethod
    def end(self, failure: SlurmgateError | None) -> None: ...
    @abc.abstractmethod
    def _show(self, event: events.Event) -> None: ...
    @abc.abstractmethod
    def _conclude(self, result: Result) -> None: ...

    def _renamed(self, value: T) -> T:
        """Call the run by the client's key, except within a path or another name."""
        text = re.sub(rf"(?<![/\w-]){self._run_key}", self._key, codec.dumps(value))
        return codec.loads(text, type(value))

    def _files(self) -> Iterator[tuple[str, Confined]]:
        with contextlib.closing(Confined(self._output)) as folder:
            for name in sorted(folder.names()):
                yield name, folder

    def _leave_once_lost(self) -> None:
        while not self._lost.wait(serving.PING_EVERY):
            self._ledger.touch()
        while self._must_stay:
            threading.Event().wait(0.2)
        try:
            self._ledger.log(exit_code=_HUNG_UP, error="The connection was lost.")
            # exec ends the controller first. It would cancel the run if it saw its files go.
            script = f'/bin/rm -rf -- "$@"; exit {_HUNG_UP}'
            os.execv("/bin/sh", ["sh", "-c", script, "sh", *map(str, self._ledger.own_files())])
        finally:
            os._exit(_HUNG_UP)


class _Plain(Reply):
    """The log on standard output and messages on standard error, as `slurmgate run` has them."""

    def begin(self) -> None:
        self._out, self._errors = Outlet(1), Outlet(2)
        self._as_json, self._is_a_run = "--json" in self._flags, False
        log = self._errors if self._as_json else self._out
        self._display = plain.PlainDisplay(log, self._errors, colour=True)
        super().begin()
        _in_thread(self._wait_for_hang_up)

    def event(self, event: events.Event) -> None:
        if isinstance(event, events.Began):
            self._is_a_run = True
            self._display.say(f"run {self._key}")
        elif not self._is_a_run:  # no job depends on `logs`, so it goes at its reader's pace
            self._out.wait_for_room(give_up=self._lost.is_set)
        super().event(event)

    def status(self, status: Status) -> None:
        status = self._renamed(status)
        jobs = [f"  job {job.id}  {job.state}  {job.partition or ''}" for job in status.jobs]
        suites = [f"  {each.name}: {each.word}" for each in status.suites]
        state = f"{self._key}: {status.outcome or status.state}. {status.reason}"
        self._print(codec.plain(status), [state, *suites, *jobs])

    def checks(self, checks: Sequence[Check]) -> None:
        super().checks(checks)
        self._print(
            [{"name": each.name, "ok": each.ok, "detail": each.detail} for each in checks],
            [f"{'ok' if each.ok else 'FAILED':6}  {each.name}: {each.detail}" for each in checks],
        )

    def evidence(self, cluster: Cluster) -> None:
        """Write the evidence as a tar stream. It is sealed if the run has ended."""
        if self._ledger.read(self._key) is None:
            raise InputError(f"This key has started no run {self._key}.")
        self.ask(
            cluster, lambda controller: controller.finalize(self._run_key, **self._evidence_goes_to)
        )
        with (
            contextlib.suppress(BrokenPipeError),
            open(1, "wb", closefd=False) as stream,
            tarfile.open(fileobj=stream, mode="w|") as archive,
        ):
            for name, folder in self._files():
                with folder.open(name) as file:
                    member, status = tarfile.TarInfo(name), os.fstat(file.fileno())
                    member.size, member.mtime = status.st_size, int(status.st_mtime)
                    archive.addfile(member, file)

    def end(self, failure: SlurmgateError | None) -> None:
        self._display.flush_log()
        if failure:
            self._display.say(printable(f"error: {self._renamed(str(failure))}"))
        self._out.close()
        self._errors.close()

    def _show(self, event: events.Event) -> None:
        self._display.show(event)

    def _conclude(self, result: Result) -> None:
        self._display.end_log()
        self._display.conclude(
            evolve(result, output=Path(f"ask for `evidence --run-key {self._key}`"))
        )
        self._print(result.to_dict(), [])

    def _print(self, value: object, lines: Sequence[str]) -> None:
        if self._as_json:
            self._out.put("result", inert_json(json.dumps(value, indent=2)) + "\n")
        else:
            self._out.put("result", "".join(printable(line).rstrip() + "\n" for line in lines))

    def _wait_for_hang_up(self) -> None:
        watcher = select.poll()
        watcher.register(sys.stdout.fileno(), 0)  # only the end of its reader is reported
        watcher.poll()
        self._lost.set()


class _Framed(Reply):
    def begin(self) -> None:
        self._writing, self._heard = threading.Lock(), threading.Event()
        places = (
            each.split(":") for seen in self._flags.get("--seen", ()) for each in seen.split(",")
        )
        self._seen = {stream: int(count) for stream, count in places}
        self._offsets = collections.Counter[str]()
        self._attempts = collections.Counter[str]()  # by suite: how many have ended
        self._phases: dict[str, str] = {}
        super().begin()
        self._write(b"\n" + serving.READY)
        self._send(Message("hello", text=str(os.geteuid())))
        _in_thread(self._listen)
        _in_thread(self._ping)
        while not self._heard.wait(0.2):  # the client checks the uid first
            self._must_stay = False
        self._must_stay = "--cancel-if-active" in self._flags

    def status(self, status: Status) -> None:
        self._send_value(codec.plain(self._renamed(status)))

    def checks(self, checks: Sequence[Check]) -> None:
        super().checks(checks)
        self._send_value(codec.plain(list(checks)))

    def end(self, failure: SlurmgateError | None) -> None:
        self._must_stay = True  # the client hangs up once it has this
        kinds = (name for name, kind in serving.ERRORS.items() if isinstance(failure, kind))
        self._send(Message("end", next(kinds, ""), text=self._renamed(str(failure or ""))))

    def _show(self, event: events.Event) -> None:
        suite, event = events.of_suite(event)
        if isinstance(event, events.Output):
            self._send_log(suite, event)
        elif isinstance(event, events.Finished):
            self._send_value(event.result.to_dict(), suite)
            self._send(Message("event", "Finished", suite=suite))
        else:
            if isinstance(event, events.Phase):
                self._attempts[suite] += self._phases.get(suite) == "collect"
                self._phases[suite] = event.name
            kind = type(event).__name__
            self._send(Message("event", kind, fields=codec.plain(event), suite=suite))

    def _send_log(self, suite: str, event: events.Output) -> None:
        """Send what the client has not seen. Every controller reads a log from its start."""
        fields = codec.plain(evolve(event, text=""))
        origin = json.dumps([suite, self._attempts[suite], fields])
        stream = hashlib.sha256(origin.encode()).hexdigest()[:12]
        offset = self._offsets[stream]
        self._offsets[stream] += len(event.text)
        for at in range(max(self._seen.get(stream, 0) - offset, 0), len(event.text), _PIECE):
            piece = event.text[at : at + _PIECE].encode()
            self._send(Message("log", stream, offset + at, fields=fields, suite=suite), piece)

    def _conclude(self, result: Result) -> None:
        self._send_value(result.to_dict())
        (received,) = map(int, self._flags.get("--received", ["0"]))
        for name, folder in self._files():
            digest, offset = hashlib.sha256(), 0
            with folder.open(name) as file:
                while piece := file.read(_PIECE):
                    digest.update(piece)
                    known = min(received, len(piece)) if serving.is_artifact(name) else 0
                    if known < len(piece):
                        self._send(Message("file", name, offset + known), piece[known:])
                    offset, received = offset + len(piece), received - known
            self._send(Message("file", name, offset, text=digest.hexdigest()))

    def _send_value(self, value: Any, suite: str = "") -> None:
        data = json.dumps(value).encode()
        for at in range(0, len(data), _PIECE):
            self._send(Message("value", suite=suite), data[at : at + _PIECE])

    def _send(self, message: Message, payload: bytes = b"") -> None:
        self._write(frames.encode(codec.plain(message), payload))

    def _write(self, data: bytes) -> None:
        """Never raises, since the controller would take that as a reason to cancel."""
        try:
            with self._writing:
                write_all(1, data)
        except OSError:
            self._lost.set()

    def _ping(self) -> None:
        while not self._lost.wait(serving.PING_EVERY):
            self._send(Message("ping"))

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while select.select([0], [], [], _SILENT_CLIENT)[0] and (data := os.read(0, 64)):
                self._heard.set()
                if serving.CANCEL in data and not self._cancel.is_set():
                    self._must_stay = True
                    self._cancel.set()
                    self._ledger.log(request="(cancel)")
                    _in_thread(lambda: self._send(Message("cancelling")))
        self._lost.set()


def _in_thread(function: Callable[[], None]) -> None:
    threading.Thread(target=function, daemon=True).start()
