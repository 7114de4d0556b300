"""Read JUnit reports in bounded memory. They come from the job and may hold anything."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import BinaryIO
from xml.etree.ElementTree import ParseError

from attrs import evolve
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from slurmgate.agent import globs
from slurmgate.evidence.confined import Confined
from slurmgate.evidence.tally import MAX_FAILURES, Case, Tally
from slurmgate.model.observations import ShardTests
from slurmgate.model.result import Tests
from slurmgate.model.text import printable

MAX_REPORT = 256 << 20

OnCase = Callable[[Mapping[str, str]], None]  # is given each <testcase>'s attributes

_MAX_DEPTH = 100
_MAX_TAG = 16 << 20
_MAX_NAMES = 10_000  # the parser keeps every distinct tag and attribute name
_MAX_MESSAGE = 500
_SUITES = ("testsuites", "testsuite")
# Surefire's other tries of a test, and the attribute of the suite that may count each.
_TRIES = {
    "flakyfailure": "failures",
    "flakyerror": "errors",
    "rerunfailure": "failures",
    "rerunerror": "errors",
}
# CTest's words for a test that it could not start, which outlive a conversion that drops `status`.
_NOT_STARTED = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")


def read_shard(
    folder: Confined,
    patterns: Sequence[str],
    found: Iterable[str],
    collected: Mapping[str, str],
    committed: Mapping[str, str],
    on_case: OnCase | None = None,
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
                    parts.append(parse(file, on_case))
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
    flaky = tuple(dict.fromkeys(name for part in parts for name in part.flaky))[:MAX_FAILURES]
    tests = Tests(*totals) if counts else None
    return ShardTests(tests=tests, failures=failures[:MAX_FAILURES], flaky=flaky)


def parse(file: BinaryIO, on_case: OnCase | None = None) -> ShardTests:
    """Count the tests in one report. Raise ValueError if it is unusable or has a DTD or entity."""
    tally = Tally()
    reader = _CaseReader(tally, on_case)
    parser = DefusedXMLParser(target=reader, forbid_dtd=True)
    size = quiet = 0
    try:
        while data := file.read(1 << 20):
            reader.saw_event = False
            # People and tools put a blank line before the declaration, where XML allows none.
            parser.feed(data if size else data.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n"))
            size, quiet = size + len(data), 0 if reader.saw_event else quiet + len(data)
            if size > MAX_REPORT or quiet > _MAX_TAG:
                raise ValueError("it is over 256 MiB, or has a tag over 16 MiB")
        parser.close()
    except DefusedXmlException:
        raise ValueError("it has a DOCTYPE or an entity, which no report needs") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML ({error})") from None
    counts = tally.finish()
    tests = Tests(max(counts.total, counts.failed), counts.failed, counts.skipped)
    return ShardTests(tests=tests, failures=tuple(counts.failures), flaky=tuple(counts.flaky))


class _CaseReader:
    """Turns the parser's events into suites and cases for the tally, without building a tree."""

    def __init__(self, tally: Tally, on_case: OnCase | None) -> None:
        self.saw_event = False
        self._tally, self._on_case = tally, on_case or (lambda attributes: None)
        self._open: list[str] = []
        self._names: set[str] = set()
        self._case = Case()
        self._wants_text = False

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
            self._tally.open_suite(attributes)
        elif name == "testcase":
            self._case.attributes = attributes
            self._on_case(attributes)
            states = {_word(attributes, "status"), _word(attributes, "result")}
            self._case.skipped = bool(states & {"notrun", "disabled", "skipped"})
        elif self._case.message is None and _fails(name, attributes, parent, self._case):
            self._case.message = attributes.get("message", "")[:_MAX_MESSAGE]
            self._wants_text = not self._case.message
        elif name == "skipped" and not _is_expected_failure(attributes):
            self._case.skipped = True
        if name in _TRIES and parent == "testcase":
            self._case.tries[_TRIES[name]] += 1

    def data(self, text: str) -> None:
        self.saw_event = True
        if self._wants_text and self._case.message is not None:
            self._case.message = (self._case.message + text).lstrip()[:_MAX_MESSAGE]

    def end(self, tag: str) -> None:
        name, case, self._wants_text = self._open.pop(), self._case, False
        if name in _SUITES:
            self._tally.close_suite()
        elif name == "testcase" or (case.message is not None and "testcase" not in self._open):
            if case.message is None and _word(case.attributes, "status") in ("fail", "failed"):
                case.message = ""
            self._tally.add_case(case)
            self._case = Case()

    def close(self) -> None:
        """The parser calls this at the end."""


def _fails(name: str, attributes: Mapping[str, str], parent: str, case: Case) -> bool:
    """Whether this element says that its case, or else its suite, has failed."""
    if name != "skipped":
        # Surefire writes rerun* only for a test that never passed, and flaky* for one that did.
        failing = ("failure", "error", "rerunfailure", "rerunerror")
        return name in failing and parent in ("testcase", *_SUITES)
    # CTest writes a test that it could not run as a skip, and counts it as failed unless the
    # test asked to be skipped. GoogleTest has `notrun` too, but with a `result`.
    reason = attributes.get("message", "")
    if _word(case.attributes, "status") == "notrun" and "result" not in case.attributes:
        return not reason.startswith("SKIP_") and reason != "Disabled"
    return reason in _NOT_STARTED


def _is_expected_failure(skip: Mapping[str, str]) -> bool:
    """Whether pytest ran the test and it failed as marked. With `run=False` it did not run."""
    return skip.get("type") == "pytest.xfail" and not skip.get("message", "").startswith("[NOTRUN]")


def _word(attributes: Mapping[str, str], name: str) -> str:
    return attributes.get(name, "").strip().lower()


def _matches_object_id(file: BinaryIO, oid: str) -> bool:
    """Whether the content is that of a git blob, or of an LFS object, with this id."""
    header = b"blob %d\0" % os.fstat(file.fileno()).st_size
    digests = (hashlib.sha1(header), hashlib.sha256(header), hashlib.sha256())
    while data := file.read(1 << 20):
        for digest in digests:
            digest.update(data)
    file.seek(0)
    return any(digest.hexdigest() == oid for digest in digests)
