"""Answers the controller's requests on standard input and output until the stream ends."""

import os
import select
import sys
import threading
from typing import Any, Callable, Dict, Iterator, Tuple

from . import (
    artifacts,
    cache,
    cachestore,
    commands,
    files,
    frames,
    housekeeping,
    journal,
    keeping,
    lanes,
    locks,
    pruning,
    runs,
    staging,
    watching,
)

# The controller pings every few seconds, so this much silence means that the connection is dead.
_SILENCE_LIMIT = 300
_CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")

Operation = Callable[..., Any]


def ping() -> None:
    """Do nothing. The reply proves that the stream is alive."""


OPERATIONS: Dict[str, Operation] = {
    operation.__name__: operation
    for operation in (
        ping,
        files.locate,
        files.mark,
        files.touch,
        files.store,
        files.keep,
        files.file_version,
        files.remove,
        runs.create_run,
        runs.mark_collected,
        runs.read_run,
        runs.age_of_clock,
        runs.idle_seconds,
        runs.publish_attempt,
        watching.watch,
        cache.write_chunk,
        cache.keep_upload,
        staging.find_missing,
        staging.materialize,
        lanes.hold_source,
        lanes.restore_source,
        lanes.copy_inputs,
        artifacts.find_files,
        artifacts.read_ranges,
        artifacts.log_size,
        pruning.prune,
        commands.run_command,
        keeping.spawn_job,
        keeping.probe_job,
        keeping.signal_job,
        keeping.list_jobs,
        locks.inspect_locks,
        locks.lock_gpus,
        locks.unlock_gpus,
        housekeeping.inspect_root,
        housekeeping.list_runs,
        housekeeping.remove_run,
        cachestore.remove_caches,
        housekeeping.list_stored,
        journal.lock_journal,
        journal.read_journal,
        journal.awaited_keys,
    )
}


def perform(request: frames.Message, payload: bytes) -> Tuple[frames.Message, bytes]:
    """Run one operation. A payload is its last argument, and bytes come back as a payload."""
    try:
        arguments = request["args"] + [payload] if payload else request["args"]
        result = OPERATIONS[request["op"]](*arguments)
    except Exception as error:  # noqa: BLE001 (the controller must hear of every failure)
        return _failure(error), b""
    return ({"result": None}, result) if isinstance(result, bytes) else ({"result": result}, b"")


def _failure(error: Exception) -> frames.Message:
    if not isinstance(error, OSError):
        return {"error": {"code": "", "text": repr(error)[:1000], "path": ""}}
    text, path = error.strerror or str(error), files.error_path(error)[:4096]
    return {"error": {"code": files.error_name(error), "text": text, "path": path}}


def serve(program: bytes) -> None:
    runs.program = program
    os.chdir("/")
    sending = threading.Lock()

    def send(number: int, reply: frames.Message, data: bytes = b"") -> None:
        try:
            frame = frames.encode(dict(reply, id=number), data)
        except frames.FrameError as error:  # silence would leave the controller waiting
            frame = frames.encode(dict(_failure(error), id=number))
        with sending:
            files.write_all(1, frame)

    def answer(request: frames.Message, payload: bytes) -> None:
        send(request["id"], *perform(request, payload))

    version = "{}.{}.{}".format(*sys.version_info)
    hello = {
        "uid": os.getuid(),
        "host": os.uname()[1],
        "python": files.wire(sys.executable),
        "version": version,
        "cluster_variables": [name for name in _CLUSTER_VARIABLES if os.environ.get(name)],
    }
    send(0, {"result": hello})
    try:
        for request, payload in _requests():
            try:
                # A thread each, so that a cancel never waits behind an upload or a hung sbatch.
                threading.Thread(target=answer, args=(request, payload), daemon=True).start()
            except RuntimeError:  # login nodes limit an account's threads
                answer(request, payload)
    except frames.FrameError as error:
        print("slurmgate: {}".format(error), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)


def _requests() -> Iterator[Tuple[frames.Message, bytes]]:
    decoder = frames.Decoder()
    while select.select([0], [], [], _SILENCE_LIMIT)[0]:
        data = os.read(0, 1 << 20)
        if not data:
            break
        yield from decoder.feed(data)
