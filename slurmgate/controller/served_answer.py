"""Take in what `serve` sends. All of it is data: bounded, confined and checked before it counts."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from attrs import define, evolve, field

from slurmgate.evidence.folder import ARTIFACTS, MAX_RECORD, OutputFolder
from slurmgate.model import codec, events, serving
from slurmgate.model.errors import ConnectionLostError, InfrastructureError, RefusedError
from slurmgate.model.lane_keys import MAX_SUITES, SUITE_NAME
from slurmgate.model.result import FORMAT, Omission, Outcome, Result
from slurmgate.model.serving import Message, Question
from slurmgate.model.text import printable, size_text

T = TypeVar("T")

MAX_BYTES = 64 << 30
MAX_FILES = 200_000

_MAX_STREAMS = 200_000
_MAX_EVENT_BYTES = 256 << 20
_MAX_REMEMBERED = 10_000
_EVENTS: dict[str, type[events.Event]] = {
    name: getattr(events, name)
    for name in ("Phase", "Progress", "Submitted", "Waiting", "Started", "Notice")
}
_SAID_ONCE = (events.Submitted, events.Started, events.Notice)
_OWN_FILES = r"result\.json|events\.jsonl|summary\.md|attestation\.json"
_COLLECTED = rf"(attempts/[0-9]+/)?(job\.log|logs/[^/]+|{ARTIFACTS}/.+)"
_EVIDENCE = re.compile(rf"{_COLLECTED}|suites/[^/]+/({_OWN_FILES}|{_COLLECTED})")


@define
class _File:
    size: int = 0
    digest: Any = field(factory=hashlib.sha256)
    is_whole: bool = False  # in the present answer
    omitted: str | None = None


class Answer:
    """The answer to one request. It lasts over all the connections that the request takes."""

    def __init__(self, notify: events.Notify, key: str = "", asked: Question | None = None) -> None:
        self.output: OutputFolder | None = None  # with none, no file is accepted
        self._notify, self._key, self._asked = notify, key, asked
        self._value, self._suites_value = bytearray(), bytearray()
        self._ended_suites: set[str] = set()
        self._result: Result | None = None
        self._seen: dict[str, int] = {}
        self._files: dict[str, _File] = {}
        self._said: set[events.Event] = set()
        self._said_before: set[events.Event] = set()
        self._bytes = self._event_bytes = 0
        self._has_begun = False  # from then on, a request says that it is a reconnect

    def progress(self) -> Sequence[str]:
        longest = sorted(self._seen.items(), key=lambda each: -each[1])[: serving.MAX_STREAMS]
        seen = ",".join(f"{stream}:{count}" for stream, count in longest)
        received = sum(f.size for name, f in self._files.items() if serving.is_artifact(name))
        return [f"--seen={seen}"] * bool(seen) + [f"--received={received}"] * self._has_begun

    def begin(self) -> None:
        self._value, self._result, self._said_before = bytearray(), None, set(self._said)
        self._suites_value, self._has_begun = bytearray(), True
        for file in self._files.values():
            file.is_whole = False

    def warn(self, text: str) -> None:
        self._notify(events.Notice(printable(text), warning=True))

    def take(self, message: Message, payload: bytes) -> None:
        self._bytes += len(payload)
        if self._bytes > MAX_BYTES:
            raise InfrastructureError(f"serve sent over {size_text(MAX_BYTES)}, the most taken.")
        if message.suite and not re.fullmatch(SUITE_NAME, message.suite):
            raise ValueError("it names a suite that no lane can have")
        if message.kind == "event" and message.name in _EVENTS:
            self._take_event(message.suite, codec.structure(message.fields, _EVENTS[message.name]))
        elif message.kind == "event" and message.name == "Finished" and message.suite:
            self._take_suites_end(message.suite)
        elif message.kind == "value" and message.suite:
            self._suites_value += payload
            if len(self._suites_value) > MAX_RECORD:
                raise ValueError("a suite's result goes on and on")
        elif message.kind == "log":
            self._take_log(message, payload.decode(errors="replace"))
        elif message.kind == "file":
            self._take_file(message, payload)
        elif message.kind == "value":
            self._value += payload
            if len(self._value) > MAX_RECORD or self._result:
                raise ValueError("its result goes on and on")

    def value(self, kind: type[T]) -> T:
        try:
            return codec.loads(bytes(self._value), kind)
        except ValueError as error:
            message = f"The answer of serve is malformed ({error})."
            raise InfrastructureError(printable(message, 300)) from None

    def result(self) -> Result | None:
        """The checked result of a whole answer, if it had one. Files of no such answer go."""
        if not self._value:
            return None
        result = self._checked_result()
        for name, file in self._files.items():
            if self.output and not file.is_whole:
                self.output.discard(name)
        omitted = [Omission(name, f.omitted) for name, f in self._files.items() if f.omitted]
        return evolve(result, omitted=(*result.omitted, *omitted))

    def _take_suites_end(self, suite: str) -> None:
        """Show that a suite has ended. Only the lane's own result counts for the verdict."""
        result = codec.loads(bytes(self._suites_value), Result)
        self._suites_value = bytearray()
        if suite not in self._ended_suites and len(self._ended_suites) < MAX_SUITES:
            self._ended_suites.add(suite)
            self._notify(events.InSuite(suite, events.Finished(evolve(result, output=None))))

    def _take_event(self, suite: str, inner: events.Event) -> None:
        event = events.in_suite(suite, inner)
        if not isinstance(inner, events.Progress):  # the others go into events.jsonl
            self._event_bytes += 100 + len(repr(event))
        if self._event_bytes > _MAX_EVENT_BYTES:
            raise ValueError("its events go on and on")
        if isinstance(inner, _SAID_ONCE) and len(self._said) < _MAX_REMEMBERED:
            self._said.add(event)
        if event not in self._said_before:
            self._notify(event)

    def _take_log(self, message: Message, text: str) -> None:
        seen = self._seen.get(message.name, 0)
        # The name goes into the next request, which a login with a shell would run.
        if not re.fullmatch("[0-9a-f]{12}", message.name) or len(self._seen) > _MAX_STREAMS:
            raise ValueError("it names an unknown log")
        if not 0 <= message.offset <= seen:
            raise ValueError("its log has a gap")
        if fresh := text[seen - message.offset :]:
            self._seen[message.name] = seen + len(fresh)
            output = codec.structure(message.fields | {"text": fresh}, events.Output)
            self._notify(events.in_suite(message.suite, output))

    def _take_file(self, message: Message, data: bytes) -> None:
        name = message.name
        self._checked_result()  # nothing is stored of a run that was not asked for
        if re.fullmatch(_OWN_FILES, name):
            return  # this machine writes its own
        if not self.output or not _EVIDENCE.fullmatch(name) or len(self._files) > MAX_FILES:
            raise ValueError(f"it has a file that is no evidence, or too many: {name[:100]!r}")
        if message.offset == 0:
            self._files[name] = _File()
        file = self._files.get(name, _File())
        file.digest.update(data)
        if message.offset != file.size or message.text not in ("", file.digest.hexdigest()):
            for each in self._files:
                self.output.discard(each)
            self._files.clear()
            raise ConnectionLostError("The evidence changed while it was sent.")
        file.omitted = file.omitted or self.output.write_received(name, file.size, data)
        file.size, file.is_whole = file.size + len(data), bool(message.text)

    def _checked_result(self) -> Result:
        if self._result is None:
            result = self.value(Result)
            if problem := mismatch(result, self._key, self._asked):
                raise RefusedError(printable(f"serve answered with {problem}. It is not used."))
            self._result = result
        return self._result


