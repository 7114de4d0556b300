"""Verify an evidence folder offline. Each numbered check relies on those before it."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from slurmgate.evidence import attestation
from slurmgate.evidence.confined import Confined
from slurmgate.evidence.folder import ATTESTATION, MAX_RECORD, RESULT
from slurmgate.evidence.keys import PublicKey, decode_base64
from slurmgate.model import codec
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.request import PathLike
from slurmgate.model.result import FORMAT, Override, Result
from slurmgate.model.scope import UNREVIEWED
from slurmgate.model.text import printable

_SHA = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")

# The settings that a run may override and still count as the suite: where it queues, its time and
# size, and what is collected. Any other could change what is tested or how it is judged.
_FREE = (
    *("placements", "fallback_after", "cpus", "memory", "time_limit", "queue_timeout"),
    *("max_parallel", "fail_fast", "retries", "avoid_failed_nodes", "keep_tree", "artifacts"),
    *("max_files", "max_file_size", "max_total_size", "max_log_size", "disk_wait"),
    "job_name_prefix",
)
_FREE_IF_LEFT_OPEN = ("gpus", "nodes", "constraint", "cluster")


@frozen
class _Signature:
    sig: str


@frozen
class _Envelope:
    payloadType: str
    payload: str
    signatures: tuple[_Signature, ...]


@frozen
class _Subject:
    name: str
    digest: dict[str, str]


def verify(
    output: PathLike,
    *,
    public_key: str | bytes | None = None,
    allow_unsigned: bool = False,
    source_sha: str | None = None,
    allow_unreviewed: bool = False,
    allow_approved: bool = False,
    suite: str | Sequence[str] | None = None,
) -> Result:
    """Return the attested result, whatever its outcome. Raise RefusedError if it is not trusted."""
    suites = suite if isinstance(suite, list | tuple) else [] if suite is None else [suite]
    for name, value, kind, wanted in (
        ("output", output, str | os.PathLike, "a path"),
        ("public_key", public_key, str | bytes | None, "the text of a key"),
        ("source_sha", source_sha, str | None, "a string"),
        *(("suite", name, str, "a string") for name in suites),
        ("allow_unsigned", allow_unsigned, bool, "True or False"),
        ("allow_unreviewed", allow_unreviewed, bool, "True or False"),
        ("allow_approved", allow_approved, bool, "True or False"),
    ):
        if not isinstance(value, kind):
            raise InputError(f"{name} is of the type {type(value).__name__}. Give {wanted}.")
    if (public_key is None) != allow_unsigned:
        raise InputError(
            "Give either --public-key, or --allow-unsigned to check the digests alone."
        )
    if source_sha is not None and not _SHA.fullmatch(source_sha):
        raise InputError("--source-sha is not a commit SHA. Give all of it, in lowercase.")
    pasted = public_key.encode(errors="replace") if isinstance(public_key, str) else public_key
    key = None if pasted is None else PublicKey.parse(pasted, "The public key")
    try:
        folder = Confined(Path(output))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(printable(f"{output} is not an evidence folder: {cause}.")) from None
    try:
        # 1. The envelope is signed by the key. Only the signed bytes are read from here on.
        subjects, predicate = _statement(_signed_payload(folder, key))
        # 2. The files are those that it names, and no others.
        _check_files(folder, subjects, predicate["other_files"])
        # 3. result.json, which is one of them, says what the statement does.
        result = _result(folder, predicate)
    finally:
        folder.close()
    # 4. It is about the commit that was asked for, and that commit was reviewed.
    if source_sha is not None and (result.source is None or result.source.sha != source_sha):
        actual = result.source.sha if result.source else "no commit"
        raise RefusedError(printable(f"The evidence is for {actual}, not for {source_sha}."))
    if result.source and result.source.admission == "worktree" and not allow_unreviewed:
        raise RefusedError(
            printable(
                f"The evidence is for an unreviewed work tree, {result.source.tree}, and not for "
                "a commit. Pass --allow-unreviewed to accept that."
            )
        )
    if result.source and result.source.scope == UNREVIEWED and not allow_unreviewed:
        raise RefusedError(
            "The evidence is for an unreviewed commit. Pass --allow-unreviewed to accept that."
        )
    if (
        result.source
        and result.source.scope.is_approved
        and not (allow_approved or allow_unreviewed)
    ):
        raise RefusedError(
            "The evidence is for a commit that was approved for testing, but not reviewed. "
            "Pass --allow-approved to accept that."
        )
    # 5. It is about the suite that was asked for, as slurmgate.toml has it.
    for name in map(str, suites):
        (_check_suite_of_lane if result.suites else _check_suite)(result, name)
    return evolve(result, output=Path(output))


def _check_suite(result: Result, suite: str) -> None:
    if result.suite != suite:
        actual = "no suite" if result.suite is None else f"the suite {result.suite!r}"
        raise RefusedError(printable(f"The evidence is for {actual}, not for {suite!r}."))
    _check_overrides(suite, result.overrides)


def _check_suite_of_lane(result: Result, suite: str) -> None:
    """The suite must have run as it is written, and so must all that made its inputs."""
    wanted = {suite}
    if suite not in (names := [each.name for each in result.suites]):
        raise RefusedError(printable(f"The evidence is for {', '.join(names)}, not {suite!r}."))
    for each in reversed(result.suites):  # a suite comes after its needs
        if each.name in wanted:
            wanted |= set(each.needs)
            if not (each.jobs or each.reused_from):
                raise RefusedError(printable(f"The suite {each.name!r} did not run. {each.reason}"))
            _check_overrides(each.name, each.overrides)


def _check_overrides(suite: str, overrides: Sequence[Override] | None) -> None:
    if overrides is None:
        raise RefusedError(
            printable(f"The evidence does not say whether flags overrode the suite {suite!r}, ")
            + "as when an earlier slurmgate started the run. Run the suite again."
        )
    changed = [
        each.name
        for each in overrides
        if each.name not in _FREE and (each.replaced or each.name not in _FREE_IF_LEFT_OPEN)
    ]
    if changed:
        raise RefusedError(
            printable(
                f"This is not the suite {suite!r} as it is written: the run overrode its "
                f"{', '.join(changed)}. Run it again without those flags or SLURMGATE_ variables."
            )
        )


def _signed_payload(folder: Confined, key: PublicKey | None) -> bytes:
    if not folder.exists(ATTESTATION):
        raise RefusedError(
            f"The evidence is not sealed: {ATTESTATION} is missing. "
            "`slurmgate finalize` completes it."
        )
    try:
        envelope = codec.loads(folder.read(ATTESTATION, MAX_RECORD), _Envelope)
        payload = decode_base64(envelope.payload)
    except (OSError, ValueError) as error:
        raise _malformed(error) from None
    if envelope.payloadType != attestation.PAYLOAD_TYPE:
        raise _malformed("it does not hold an in-toto statement")
    message = attestation.signed_message(payload)
    if key and not any(key.verifies(message, each.sig) for each in envelope.signatures[:16]):
        how = (
            "was altered, or is signed by another key than"
            if envelope.signatures
            else "is not signed, let alone by"
        )
        raise RefusedError(f"{ATTESTATION} {how} {key.fingerprint}.")
    return payload


def _statement(payload: bytes) -> tuple[Sequence[_Subject], dict[str, Any]]:
    try:
        statement = json.loads(payload)
        kinds = statement["_type"], statement["predicateType"]
        if kinds != (attestation.STATEMENT_TYPE, attestation.PREDICATE_TYPE):
            raise ValueError("it is not a statement about a slurmgate run")
        predicate = {name: statement["predicate"][name] for name in attestation.BOUND}
        predicate["other_files"] = codec.structure(statement["predicate"]["other_files"], list[str])
        subjects = codec.structure(statement["subject"], list[_Subject])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _malformed(error) from None
    if RESULT not in {subject.name for subject in subjects}:
        raise _malformed(f"it does not cover {RESULT}")
    return subjects, predicate


def _check_files(folder: Confined, subjects: Sequence[_Subject], others: Sequence[str]) -> None:
    try:
        present = set(folder.names())
    except (OSError, RecursionError) as error:
        raise RefusedError(printable(f"The evidence cannot be listed: {error}.", 300)) from None
    known = {ATTESTATION, *others, *(subject.name for subject in subjects)}
    findings = [f"added: {name}" for name in sorted(present - known)]
    for subject in subjects:
        if subject.name not in present:
            findings.append(f"missing: {subject.name}")
        elif not _matches(folder, subject):
            findings.append(f"changed: {subject.name}")
    if findings:
        lines = [printable(finding) for finding in findings]
        raise RefusedError("\n  ".join(["The evidence was altered after it was sealed.", *lines]))


def _matches(folder: Confined, subject: _Subject) -> bool:
    try:
        return folder.digest(subject.name) == subject.digest.get("sha256")
    except OSError:
        return False


def _result(folder: Confined, predicate: dict[str, Any]) -> Result:
    try:
        stored = json.loads(folder.read(RESULT, MAX_RECORD))
        result = codec.structure(stored, Result)
    except (OSError, ValueError, RecursionError) as error:
        raise RefusedError(printable(f"{RESULT} cannot be read: {error}.")) from None
    if result.format != FORMAT:
        raise RefusedError(
            f"The evidence has format {result.format}. Verify it with a newer slurmgate."
        )
    if any(stored.get(name) != predicate[name] for name in attestation.BOUND):
        raise RefusedError(f"{RESULT} and {ATTESTATION} disagree.")
    return result


def _malformed(cause: object) -> RefusedError:
    return RefusedError(printable(f"{ATTESTATION} is malformed: {cause}.", 300))
