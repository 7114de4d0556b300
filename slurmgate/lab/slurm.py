"""Slurm's configuration for the lab, and the daemons that it needs."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from socket import gethostname

from attrs import frozen

from slurmgate.lab.layout import Layout, make_folder, write
from slurmgate.lab.network import LOOPBACK, Ports
from slurmgate.lab.programs import CLIENTS, LabPrograms
from slurmgate.lab.record import Daemon
from slurmgate.model.errors import InputError

NODES = {"n1": "h100", "n2": "a100", "n3": "a100"}

_SETTING = re.compile(r'\b(\w+)\s*=\s*("[^"]*"|[^\s"]*)\s*')
_ENTITIES = ("nodename", "partitionname")
# These keep the lab on loopback, and apart from any other Slurm on the machine.
_FIXED = {"communicationparameters", "slurmctldhost", "slurmctldport", "srunportrange", "authinfo"}
_FIXED |= {"statesavelocation", "slurmdspooldir", "slurmctldpidfile", "slurmdpidfile"}
_FIXED |= {"slurmuser", "slurmduser"}
_LISTENING_CLIENTS = ("salloc", "sattach", "srun")

Line = dict[str, str]  # a lower-case key to its whole "Key=value"


def _settings(text: str) -> Line:
    return {key.lower(): f"{key}={value}" for key, value in _SETTING.findall(text)}


def parse(lines: Sequence[str]) -> list[Line]:
    parsed = []
    for line in lines:
        if _SETTING.sub("", text := line.partition("#")[0].strip()):
            raise InputError(f"{line[:80]!r} is not a slurm.conf line. Write it as Key=value.")
        settings = _settings(text)
        if fixed := sorted(_FIXED & settings.keys()):
            key = settings[fixed[0]].partition("=")[0]
            raise InputError(f"The lab sets {key} itself, to stay private. Leave that line out.")
        if settings:
            parsed.append(settings)
    return parsed


def merge(defaults: Sequence[str], changes: Sequence[Line]) -> str:
    """Apply changes to slurm.conf. For a node or partition, only the named fields change."""
    merged: dict[tuple[str, str], Line] = {}
    for line in (*map(_settings, defaults), *changes):
        key, setting = next(iter(line.items()))
        name = setting.partition("=")[2] if key in _ENTITIES else ""
        merged.setdefault((key, name), {}).update(line)
    return "".join(" ".join(line.values()) + "\n" for line in merged.values())


@frozen
class SlurmSetup:
    layout: Layout
    ports: Ports
    programs: LabPrograms
    administrator: str
    fake_hostname: bool  # True if Slurm must see the host name as localhost, to listen on loopback
    accounting: bool

    @property
    def host(self) -> str:
        return "localhost" if self.fake_hostname else gethostname().partition(".")[0]

    @property
    def hostname_variables(self) -> dict[str, str]:
        if not self.fake_hostname:
            return {}
        return {"LD_PRELOAD": str(self.programs.nss_wrapper), "NSS_WRAPPER_HOSTNAME": self.host}

    def write_files(self, changes: Sequence[Line]) -> None:
        root = self.layout.root
        write(self.layout.slurm_conf, merge(self._defaults(), changes))
        write(root / "munge/key", os.urandom(64).hex(), 0o600)
        (root / "etc/gpu0").symlink_to("/dev/null")
        (root / "etc/gpu1").symlink_to("/dev/zero")
        gpus = [
            f"NodeName={n} Name=gpu Type={t} File={root}/etc/gpu[0-1]" for n, t in NODES.items()
        ]
        write(root / "etc/gres.conf", "\n".join(gpus) + "\n")
        for node in NODES:
            make_folder(root / "spool" / node, 0o755)
        if self.accounting:
            write(root / "etc/slurmdbd.conf", merge(self._slurmdbd_settings(), []), 0o600)
        for name in (*CLIENTS, "scrontab", "python3", "bwrap"):
            if name in self.programs.paths:
                self._expose(name, self.programs.paths[name])

    def switch_off_cgroups(self, version: str) -> None:
        """Turn cgroups off. Slurm before 24.05 cannot, but its v1 plugin is idle unless used."""
        plugin = "cgroup/v1" if re.search(r" 2[0-3]\.", version) else "disabled"
        write(self.layout.root / "etc/cgroup.conf", f"CgroupPlugin={plugin}\n")

    def daemons(self) -> dict[str, Daemon]:
        paths = {name: str(path) for name, path in self.programs.paths.items()}
        munge, socket = self.layout.root / "munge", str(self.layout.munge_socket)
        # Without --force, munged refuses a socket that not every user can reach.
        munged = [paths["munged"], "--foreground", "--force", f"--origin={LOOPBACK}"]
        munged += [f"--{name}-file={munge}/{name}" for name in ("key", "pid", "seed")]
        daemons = {"munged": Daemon([*munged, f"--socket={socket}"], socket=socket)}
        if self.accounting:
            database = str(self.layout.database_socket)
            environment = {**self.hostname_variables, "MYSQL_UNIX_PORT": database}
            daemons["slurmdbd"] = Daemon(
                [paths["slurmdbd"], "-D"], environment, self.ports.slurmdbd
            )
        slurmctld = [paths["slurmctld"], "-D", "-i"]
        daemons["slurmctld"] = Daemon(slurmctld, self.hostname_variables, self.ports.slurmctld)
        for index, node in enumerate(NODES):
            slurmd = [paths["slurmd"], "-D", "-N", node, "-d", paths["slurmstepd"]]
            daemons[f"slurmd-{node}"] = Daemon(
                slurmd, self.hostname_variables, self.ports.slurmd(index)
            )
        return daemons

    def _expose(self, name: str, program: Path) -> None:
        if self.hostname_variables and name in _LISTENING_CLIENTS:
            variables = [f"{key}={value}" for key, value in self.hostname_variables.items()]
            command = shlex.join(["/usr/bin/env", *variables, str(program)])
            write(self.layout.programs / name, f'#!/bin/sh\nexec {command} "$@"\n', 0o755)
        else:
            (self.layout.programs / name).symlink_to(program)

    def _shared_settings(self) -> list[str]:
        plugin_dir = self.programs.plugin_dir
        return [
            f"SlurmUser={self.administrator}",
            "AuthType=auth/munge",
            f"AuthInfo=socket={self.layout.munge_socket}",
            *([f"PluginDir={plugin_dir}"] if plugin_dir else []),
        ]

    def _defaults(self) -> list[str]:
        root = self.layout.root
        lines = [
            "ClusterName=lab",
            *self._shared_settings(),
            f"SlurmdUser={self.administrator}",
            f"SlurmctldHost={self.host}({LOOPBACK})",
            f"SlurmctldPort={self.ports.slurmctld}",
            f"SrunPortRange={self.ports.srun}",
            "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny",
            f"StateSaveLocation={root}/state",
            f"SlurmdSpoolDir={root}/spool/%n",
            f"SlurmctldPidFile={root}/run/slurmctld.pid",
            f"SlurmdPidFile={root}/run/slurmd-%n.pid",
            f"SlurmctldLogFile={root}/log/slurmctld.log",
            f"SlurmdLogFile={root}/log/slurmd-%n.log",
            "MailProg=/bin/true",
            "MpiDefault=none",
            "ProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none",
            "SelectType=select/cons_tres",
            "SelectTypeParameters=CR_Core",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,"
            "bf_interval=1,requeue_delay=2",
            "SlurmdParameters=config_overrides",
            "GresTypes=gpu",
            "ReturnToService=2",
            "KillWait=2",
            "MinJobAge=300",
        ]
        if self.accounting:
            lines += [
                "AccountingStorageType=accounting_storage/slurmdbd",
                f"AccountingStorageHost={LOOPBACK}",
                f"AccountingStoragePort={self.ports.slurmdbd}",
                f"AccountingStoragePass={self.layout.munge_socket}",
                "AccountingStorageTRES=gres/gpu",
                "AccountingStorageEnforce=associations,limits,qos",
                "JobAcctGatherType=jobacct_gather/linux",
            ]
        for index, (node, gpu) in enumerate(NODES.items()):
            lines.append(
                f"NodeName={node} NodeHostname={self.host} NodeAddr={LOOPBACK} "
                f"Port={self.ports.slurmd(index)} CPUs=8 RealMemory=16000 "
                f"Gres=gpu:{gpu}:2 Feature={gpu}"
            )
        return [
            *lines,
            "PartitionName=compute-1 Nodes=n1 Default=YES MaxTime=INFINITE State=UP",
            "PartitionName=compute-0 Nodes=n2,n3 MaxTime=INFINITE State=UP",
        ]

    def _slurmdbd_settings(self) -> list[str]:
        return [
            *self._shared_settings(),
            f"DbdHost={self.host}",
            f"DbdAddr={LOOPBACK}",
            f"DbdPort={self.ports.slurmdbd}",
            "CommunicationParameters=NoInAddrAny",
            f"PidFile={self.layout.root}/run/slurmdbd.pid",
            f"LogFile={self.layout.root}/log/slurmdbd.log",
            "StorageType=accounting_storage/mysql",
            "StorageHost=localhost",  # to MariaDB's client this means the Unix socket
            "StorageUser=slurm",
        ]