def mismatch(result: Result, key: str, asked: Question | None) -> str | None:
    """Say how a result differs from what was asked for, or could not have come from `serve`."""
    source, asked = result.source, asked or Question()
    if result.format != FORMAT:
        return f"a result of format {result.format}, which a newer slurmgate may read"
    if result.run_key != key:
        return f"the result of the run {result.run_key}"
    if result.outcome is Outcome.PASSED:
        failed = result.exit_code or result.failures or (result.tests and result.tests.failed)
        suites_passed = all(
            s.state == "ended" and s.outcome is Outcome.PASSED for s in result.suites
        )
        if failed or not (source and result.complete and suites_passed):
            return "a pass that its own result contradicts"
    if source is None:
        return None  # the run never began
    if asked.source_sha not in (None, source.sha):
        return f"a result for the commit {source.sha}, and not {asked.source_sha}"
    if asked.pull_request not in (None, source.pull_request):
        return f"a result that is not for pull request {asked.pull_request}"
    ways_in = ["branch", "controller"]
    if asked.pull_request or not asked.source_sha:
        ways_in.append("approved")
    if source.admission not in ways_in:
        return f"a result for a commit that was admitted as {source.admission}"
    ran = {each.name for each in result.suites} or {result.suite} - {None}
    missing = [name for name in asked.suites if name not in ran]
    if missing and (ran or result.outcome is Outcome.PASSED):  # a lane may fail before its suites
        return f"a result that lacks the suite {', '.join(missing)}"
    return None
