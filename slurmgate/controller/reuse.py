"""`reuse`: let an earlier pass stand for a run that would test the same thing.

    a run begins    `new_ticket` works out its key, and looks for a pass under that key
    there is one    `fetch_files` brings back that run's files, and no job is submitted
    there is none   the job runs, and `record_pass` or `record_failure` stores how it ended

A workload can write anything on the cluster, so only what this signing key has signed counts. Any
doubt leads to a real run. Only a job's own pass is recorded, and its time is fixed when its run
begins, so neither a reuse nor a late `resume` makes it last longer. A failure that
is collected after a run began withdraws that run's pass, whichever of the two is collected first.
"""

import hashlib
import itertools
import os
import re
import time
from collections import defaultdict
from typing import TYPE_CHECKING, TypeVar

import trio
from attrs import evolve

from slurmgate.agent import layout, manifest
from slurmgate.evidence.folder import ARTIFACTS, OutputFolder
from slurmgate.model import codec
from slurmgate.model.events import Notice, Notify
from slurmgate.model.plan import Plan
from slurmgate.model.result import Omission, Outcome, Result, Source
from slurmgate.model.reuse import FORMAT, Pass, PassFile, PassFiles, Ticket
from slurmgate.workspace import artifacts
from slurmgate.workspace.agent_client import BATCH_BYTES, Range, RemoteError, read_ranges
from slurmgate.workspace.folders import AttemptFolder, RunFolder, Workspace
from slurmgate.workspace.staging import Tree

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey

Signed = TypeVar("Signed", Pass, Ticket)

_MAX_PASS = 64 << 10
_CLOCK_SKEW = 300  # between two runners
_PINNED_IMAGE = re.compile(r".+[@:]sha256:[0-9a-f]{64}")


# Which runs are the same.


def key_of(plan: Plan, tree: Tree, place: object) -> str:
    """Digest all that a verdict depends on. `place` stands for the cluster, and an image on it.

    The whole plan counts, but for the fields named here. So a new field counts by itself.
    """
    tested = evolve(
        plan,
        # Which run and commit it is. The staged files take the commit's place.
        run_key="",
        source=Source(plan.source.sha if plan.tells_commit else "", "", plan.source.scope.name),
        exclude=(),
        controller_sha=None,
        provenance=None,
        # How patiently it is run.
        max_parallel=None,
        fail_fast=False,
        retries=0,
        avoid_failed_nodes=False,
        keep_tree=False,
        queue_timeout=0.0,
        controller_timeout=0.0,
        lease=None,
        reuse=None,
        no_reuse=False,
    )
    repository = plan.provenance and plan.provenance.repository
    return _sha256(codec.canonical([FORMAT, tested, _staged_digest(tree), repository, place]))


def _staged_digest(tree: Tree) -> str:
    """Digest the files that the job sees. A folder's id would cover what is excluded, too."""
    rows = (
        b"%s %s %s\0" % (e.mode, b"" if manifest.is_folder(e.mode) else e.oid.encode(), e.path)
        for e in itertools.chain(tree.listing.entries, tree.git.entries)
    )
    return _sha256(b"".join(rows))


async def _image_version(plan: Plan, workspace: Workspace) -> str | None:
    """What the plan does not say of its image. None if the image could change unnoticed."""
    name = plan.workload.image.name if plan.workload.image else None
    if not name or _PINNED_IMAGE.fullmatch(name):
        return ""
    if not name.startswith(("/", "~")):
        return None
    version: str | None = await workspace.agent.ask(str | None, "file_version", name)
    return version


# When a run begins.


