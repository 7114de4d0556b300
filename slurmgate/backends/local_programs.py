"""Runs a back end's command-line tool on this machine, with no shell and bounded output."""

import contextlib
import errno
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

import trio

from slurmgate.backends.base import UnansweredError
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.programs import child_environment
from slurmgate.model.tasks import open_tasks
from slurmgate.model.text import printable
from slurmgate.workspace.commands import Completed

_MAX_OUTPUT = 16 << 20


async def run_locally(
    argv: Sequence[str],
    environment: Mapping[str, str],
    *,
    timeout: float,
    stdin: bytes = b"",
    cwd: str = "/",  # never a checkout, where a tool might find its config
) -> Completed:
    """Run a program in its own process group, so Ctrl-C misses it and a cancel kills it all."""
    pipe = subprocess.PIPE
    try:
        process = await trio.lowlevel.open_process(
            argv,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=child_environment(environment),
            cwd=cwd,
            start_new_session=True,
        )
    except OSError as error:
        may_pass = error.errno in (errno.EAGAIN, errno.ENOMEM)
        message = printable(f"Cannot start {argv[0]}: {error.strerror}.")
        raise (UnansweredError if may_pass else InfrastructureError)(message) from None
    assert process.stdin
    assert process.stdout
    assert process.stderr
    stdout, stderr, status = bytearray(), bytearray(), None
    try:
        with trio.move_on_after(timeout):
            async with open_tasks() as tasks:
                tasks.start_soon(_feed, process.stdin, stdin)
                tasks.start_soon(_keep_end, process.stdout, stdout)
                tasks.start_soon(_keep_end, process.stderr, stderr)
            status = await process.wait()
    finally:
        if process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        with trio.move_on_after(1, shield=True):
            for stream in (process.stdin, process.stdout, process.stderr):
                await stream.aclose()
            await process.wait()
    texts = (data.decode(errors="replace") for data in (stdout, stderr))
    return Completed(status, next(texts), next(texts), complete=len(stdout) < _MAX_OUTPUT)


async def _feed(stream: trio.abc.SendStream, data: bytes) -> None:
    with contextlib.suppress(trio.BrokenResourceError):
        await stream.send_all(data)
    await stream.aclose()


async def _keep_end(stream: trio.abc.ReceiveStream, kept: bytearray) -> None:
    async for data in stream:
        kept += data
        del kept[:-_MAX_OUTPUT]
