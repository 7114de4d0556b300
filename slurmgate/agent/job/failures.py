"""Looks for a failed test on the node, for fail-fast. The verdict reads the reports separately."""

import contextlib
import filecmp
import os
from typing import Any, BinaryIO, List

from .. import artifacts, files
from .attempt import JobAttempt

_MAX_REPORT = 16 << 20  # a larger one is left to the verdict


def reported(attempt: JobAttempt) -> bool:
    """Whether a report that this shard wrote has a failed test. False when in doubt."""
    for path, kind, size in artifacts.walk(attempt.work, attempt.spec.junit):
        report, staged = attempt.work + "/" + path, attempt.staged + "/" + path
        if kind == "file" and size <= _MAX_REPORT:
            with contextlib.suppress(OSError), open(files.native(report), "rb") as file:
                if has_failed_test(file) and not _same(report, staged):
                    return True
    return False


def has_failed_test(report: BinaryIO) -> bool:
    try:
        from xml.parsers import expat  # a minimal Python may lack it
    except ImportError:
        return False
    path: List[str] = []
    failed = False

    def start(tag: str, attributes: Any) -> None:
        nonlocal failed
        path.append(tag.rpartition("}")[2])
        if path[0] not in ("testsuite", "testsuites"):
            raise ValueError("not a report")
        failed = failed or path[-2:] in (["testcase", "failure"], ["testcase", "error"])

    def refuse(*declaration: Any) -> None:
        raise ValueError("a DOCTYPE can define entities")

    parser = expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: path.pop()
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.ParseFile(report)
    except (expat.ExpatError, LookupError, ValueError):
        return False
    return failed


def _same(report: str, staged: str) -> bool:
    first, second = files.native(report), files.native(staged)
    return os.path.isfile(second) and filecmp.cmp(first, second, shallow=False)