async def new_ticket(
    plan: Plan, tree: Tree, workspace: Workspace, signer: "SigningKey | None", notify: Notify
) -> Ticket | None:
    """Work out the run's key, and look for a pass. None if the run can have no part in reuse."""
    if signer is None:
        why = "there is no signing key. Set SLURMGATE_SIGNING_KEY."
    elif (image := await _image_version(plan, workspace)) is None:
        why = "the image could change unnoticed. Name a file, or a reference with @sha256:."
    else:
        connection = workspace.agent.connection
        login = connection.host_keys[-1].fingerprint if connection.host_keys else None
        place = [login or (await connection.hello()).host, workspace.root, image]
        key = key_of(plan, tree, place)
        wants_a_job = plan.no_reuse or plan.keep_tree
        earlier = None if wants_a_job else await _find_pass(workspace, key, signer, notify)
        now, failure = int(time.time()), await _last_failure(workspace, key)
        if earlier and (earlier.last_failure != failure or not is_fresh(earlier, plan, now)):
            earlier = None  # or the job could later make its run look as if it had reused that
        ticket = Ticket(
            plan_digest=plan.digest, key=key, began_at=now, earlier=earlier, last_failure=failure
        )
        return _signed(ticket, signer)
    if not plan.no_reuse:
        notify(Notice(f"The suite has `reuse`, which has no effect: {why}", warning=True))
    return None


async def _find_pass(
    workspace: Workspace, key: str, signer: "SigningKey", notify: Notify
) -> Pass | None:
    path = layout.passed(workspace.root, key)
    (data,) = await read_ranges(workspace.agent, [Range(path, 0, _MAX_PASS)])
    if data is None:
        return None
    if (found := parse_pass(data, key, signer)) is None:
        message = f"{path} is ignored: this signing key did not write it for this run."
        notify(Notice(message, warning=True))
    return found


async def _last_failure(workspace: Workspace, key: str) -> str:
    path = layout.last_failure(workspace.root, key)
    (data,) = await read_ranges(workspace.agent, [Range(path, 0, _MAX_PASS)])
    return "" if data is None else _sha256(data)


def parse_pass(data: bytes, key: str, signer: "SigningKey") -> Pass | None:
    """Return the stored pass if the signer wrote it, and wrote it for this key."""
    try:
        found = codec.loads(data, Pass)
    except ValueError:
        return None
    return found if (found.format, found.key) == (FORMAT, key) and _is_by(found, signer) else None


def is_fresh(earlier: Pass, plan: Plan, now: float) -> bool:
    return plan.reuse is not None and -_CLOCK_SKEW <= now - earlier.began_at <= plan.reuse


def own_ticket(run: RunFolder, plan: Plan, signer: "SigningKey | None") -> Ticket | None:
    """Return the ticket in the run's folder if the signer wrote it, and wrote it for this plan."""
    ticket = run.record.ticket
    if ticket and signer and ticket.plan_digest == plan.digest and _is_by(ticket, signer):
        return ticket
    return None


# When a pass is reused.


async def fetch_files(
    workspace: Workspace, earlier: Pass, plan: Plan, output: OutputFolder
) -> tuple[Omission, ...] | None:
    """Bring back a pass's reports and artifacts, and return what that run left out.

    Returns None, and leaves no file, unless each one is just as that run collected it.
    """
    if earlier.files_sha256 is None:
        return ()
    folder = layout.attempt(layout.run(workspace.root, earlier.run_key), earlier.attempt)
    (data,) = await read_ranges(
        workspace.agent, [Range(f"{folder}/{layout.PASS_FILES}", 0, BATCH_BYTES)]
    )
    if data is None or _sha256(data) != earlier.files_sha256:
        return None
    listed, intact = codec.loads(data, PassFiles), False
    try:
        intact = await _download(workspace, folder, plan.shards, listed.files, output)
    finally:
        for file in () if intact else listed.files:
            output.discard_artifact(file.name)
    return listed.omitted if intact else None


async def _download(
    workspace: Workspace,
    folder: str,
    shards: int,
    files: tuple[PassFile, ...],
    output: OutputFolder,
) -> bool:
    digests: dict[str, hashlib._Hash] = defaultdict(hashlib.sha256)
    for batch in artifacts.batches([artifacts.Found(f.name, "file", f.size) for f in files]):
        remote = [piece._replace(path=_remote_path(folder, shards, piece.path)) for piece in batch]
        for piece, data in zip(batch, await read_ranges(workspace.agent, remote), strict=True):
            if data is None or output.write_artifact(piece.path, piece.offset, data):
                return False
            digests[piece.path].update(data)
    return all(digests[file.name].hexdigest() == file.sha256 for file in files)


