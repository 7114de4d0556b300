"""The jump and login servers, their keys, and a client config that pins both."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import frozen

from slurmgate.lab.account import SHELL, Account
from slurmgate.lab.errors import LabUnavailableError, output_tail
from slurmgate.lab.layout import Layout, write
from slurmgate.lab.network import LOOPBACK, Ports
from slurmgate.lab.programs import LabPrograms
from slurmgate.lab.record import Daemon
from slurmgate.model.errors import InputError
from slurmgate.model.programs import child_environment

LOGIN_ALIAS = "ci-slurm-login"
CLUSTER_KEY = "ssh_key"
GATEWAY_KEY = "gateway_key"

_HELPER_OPTIONS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def _keyword(line: str) -> str:
    return re.split(r"[\s=]", line, maxsplit=1)[0].lower()


def check(lines: Sequence[str]) -> None:
    for line in lines:
        if _keyword(line) in ("listenaddress", "port", "include"):
            raise InputError(f"The lab chooses where sshd listens. Leave out {line[:80]!r}.")


def merge(defaults: Sequence[str], changes: Sequence[str]) -> str:
    """Apply changes to sshd_config.

    sshd takes an option's first value, and everything after a Match belongs to that Match.
    """
    end = next((i for i, line in enumerate(changes) if _keyword(line) == "match"), len(changes))
    changed = {_keyword(line) for line in changes[:end]} - {"setenv", "hostkey"}
    lines = [*changes[:end], *(line for line in defaults if _keyword(line) not in changed)]
    # Only the first SetEnv line counts, and the lab's variables have to survive the caller's.
    variables = [line[len("SetEnv ") :] for line in lines if _keyword(line) == "setenv"]
    lines = [line for line in lines if _keyword(line) != "setenv"]
    lines += [f"SetEnv {' '.join(variables)}"] if variables else []
    return "\n".join([*lines, *changes[end:]]) + "\n"


@frozen
class Servers:
    """The two sshd servers. They run as the lab's account, so no other user can log in."""

    layout: Layout
    ports: Ports
    programs: LabPrograms
    account: Account

    def write_files(self, changes: Sequence[str], environment: Mapping[str, str]) -> None:
        variables = " ".join(f"{name}={value}" for name, value in environment.items())
        jump = ["MaxSessions 0", f"PermitOpen {LOOPBACK}:{self.ports.login}"]
        login = ["MaxSessions 100", "PermitOpen none", "Subsystem sftp internal-sftp"]
        pins = [
            self._write_server("jump", self.ports.jump, GATEWAY_KEY, jump, []),
            self._write_server(
                "login", self.ports.login, CLUSTER_KEY, [*login, f"SetEnv {variables}"], changes
            ),
        ]
        write(self.layout.ssh("known_hosts"), "".join(pins), 0o600)
        write(self.layout.ssh("config"), self._client_config(), 0o600)
        name, uid, gid = self.account.name, self.account.uid, self.account.gid
        write(self._file("passwd"), f"{name}:*:{uid}:{gid}::{self.layout.home}:{SHELL}\n")
        write(self._file("group"), f"{name}:*:{gid}:\n")

    def daemons(self) -> dict[str, Daemon]:
        environment = {}
        if not self.account.temporary:
            # sshd would start sessions in the caller's real home, with the caller's shell.
            environment = {
                "LD_PRELOAD": str(self.programs.nss_wrapper),
                "NSS_WRAPPER_PASSWD": str(self._file("passwd")),
                "NSS_WRAPPER_GROUP": str(self._file("group")),
            }
        sshd = [str(self.programs.paths["sshd"]), "-D", "-e", "-f"]
        return {
            f"sshd-{role}": Daemon(
                [*sshd, str(self._file(f"{role}.conf"))], environment, port, unprivileged=True
            )
            for role, port in (("jump", self.ports.jump), ("login", self.ports.login))
        }

    def _file(self, name: str) -> Path:
        return self.layout.root / "sshd" / name

    def _write_server(
        self, role: str, port: int, key: str, settings: Sequence[str], changes: Sequence[str]
    ) -> str:
        """Returns the server's line for known_hosts."""
        host_key, authorized = self._file(f"{role}_host_key"), self._file(f"{role}_authorized_keys")
        write(authorized, self._make_key(self.layout.ssh(key)) + "\n")
        paths = self.programs.paths
        defaults = [
            f"ListenAddress {LOOPBACK}:{port}",
            f"HostKey {host_key}",
            f"AuthorizedKeysFile {authorized}",
            f"AllowUsers {self.account.name}",
            "PidFile none",
            "StrictModes no",  # it objects to a world-writable /tmp above the lab
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "PermitListen none",
            "PrintMotd no",
            "MaxStartups 200",
            *(f"{opt} {paths[name]}" for name, opt in _HELPER_OPTIONS.items() if name in paths),
            *settings,
        ]
        write(self._file(f"{role}.conf"), merge(defaults, changes))
        return f"[{LOOPBACK}]:{port} {self._make_key(host_key)}\n"

    def _make_key(self, path: Path) -> str:
        keygen = [str(self.programs.paths["ssh-keygen"]), "-q", "-t", "ed25519", "-N", "", "-C", ""]
        done = subprocess.run(
            [*keygen, "-f", path], capture_output=True, text=True, env=child_environment()
        )
        if done.returncode:
            raise LabUnavailableError(
                f"ssh-keygen failed: {output_tail(done.stderr)}. Check the OpenSSH installation."
            )
        return path.with_suffix(".pub").read_text().strip()

    def _client_config(self) -> str:
        hosts: tuple[tuple[str, int, str, list[str]], ...] = (
            ("ci-slurm-jump", self.ports.jump, GATEWAY_KEY, []),
            (LOGIN_ALIAS, self.ports.login, CLUSTER_KEY, ["ProxyJump ci-slurm-jump"]),
            ("ci-slurm-direct", self.ports.login, CLUSTER_KEY, []),
        )
        blocks = [
            [
                f"Host {alias}",
                f"HostName {LOOPBACK}",
                f"Port {port}",
                f"User {self.account.name}",
                *route,
                f"IdentityFile {self.layout.ssh(key)}",
                "IdentitiesOnly yes",
                "IdentityAgent none",
                f"UserKnownHostsFile {self.layout.ssh('known_hosts')}",
                "GlobalKnownHostsFile /dev/null",
                "StrictHostKeyChecking yes",
                "BatchMode yes",
            ]
            for alias, port, key, route in hosts
        ]
        return "\n".join("\n    ".join(block) + "\n" for block in blocks)
