"""Start a lab. Each thing is recorded before it is made, so that it can always be removed."""

import os
import re
import stat
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import evolve

from slurmgate.lab import account, layout, network, processes, programs, slurm, ssh
from slurmgate.lab.daemons import START_SECONDS, DaemonManager
from slurmgate.lab.database import Database
from slurmgate.lab.errors import LabUnavailableError
from slurmgate.lab.layout import Layout
from slurmgate.lab.record import Daemon, Record
from slurmgate.lab.shell import Shell
from slurmgate.model.errors import InputError
from slurmgate.model.text import decode

MAX_CONFIG_BYTES = 64 * 1024


def bring_up(
    directory: Path | None,
    *,
    accounting: bool,
    slurm_conf: Sequence[str],
    sshd_config: Sequence[str],
    release: str | None,
    progress: Callable[[str], None],
) -> tuple[Layout, Record]:
    if sys.platform != "linux":
        raise LabUnavailableError("The lab needs Linux. Run it in a Debian container or machine.")
    if release is not None and not re.fullmatch("[a-z]{1,20}", release):
        raise InputError(f"{release[:40]!r} is not a Debian release. Name one such as 'trixie'.")
    slurm_changes = slurm.parse(_lines(slurm_conf, "slurm_conf"))
    sshd_changes = _lines(sshd_config, "sshd_config")
    ssh.check(sshd_changes)
    place = layout.choose(directory)
    fake_hostname = not network.host_name_is_localhost()
    found = programs.locate(
        accounting=accounting,
        release=release,
        nss_wrapper=fake_hostname or account.caller().uid != 0,
        progress=progress,
    )
    ports, port_claim = network.reserve()
    with port_claim:
        token = os.urandom(16).hex()
        record = Record(token, processes.now(), account.propose(), ports, _claim(place))
        try:
            place.create()
            record.save(place)
            while record.account.temporary and not record.account.create(place.home):
                record = evolve(record, account=account.propose())
                record.save(place)
            cluster = slurm.SlurmSetup(
                place, ports, found, account.caller().name, fake_hostname, accounting
            )
            servers = ssh.Servers(place, ports, found, record.account)
            shell = Shell(place, record)
            cluster.write_files(slurm_changes)
            servers.write_files(sshd_changes, shell.login_variables())
            place.hand_over(record.account.uid, record.account.gid)
            daemons = cluster.daemons() | servers.daemons()
            record = evolve(record, daemons=daemons | _prepare(cluster, shell, progress))
            record.save(place)

            manager = DaemonManager(place, record)
            manager.start_keeper(port_claim)
            _start_daemons(manager, shell)
            if not sshd_changes:  # the caller's changes may be meant to break logins
                config = place.ssh("config")
                shell.require(found.paths["ssh"], "-F", config, ssh.LOGIN_ALIAS, "sinfo")
        except BaseException as error:
            DaemonManager(place, record).destroy()
            if isinstance(error, OSError):
                raise LabUnavailableError(
                    f"The lab could not be set up: {error}. Try another folder."
                ) from error
            raise
    return place, record


def _lines(given: Sequence[str], what: str) -> list[str]:
    joined = given if isinstance(given, str) else "\n".join(given)
    text = decode(joined.encode(errors="replace"), what, MAX_CONFIG_BYTES)
    return [line.strip() for line in text.splitlines() if line.strip()]


def _claim(place: Layout) -> int | None:
    """Make the folder this lab's alone. Returns its mode if it was there already."""
    try:
        mode = stat.S_IMODE(place.root.stat().st_mode) if place.root.exists() else None
        place.root.mkdir(0o700, exist_ok=mode is not None)
        place.record.touch(0o600, exist_ok=False)
    except OSError as error:
        raise InputError(
            f"The lab cannot take {place.root}: {error.strerror}. Name another folder."
        ) from None
    return mode


def _prepare(
    cluster: slurm.SlurmSetup, shell: Shell, progress: Callable[[str], None]
) -> dict[str, Daemon]:
    """Do the set-up that needs to run programs, and return the daemons that it adds."""
    version = shell.require("sinfo", "--version").strip()
    cluster.switch_off_cgroups(version)
    progress(f"Starting Slurm {version.split()[-1]} in {cluster.layout.root}")
    if not cluster.accounting:
        return {}
    program = cluster.programs.paths["mariadbd"]
    database = Database(program, cluster.layout.database_socket, cluster.administrator)
    database.create(shell)
    return {"mariadb": database.daemon()}


def _start_daemons(manager: DaemonManager, shell: Shell) -> None:
    manager.start("munged", "sshd-jump", "sshd-login")
    if "slurmdbd" in manager.record.daemons:
        manager.start("mariadb")
        manager.start("slurmdbd")
        user = manager.record.account.name
        for entity in (
            ["cluster", "lab"],
            ["qos", "low"],
            ["account", "ci"],
            ["user", user, "account=ci", "qos=normal,low", "defaultqos=normal"],
        ):
            shell.require("sacctmgr", "--immediate", "add", *entity)
    manager.start("slurmctld")
    manager.start(*(f"slurmd-{node}" for node in slurm.NODES))
    _await_nodes(manager, shell)


def _await_nodes(manager: DaemonManager, shell: Shell) -> None:
    """Wait until the controller has heard from every node."""

    def registered() -> bool:
        if manager.process("slurmctld") is None:
            raise manager.failure("slurmctld", "stopped")
        report = shell.run(["scontrol", "--oneliner", "show", "nodes"], admin=True).stdout
        heard = re.findall(r"^NodeName=(\S+) .* SlurmdStartTime=\d", report, re.MULTILINE)
        return slurm.NODES.keys() <= set(heard)

    if not processes.wait_until(registered, START_SECONDS):
        raise manager.failure("slurmctld", f"did not hear from its nodes within {START_SECONDS} s")
