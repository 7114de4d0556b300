"""Looks for a failed test on the node, for fail-fast. The verdict reads the reports separately."""

import contextlib
import hashlib
from typing import Any, BinaryIO, Dict, List

from .. import artifacts, files, manifest, trees
from .attempt import JobAttempt

_MAX_REPORT = 16 << 20  # a larger one is left to the verdict


def reported(attempt: JobAttempt) -> bool:
    """Whether a report that this shard wrote has a failed test. False when in doubt."""
    for path, kind, size in artifacts.walk(attempt.work, attempt.spec.junit):
        report = attempt.work + "/" + path
        if kind == "file" and size <= _MAX_REPORT:
            with contextlib.suppress(OSError), open(files.native(report), "rb") as file:
                if has_failed_test(file) and not _is_committed(attempt, path):
                    return True
    return False


def has_failed_test(report: BinaryIO) -> bool:
    """Whether a case failed for good. Of ReFrame's runs only the last counts, as it may retry."""
    try:
        from xml.parsers import expat  # a minimal Python may lack it
    except ImportError:
        return False
    path: List[str] = []
    failed = failed_in_run = False
    run_depth = 0  # of the open run of ReFrame, if there is one

    def start(tag: str, attributes: Dict[str, str]) -> None:
        nonlocal failed, failed_in_run, run_depth
        path.append(tag.rpartition("}")[2])
        if path[0] not in ("testsuite", "testsuites"):
            raise ValueError("not a report")
        if attributes.get("package") == "reframe":
            run_depth, failed_in_run = len(path), False
        elif path[-2:] in (["testcase", "failure"], ["testcase", "error"]):
            if run_depth:
                failed_in_run = True
            else:
                failed = True

    def end(tag: str) -> None:
        nonlocal run_depth
        if len(path) == run_depth:
            run_depth = 0
        path.pop()

    def refuse(*declaration: Any) -> None:
        raise ValueError("a DOCTYPE can define entities")

    parser = expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.ParseFile(report)
    except (expat.ExpatError, LookupError, ValueError):
        return False
    return failed or failed_in_run


def _is_committed(attempt: JobAttempt, path: str) -> bool:
    """Whether the file is still as the commit has it."""
    name = path.encode("utf-8", "surrogateescape")
    for entry in trees.kept_entries(attempt.folder) or ():
        if entry.path == name:
            data = files.read(attempt.work + "/" + path, _MAX_REPORT)
            if entry.lfs_oid:
                return hashlib.sha256(data).hexdigest() == entry.lfs_oid
            algorithm = "sha1" if len(entry.oid) == 40 else "sha256"
            return manifest.object_id(algorithm, b"blob", data) == entry.oid
    return False
