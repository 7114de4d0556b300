"""Start and stop a lab's daemons, and remove everything when the lab goes down."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from attrs import frozen

from slurmgate.lab import network, processes
from slurmgate.lab.account import SYSTEM_PATH
from slurmgate.lab.errors import output_tail
from slurmgate.lab.layout import Layout
from slurmgate.lab.processes import Process
from slurmgate.lab.record import Daemon, Record
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.programs import child_environment

# This variable marks the lab's processes, so they are found even if the keeper did not start them
# or was killed.
MARK = "LAB_ID"
START_SECONDS = 90  # seconds for a daemon to come up on a machine that is very busy


@frozen
class DaemonManager:
    layout: Layout
    record: Record

    def start_keeper(self, port_claim: socket.socket) -> None:
        script = Path(__file__).with_name("keeper.py")
        with socket.socket(socket.AF_UNIX) as server, self.layout.log("keeper").open("ab") as log:
            server.bind(str(self.layout.keeper_socket))
            server.listen()
            launcher = subprocess.run(
                [sys.executable, "-I", "-S", script, str(server.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=(server.fileno(), port_claim.fileno()),
                cwd="/",
                # Some builds of Python find their own library only through this variable.
                env=child_environment(
                    {"LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", ""), MARK: self.record.token}
                ),
                start_new_session=True,
            )
        if launcher.returncode:
            raise self.failure("keeper", "did not start")
        self._remember("keeper", int(launcher.stdout))

    def process(self, name: str) -> Process | None:
        return processes.recall(self.layout.pid_file(name))

    def start(self, *names: str) -> None:
        """Start those that do not run, all at once, and wait until each listens."""
        for name in names:
            if self.process(name) is None:
                self._spawn(name, self.record.daemons[name])
        for name in names:
            self._await(name, self.record.daemons[name])
        network.require_loopback(self.record.ports, (member.pid for member in self._members()))

    def stop(self, name: str) -> None:
        if process := self.process(name):
            process.send(signal.SIGTERM, signal.SIGCONT)
            if not processes.wait_until(lambda: not process.alive, 20):
                processes.kill_all(lambda: [process] if process.alive else [])

    def destroy(self) -> None:
        self.kill_everything()
        self.layout.remove(self.record.earlier_mode)

    def kill_everything(self) -> None:
        """Kill the lab's processes and remove its account.

        This uses SIGKILL at once: nothing of a lab is kept, and a clean shutdown might hang.
        """
        keeper = self.process("keeper")
        processes.kill_all(lambda: self._members() - {keeper})
        processes.kill_all(self._members)
        if self.record.account.was_made_for(self.layout.home):
            self.record.account.remove()

    def failure(self, name: str, what: str) -> InfrastructureError:
        log = self.layout.log(name).read_text(errors="replace")
        errors = [line for line in log.splitlines() if "error" in line or "fatal" in line]
        return InfrastructureError(
            f"The lab's {name} {what}: {output_tail(os.linesep.join(errors) or log)}. "
            "Check any config lines that you added."
        )

    def _members(self) -> set[Process]:
        # The mark alone would miss sshd, which writes its title over its environment.
        started = {self.process(name) for name in ("keeper", *self.record.daemons)}
        account = self.record.account
        uid = account.uid if account.was_made_for(self.layout.home) else None

        def belongs(process: Process) -> bool:
            if process in started or process.uid == uid:
                return True
            possible = process.uid == os.geteuid() and process.born >= self.record.born
            return possible and process.has_variable(MARK, self.record.token)

        return {member for member in processes.families(belongs) if member.pid != os.getpid()}

    def _spawn(self, name: str, daemon: Daemon) -> None:
        environment = {"PATH": SYSTEM_PATH, "SLURM_CONF": str(self.layout.slurm_conf)}
        request = {
            "args": daemon.argv,
            "env": {**environment, **daemon.environment, MARK: self.record.token},
            "log": str(self.layout.log(name)),
            **(self.record.account.popen_options if daemon.unprivileged else {}),
        }
        try:
            with socket.socket(socket.AF_UNIX) as keeper, keeper.makefile("rb") as replies:
                keeper.settimeout(START_SECONDS)
                keeper.connect(str(self.layout.keeper_socket))
                keeper.sendall(json.dumps(request).encode() + b"\n")
                reply = json.loads(replies.readline())
        except (OSError, ValueError):
            raise InfrastructureError(
                f"The lab in {self.layout.root} is not running. Take it down and bring up another."
            ) from None
        if "error" in reply:
            raise InfrastructureError(
                f"The lab cannot start {name}: {reply['error']}. "
                f"Check that {self.record.account.name} may run programs from there."
            )
        self._remember(name, reply["pid"])

    def _remember(self, name: str, pid: int) -> None:
        if (process := processes.find(pid)) is None:
            raise self.failure(name, "stopped")
        process.remember(self.layout.pid_file(name))

    def _await(self, name: str, daemon: Daemon) -> None:
        def listens() -> bool:
            if self.process(name) is None:
                raise self.failure(name, "stopped")
            if daemon.socket:
                return network.accepts(daemon.socket)
            return any(listener.port == daemon.port for listener in network.listeners())

        if not processes.wait_until(listens, START_SECONDS):
            raise self.failure(name, f"did not listen within {START_SECONDS} s")
