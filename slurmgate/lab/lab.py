"""`Lab`, the public interface to a running lab."""

import contextlib
import fcntl
import json
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from attrs import frozen

from slurmgate.lab import ssh, startup
from slurmgate.lab.daemons import DaemonManager
from slurmgate.lab.layout import Layout
from slurmgate.lab.network import LOOPBACK
from slurmgate.lab.programs import CLIENTS
from slurmgate.lab.record import Record
from slurmgate.lab.shell import Shell
from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.text import suggestion


@frozen(repr=False)
class Lab:
    """A running lab, from `Lab.up` or `Lab.load`. It outlives this process until `down`."""

    _layout: Layout
    _record: Record

    @classmethod
    def up(
        cls,
        directory: Path | None = None,
        *,
        accounting: bool = False,
        slurm_conf: Sequence[str] = (),
        sshd_config: Sequence[str] = (),
        release: str | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Self:
        """Start a lab in a new or empty folder. If that fails, nothing of it is left.

        Lines in `slurm_conf` and `sshd_config` (the login server's) override the lab's own.
        `release` names the Debian release to take Slurm from.
        """
        layout, record = startup.bring_up(
            directory,
            accounting=accounting,
            slurm_conf=slurm_conf,
            sshd_config=sshd_config,
            release=release,
            progress=progress or (lambda message: None),
        )
        return cls(layout, record)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """The lab that this user brought up in `directory`, from any process."""
        layout = Layout(Path(os.path.realpath(directory)))
        return cls(layout, Record.load(layout))

    def down(self) -> None:
        """End every process of the lab, and remove its account and files. Safe to repeat."""
        with contextlib.ExitStack() as stack:
            try:
                lock = stack.enter_context(self._layout.record.open("rb"))
            except FileNotFoundError:  # down already, or its folder was deleted under it
                DaemonManager(self._layout, self._record).kill_everything()
                return
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Another process may have been faster, and may even have reused the folder.
            if self._layout.record.exists():
                record = Record.load(self._layout)
                if record.token == self._record.token:
                    DaemonManager(self._layout, record).destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.down()

    def __repr__(self) -> str:
        return f"<Lab in {self.directory}>"

    @property
    def directory(self) -> Path:
        return self._layout.root

    @property
    def user(self) -> str:
        return self._record.account.name

    @property
    def uid(self) -> int:
        return self._record.account.uid

    @property
    def home(self) -> Path:
        return self._layout.home

    @property
    def bin_dir(self) -> Path:
        """An empty folder that is first on the account's PATH, for shims that inject faults."""
        return self._layout.shims

    @property
    def slurm_conf(self) -> Path:
        return self._layout.slurm_conf

    @property
    def ssh_config(self) -> Path:
        return self._layout.ssh("config")

    @property
    def ssh_host(self) -> str:
        return ssh.LOGIN_ALIAS

    @property
    def jump_port(self) -> int:
        return self._record.ports.jump

    @property
    def login_port(self) -> int:
        return self._record.ports.login

    @property
    def cluster_key(self) -> Path:
        return self._layout.ssh(ssh.CLUSTER_KEY)

    @property
    def gateway_key(self) -> Path:
        return self._layout.ssh(ssh.GATEWAY_KEY)

    @property
    def known_hosts(self) -> Path:
        return self._layout.ssh("known_hosts")

    @property
    def environment(self) -> dict[str, str]:
        """SLURM_CONF and PATH, with which any process on this machine uses the lab's Slurm."""
        return Shell(self._layout, self._record).slurm_variables()

    @property
    def ci_secrets(self) -> dict[str, str]:
        """The variables from which `slurmgate setup-ssh` builds the route to this lab."""
        host = {"hostname": LOOPBACK, "user": self.user}
        route = {
            "login": {**host, "port": self.login_port},
            "jumps": [{**host, "port": self.jump_port, "identity": "gateway"}],
        }
        return {
            "SLURM_SSH_CONFIG": json.dumps(route),
            "SLURM_SSH_KEY": self.cluster_key.read_text(),
            "SLURM_GATEWAY_SSH_KEY": self.gateway_key.read_text(),
            "SLURM_KNOWN_HOSTS": self.known_hosts.read_text(),
        }

    def program(self, name: str) -> Path:
        """The real Slurm command of this name, for a shim in `bin_dir` to call."""
        if name not in CLIENTS:
            raise InputError(f"The lab has no command {name!r}. {suggestion(name, CLIENTS)}")
        return self._layout.programs / name

    def run(
        self,
        *argv: str | os.PathLike[str],
        admin: bool = False,
        check: bool = True,
        input: str | None = None,  # noqa: A002 (the name that subprocess uses)
    ) -> subprocess.CompletedProcess[str]:
        """Run a command in the account's home, without ssh. With `admin`, shims are not on PATH."""
        done = Shell(self._layout, self._record).run(argv, admin=admin, stdin=input)
        if check and done.returncode:
            error = subprocess.CalledProcessError(done.returncode, argv, done.stdout, done.stderr)
            error.add_note(done.stderr[-2000:])
            raise error
        return done

    def pid(self, name: str) -> int:
        """The process id of a daemon, such as "slurmctld", "slurmd-n1" or "sshd-login"."""
        process = self._manager_of(name).process(name)
        if process is None:
            raise InfrastructureError(f"The lab's {name} is not running. Start it first.")
        return process.pid

    def stop(self, name: str) -> None:
        """Stop a daemon in good order, even a frozen one. Jobs and open sessions go on."""
        self._manager_of(name).stop(name)

    def start(self, name: str) -> None:
        """Start a daemon with the state that it left, unless it runs, and wait until it listens."""
        self._manager_of(name).start(name)

    def _manager_of(self, name: str) -> DaemonManager:
        if name not in (daemons := self._record.daemons):
            raise InputError(f"The lab has no daemon {name!r}. Choose from: {', '.join(daemons)}.")
        return DaemonManager(self._layout, self._record)
