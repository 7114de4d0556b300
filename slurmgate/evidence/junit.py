"""Read JUnit reports in bounded memory. They come from the job and may hold anything."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO
from xml.etree.ElementTree import ParseError

from attrs import evolve
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from slurmgate.agent import globs
from slurmgate.evidence.confined import Confined
from slurmgate.model.observations import ShardTests
from slurmgate.model.result import Failure, Tests
from slurmgate.model.text import printable

MAX_REPORT = 256 << 20
MAX_FAILURES = 100  # how many failures are named; all are counted

_MAX_DEPTH = 100
_MAX_TAG = 16 << 20
_MAX_NAMES = 10_000  # the parser keeps every distinct tag and attribute name
_MAX_MESSAGE = 500
_SUITES = ("testsuites", "testsuite")
# CTest counts a test that it could not start as failed, but reports it as skipped.
_NOT_STARTED = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")


def read_shard(
    folder: Confined,
    patterns: Sequence[str],
    found: Iterable[str],
    collected: Mapping[str, str],
    committed: Mapping[str, str],
) -> ShardTests:
    """Merge a shard's reports. `collected` maps paths in the tree to their names in the folder."""
    reports = [path for path in found if any(globs.matches(p, path) for p in patterns)]
    problems, parts, fresh = [], [], []
    for path in reports:
        try:
            if path not in collected:
                raise ValueError("it was left out of the evidence")
            with folder.open(collected[path]) as file:
                if path not in committed or not _matches_object_id(file, committed[path]):
                    fresh.append(path)
                    parts.append(parse(file))
        except (ValueError, OSError) as error:
            problems.append(f"The JUnit report {path} cannot be used: {error}.")
    for pattern in patterns:
        if not any(globs.matches(pattern, path) for path in fresh):
            stale = any(globs.matches(pattern, path) for path in reports)
            why = "is the one that was committed, which does not count" if stale else "is missing"
            problems.append(f"The JUnit report {pattern} {why}.")
    return evolve(merge(parts), problem=printable(problems[0], 400) if problems else None)


def merge(parts: Sequence[ShardTests]) -> ShardTests:
    counts = [part.tests for part in parts if part.tests]
    totals = (sum(getattr(c, name) for c in counts) for name in ("total", "failed", "skipped"))
    failures = tuple(failure for part in parts for failure in part.failures)
    return ShardTests(tests=Tests(*totals) if counts else None, failures=failures[:MAX_FAILURES])


def parse(file: BinaryIO) -> ShardTests:
    """Count the tests in one report. Raise ValueError if it is unusable or has a DTD or entity."""
    tally = _Tally()
    parser = DefusedXMLParser(target=tally, forbid_dtd=True)
    size = quiet = 0
    try:
        while data := file.read(1 << 20):
            tally.saw_event = False
            # People and tools put a blank line before the declaration, where XML allows none.
            parser.feed(data if size else data.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n"))
            size, quiet = size + len(data), 0 if tally.saw_event else quiet + len(data)
            if size > MAX_REPORT or quiet > _MAX_TAG:
                raise ValueError("it is over 256 MiB, or has a tag over 16 MiB")
        parser.close()
    except DefusedXmlException:
        raise ValueError("it has a DOCTYPE or an entity, which no report needs") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML ({error})") from None
    # A suite can declare errors that no case shows, as when its set-up failed.
    failed = max(tally.failed, tally.declared_failed)
    return ShardTests(
        tests=Tests(max(tally.total, failed), failed, tally.skipped), failures=tuple(tally.failures)
    )


class _Tally:
    """Counts tests from the parser's events, without building a tree."""

    def __init__(self) -> None:
        self.total = self.failed = self.skipped = self.declared_failed = 0
        self.failures: list[Failure] = []
        self.saw_event = False
        self._open: list[str] = []
        self._declared = [[0, 0]]  # for each open suite: what it declares, and what its children do
        self._names: set[str] = set()
        self._case: Mapping[str, str] = {}
        self._message: str | None = None
        self._wants_text = self._skip = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.saw_event = True
        self._names.update((tag, *attributes))
        name = tag.rpartition("}")[2].lower()
        if not self._open and name not in _SUITES:
            raise ValueError(f"its root is <{name[:40]}>, not <testsuite> or <testsuites>")
        if len(self._open) > _MAX_DEPTH or len(self._names) > _MAX_NAMES:
            raise ValueError("it is nested too deeply, or has too many kinds of tag")
        parent = self._open[-1] if self._open else ""
        self._open.append(name)
        if name in _SUITES:
            self._declared.append(
                [sum(_count(attributes.get(n)) for n in ("failures", "errors")), 0]
            )
        elif name == "testcase":
            self._case = attributes
            states = {attributes.get(key, "").strip().lower() for key in ("status", "result")}
            self._skip = bool(states & {"notrun", "disabled", "skipped"})
        elif (
            name in ("failure", "error")
            and parent in ("testcase", *_SUITES)
            and self._message is None
        ):
            self._message = attributes.get("message", "")[:_MAX_MESSAGE]
            self._wants_text = not self._message
        elif name == "skipped":
            self._skip = True
            if self._message is None and attributes.get("message") in _NOT_STARTED:
                self._message = attributes["message"]

    def data(self, text: str) -> None:
        self.saw_event = True
        if self._wants_text and self._message is not None:
            self._message = (self._message + text).lstrip()[:_MAX_MESSAGE]

    def end(self, tag: str) -> None:
        name, self._wants_text = self._open.pop(), False
        if name in _SUITES:
            declared = max(self._declared.pop())
            self._declared[-1][1] += declared
            self.declared_failed = self._declared[0][1]
        elif name == "testcase" or (self._message is not None and "testcase" not in self._open):
            self._count_case()

    def close(self) -> None:
        """The parser calls this at the end."""

    def _count_case(self) -> None:
        case = self._case
        if self._message is None and case.get("status", "").strip().lower() in ("fail", "failed"):
            self._message = ""
        self.total += 1
        self.failed += self._message is not None
        self.skipped += self._skip and self._message is None
        if self._message is not None and len(self.failures) < MAX_FAILURES:
            parts = dict.fromkeys((case.get("classname"), case.get("name")))  # CTest repeats it
            name = ".".join(filter(None, parts)) or "(the suite)"
            file = case.get("file", "")[:300] or None
            self.failures.append(
                Failure(name[:300], self._message.strip(), file, _count(case.get("line")) or None)
            )
        self._case, self._message, self._skip = {}, None, False


def _count(text: str | None) -> int:
    with contextlib.suppress(ValueError):
        return max(int((text or "").strip()[:12]), 0)
    return 0


def _matches_object_id(file: BinaryIO, oid: str) -> bool:
    """Whether the content is that of a git blob, or of an LFS object, with this id."""
    header = b"blob %d\0" % os.fstat(file.fileno()).st_size
    digests = (hashlib.sha1(header), hashlib.sha256(header), hashlib.sha256())
    while data := file.read(1 << 20):
        for digest in digests:
            digest.update(data)
    file.seek(0)
    return any(digest.hexdigest() == oid for digest in digests)