def _remote_path(folder: str, shards: int, name: str) -> str:
    label, path = name.split("/", 1) if shards > 1 else ("0", name)
    return f"{layout.work(folder, int(label.removeprefix('shard-')), shards)}/{path}"


async def keep_from_gc(workspace: Workspace, earlier: Pass) -> None:
    """Count this as a use of the pass and of its run's files. Its age stays as it is."""
    paths = [layout.passed(workspace.root, earlier.key)]
    if earlier.last_failure:
        paths.append(layout.last_failure(workspace.root, earlier.key))
    if earlier.files_sha256:
        paths.append(f"{layout.run(workspace.root, earlier.run_key)}/{layout.LEASE}")
    for path in paths:
        try:
            await workspace.agent.do("touch", path)
        except RemoteError:
            continue  # gc was first


# When a job has ended.


async def record_failure(run: RunFolder, result: Result) -> None:
    """If the run failed, withdraw every pass of the same thing. That needs no signature."""
    ticket, workspace = run.record.ticket, run.workspace
    has_failed = result.outcome is Outcome.FAILED or result.outcome is Outcome.TIMED_OUT
    if has_failed and ticket and re.fullmatch("[0-9a-f]{64}", ticket.key):
        note = codec.canonical({"format": FORMAT, "run_key": run.key, "began_at": ticket.began_at})
        path = layout.last_failure(workspace.root, ticket.key)
        await workspace.agent.do("remove", layout.passed(workspace.root, ticket.key))
        await workspace.agent.do("keep", path, payload=note)


async def record_pass(
    folder: AttemptFolder,
    ticket: Ticket,
    result: Result,
    output: OutputFolder,
    signer: "SigningKey",
) -> None:
    """Store the run's pass, unless the same thing has failed since it began."""
    path = layout.passed(folder.run.workspace.root, ticket.key)
    if not result.passed or result.source is None:
        return
    if await _last_failure(folder.run.workspace, ticket.key) != ticket.last_failure:
        return
    omitted = tuple(each for each in result.omitted if each.path.startswith(f"{ARTIFACTS}/"))
    files = await trio.to_thread.run_sync(_collected_files, output)
    listed = codec.canonical(PassFiles(files, omitted)) if files or omitted else b""
    if len(listed) > BATCH_BYTES or any(
        o.reason not in artifacts.NOTHING_TO_FETCH for o in omitted
    ):
        return  # another run may bring back what this one could not
    if listed:
        await folder.agent.do("store", f"{folder.path}/{layout.PASS_FILES}", payload=listed)
    passed = Pass(
        format=FORMAT,
        key=ticket.key,
        run_key=result.run_key,
        attempt=folder.number,
        source_sha=result.source.sha,
        began_at=ticket.began_at,
        tests=result.tests,
        image=result.image,
        files_sha256=_sha256(listed) if listed else None,
        last_failure=ticket.last_failure,
    )
    await folder.agent.do("keep", path, payload=codec.canonical(_signed(passed, signer)))


def _collected_files(output: OutputFolder) -> tuple[PassFile, ...]:
    files = []
    for path in sorted(name for name in output.written if name.startswith(f"{ARTIFACTS}/")):
        with output.writing(), output.files.open(path) as file:
            size, digest = os.fstat(file.fileno()).st_size, output.files.digest(path)
        files.append(PassFile(path.removeprefix(f"{ARTIFACTS}/"), size, digest))
    return tuple(files)


# Signatures.


def _signed(value: Signed, signer: "SigningKey") -> Signed:
    return evolve(value, signature=signer.sign(_message(value)))


def _is_by(value: Signed, signer: "SigningKey") -> bool:
    return signer.public.verifies(_message(value), value.signature)


def _message(value: Signed) -> bytes:
    """Neither an attestation nor a plan's signature begins like this."""
    kind = b"pass" if isinstance(value, Pass) else b"ticket"
    return b"slurmgate %s v1 %s" % (kind, codec.canonical(evolve(value, signature="")))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
