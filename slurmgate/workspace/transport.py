"""The byte streams that an agent can live on: an SSH channel, or a child process."""

import contextlib
import os
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import trio
from attrs import field, frozen

from slurmgate.model.clusters import Machine
from slurmgate.model.errors import ConnectionLostError, InputError, SlurmgateError
from slurmgate.model.programs import child_environment, find_program
from slurmgate.model.settings import Settings, text
from slurmgate.model.text import printable
from slurmgate.workspace import bundle

if TYPE_CHECKING:
    from slurmgate.ssh.renewal import Renewal
    from slurmgate.ssh.routes import Route

DEFAULT_HOST = "ci-slurm-login"
START_TIMEOUT = 20.0

# What a login would have set. The rest of the runner's environment never travels.
_LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "MODULEPATH")
_SLURM_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")


class Stream(Protocol):
    @property
    def host_keys(self) -> tuple[tuple[str, str], ...]: ...
    async def send_all(self, data: bytes) -> None: ...
    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray: ...
    async def aclose(self) -> None: ...
    def stderr_tail(self) -> str: ...


def _closed_early(stderr: str) -> SlurmgateError:
    words = f": {printable(stderr.strip())}" if stderr.strip() else ""
    return ConnectionLostError(f"The connection closed before the agent started{words}.")


@frozen
class Transport:
    name: str
    open: Callable[[], Awaitable[Stream]]
    explain: Callable[[str], SlurmgateError] = _closed_early  # turns stderr into an error
    start_timeout: float = field(factory=lambda: START_TIMEOUT)
    python_advice: str = (
        "Put python3 on the account's PATH for non-interactive logins; no package is needed."
    )
    is_site_login: bool = False  # a site may run a command of its own in place of ours


class ProcessStream:
    host_keys = ()

    def __init__(self, process: trio.Process) -> None:
        assert process.stdin
        assert process.stdout
        assert isinstance(process.stderr, trio.lowlevel.FdStream)
        self.send_all, self._stdout = process.stdin.send_all, process.stdout
        self._process, self._stderr = process, process.stderr
        self._pipes = (process.stdin, process.stdout, process.stderr)
        self._tail = b""

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data = await self._stdout.receive_some(max_bytes)
        if not data:
            with trio.move_on_after(1):
                await self._process.wait()  # so that its error message has arrived
        self.stderr_tail()  # drain it, since a full pipe would block the process
        return data

    def stderr_tail(self) -> str:
        with contextlib.suppress(OSError):
            self._tail = (self._tail + os.read(self._stderr.fileno(), 1 << 16))[-2048:]
        return self._tail.decode(errors="replace")

    async def aclose(self) -> None:
        self._process.kill()
        with trio.move_on_after(1, shield=True):
            for pipe in self._pipes:
                await pipe.aclose()
            await self._process.wait()


async def open_process(argv: Sequence[str], environment: Mapping[str, str] = os.environ) -> Stream:
    """Start a program, given by its absolute path, and return a stream to it."""
    # Ctrl-C reaches the whole foreground group, and this stream must live to carry the cancel.
    # A new session would do that too, but ssh could then no longer ask for a second factor.
    pipe = subprocess.PIPE
    shielded = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "slurmgate", *argv]
    try:
        process = await trio.lowlevel.open_process(
            shielded, stdin=pipe, stdout=pipe, stderr=pipe, env=child_environment(environment)
        )
    except OSError as error:  # at the limit on processes, which may pass
        raise ConnectionLostError(printable(f"Cannot start {argv[0]}: {error.strerror}.")) from None
    return ProcessStream(process)


def to_machine(
    machine: Machine,
    warn: Callable[[str], None] = lambda _: None,
    command: Callable[[], str] = lambda: bundle.COMMAND,
) -> Transport:
    """Choose the transport to a machine. A bad SSH config fails here, before any connection."""
    renewal = _renewal(machine, warn)
    if machine.ssh_config is not None:
        from slurmgate.ssh.login import Login

        if not isinstance(passphrase := machine.ssh_key_passphrase, str | None):
            raise InputError("ssh_key_passphrase is not a string. Pass the passphrase as text.")
        host = machine.ssh_host or DEFAULT_HOST
        login = Login(Path(machine.ssh_config), host, passphrase, renewal)
        return Transport(host, lambda: login.open(command()), is_site_login=True)
    if machine.ssh_host is None:
        return _this_machine()
    return _own_ssh(machine.ssh_host, renewal, command)


def _renewal(machine: Machine, warn: Callable[[str], None]) -> "Renewal | None":
    if (command := Settings.of_cluster(machine).get("ssh_renew", text, None)) is None:
        return None
    if machine.ssh_config is None and machine.ssh_host is None:
        raise InputError("--ssh-renew has no connection to renew. Give --ssh-config or --ssh-host.")
    from slurmgate.ssh.renewal import Renewal

    return Renewal(command, warn)


def pinned_ssh(name: str, route: "Route") -> Transport:
    from slurmgate.ssh.stream import open_stream

    return Transport(name, lambda: open_stream(route, bundle.COMMAND))


def _own_ssh(host: str, renewal: "Renewal | None", command: Callable[[], str]) -> Transport:
    from slurmgate.ssh.openssh import explain_failure, ssh_command

    name, *arguments, _ = ssh_command(host, "")
    if (program := find_program(name)) is None:
        raise InputError("There is no ssh on PATH. Install OpenSSH's client, or pass --ssh-config.")
    # A SendEnv in the user's config must find nothing that redirects Slurm's commands.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}

    async def connect() -> Stream:
        # The certificate may be in an agent, where its expiry cannot be seen. So renew each time,
        # and let ssh find out whether the old one still serves.
        if renewal and (problem := await renewal.run({})):
            renewal.warn_once(problem)
        return await open_process([program, *arguments, command()], environment)

    return Transport(
        host,
        connect,
        lambda stderr: explain_failure(host, stderr),
        start_timeout=90.0 if os.isatty(0) else 30.0,  # a person may be typing a code
        is_site_login=True,
    )


def _this_machine() -> Transport:
    names = _LOGIN_VARIABLES + _SLURM_VARIABLES
    environment = {name: os.environ[name] for name in names if name in os.environ}
    argv = [find_program("sh") or "/bin/sh", "-c", bundle.SCRIPT]
    return Transport("this machine", lambda: open_process(argv, environment))
