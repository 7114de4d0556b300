"""Runs commands for the controller, with no shell and with a limit on their output."""

import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import time
from typing import Any, Dict, List, Optional

from . import files

# The names in a command's environment, joined by "=". With it a job can tell what sbatch passed on.
INHERITED = "SLURMGATE_JOB_INHERITED"

_MAX_OUTPUT = {"stdout": 1 << 20, "stderr": 16 << 10}
_PIPE_GRACE = 0.2  # how long a command's leftover children may keep its pipes open


def run_command(
    argv: List[str],
    variables: Dict[str, str],
    cleared: List[str],
    timeout: float,
    unwanted: Optional[str] = None,
) -> Dict[str, Any]:
    """Run a command and return its output and status. The status is None on a timeout.

    `cleared` holds prefixes of inherited variables to drop. Lines of standard output that begin
    with the pattern `unwanted` are left out, and do not count towards its limit.
    """
    environment = {k: v for k, v in os.environ.items() if not k.startswith(tuple(cleared))}
    environment.update({name: files.native(value) for name, value in variables.items()})
    if argv[0] == "sbatch":
        environment[INHERITED] = "=".join(environment)
    argv = [files.native(word) for word in argv]
    program = shutil.which(argv[0], path=environment.get("PATH", os.defpath))
    if program is None:
        raise FileNotFoundError(2, "No such command", argv[0])
    with subprocess.Popen(
        [program] + argv[1:],  # noqa: RUF005
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        deadline = time.monotonic() + timeout
        output = _read_output(process, deadline, unwanted)
        status = _wait(process, deadline)
    return dict(output, status=status)


def _read_output(
    process: "subprocess.Popen[bytes]", deadline: float, unwanted: Optional[str]
) -> Dict[str, Any]:
    names = {getattr(process, name).fileno(): name for name in _MAX_OUTPUT}
    output = {name: bytearray() for name in _MAX_OUTPUT}
    poller = select.poll()
    for descriptor in names:
        poller.register(descriptor, select.POLLIN)
    while names and time.monotonic() < deadline:
        events = poller.poll(1000 * _PIPE_GRACE)
        if not events and process.poll() is not None and not poller.poll(0):
            break
        for descriptor, _ in events:
            data, name = os.read(descriptor, 1 << 16), names[descriptor]
            kept, limit = output[name], _MAX_OUTPUT[name]
            if len(kept) <= limit:
                line = kept.rfind(b"\n") + 1
                kept += data
                if unwanted and name == "stdout" and b"\n" in data:
                    kept[line:] = re.sub(b"(?m)^%s.*\n" % unwanted.encode(), b"", kept[line:])
                del kept[limit + 1 :]
            if not data:
                poller.unregister(descriptor)
                del names[descriptor]
    texts = {name: data.decode("utf-8", "replace") for name, data in output.items()}
    return dict(texts, complete=len(output["stdout"]) <= _MAX_OUTPUT["stdout"])


def _wait(process: "subprocess.Popen[bytes]", deadline: float) -> Optional[int]:
    try:
        return process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        return None
