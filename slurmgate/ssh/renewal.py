"""Run the user's `--ssh-renew` command, for a bounded time and away from every checkout."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping

import trio

from slurmgate.model.errors import ConnectionLostError, InfrastructureError, SlurmgateError
from slurmgate.model.programs import child_environment
from slurmgate.model.text import printable

TIME_LIMIT = 60.0

_TAIL_BYTES = 16 * 1024
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)


class Renewal:
    def __init__(self, command: str, warn: Callable[[str], None]) -> None:
        self._command, self._warn = command, warn
        self._warned = False

    async def run(self, variables: Mapping[str, str]) -> str | None:
        """Run the command once. Return what went wrong, or None if it succeeded."""
        try:
            # The current folder may be a candidate's checkout, where `./renew` or `python -m`
            # would find the candidate's code.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
                code, stderr = await _run_shell(self._command, empty, variables)
        except OSError as error:
            return f"The --ssh-renew command cannot be started: {error.strerror}."
        if code == 0:
            self._warned = False
            return None
        ending = f"did not end within {TIME_LIMIT:g}s" if code is None else f"exited {code}"
        words = _last_line(stderr)
        return (
            f"The --ssh-renew command {ending}{words and ': '}{words}. It runs in an empty folder "
            "with no terminal, so it needs absolute paths and can ask nothing."
        )

    def warn_once(self, problem: str) -> None:
        if not self._warned:
            self._warn(problem)
        self._warned = True

    def failure(self, problem: str, *, has_connected: bool) -> SlurmgateError:
        """Return the error to raise. Once a login has worked, a failure counts as an outage."""
        if not has_connected:
            return InfrastructureError(problem)
        self.warn_once(problem)
        return ConnectionLostError(problem)


async def _run_shell(
    command: str, folder: str, variables: Mapping[str, str]
) -> tuple[int | None, bytes]:
    """Return the exit code, or None after the time limit, and the end of standard error."""
    process = await trio.lowlevel.open_process(
        ["/bin/sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,  # it may print a key
        stderr=subprocess.PIPE,
        cwd=folder,
        env={**child_environment(), **variables},
        start_new_session=True,  # Ctrl-C must not end it: the cancel needs the certificate
    )
    assert process.stderr
    stderr, tail, code = process.stderr, b"", None

    async def read() -> None:
        nonlocal tail
        async for data in stderr:
            tail = (tail + data)[-_TAIL_BYTES:]

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(read)
            with trio.move_on_after(TIME_LIMIT):
                code = await process.wait()
            # An agent that it started may hold the pipe open for good.
            nursery.cancel_scope.relative_deadline = 0.2
    finally:
        if process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        with trio.move_on_after(1, shield=True):
            await stderr.aclose()
            await process.wait()
    return code, tail


def _last_line(stderr: bytes) -> str:
    """Return the last line, without the values of variables that are named like secrets."""
    text = stderr.decode(errors="replace")
    if "PRIVATE KEY-----" in text:
        return ""
    secrets = [value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= 4 else text
    return printable(text.strip().rpartition("\n")[2], 300).rstrip(".")
