"""Reserve ports for a lab, and check that it listens on loopback only."""

import contextlib
import ipaddress
import os
import random
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from slurmgate.lab.errors import LabUnavailableError

LOOPBACK = "127.0.0.1"
_BLOCK = 128
# Below 32768, where the kernel starts handing out ports to anyone who asks for a free one.
_FIRST_PORTS = range(12_000, 32_000, _BLOCK)
_LISTEN = "0A"


@frozen
class Ports:
    first: int

    @property
    def jump(self) -> int:
        return self.first

    @property
    def login(self) -> int:
        return self.first + 1

    @property
    def slurmctld(self) -> int:
        return self.first + 2

    @property
    def slurmdbd(self) -> int:
        return self.first + 3

    def slurmd(self, index: int) -> int:
        return self.first + 4 + index

    @property
    def srun(self) -> str:
        return f"{self.first + 8}-{self.first + _BLOCK - 1}"


def reserve() -> tuple[Ports, socket.socket]:
    """Reserve a block of free ports. No other lab takes it while the returned socket is open.

    An abstract socket's name has the same scope as the ports, whoever the user is, and the kernel
    frees it however its holder dies.
    """
    for first in random.SystemRandom().sample(_FIRST_PORTS, len(_FIRST_PORTS)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0slurmgate-lab-ports-{first}")
            for port in range(first, first + _BLOCK):
                with socket.socket() as probe:
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
        else:
            return Ports(first), claim
    raise LabUnavailableError(
        f"No {_BLOCK} ports in a row are free on {LOOPBACK}. "
        "Check that the loopback interface is up, or take another lab down."
    )


def host_name_is_localhost() -> bool:
    """Whether the host name resolves to 127.0.0.1.

    Slurm listens where the host name points, but calls srun back on 127.0.0.1.
    """
    name = socket.gethostname()
    with contextlib.suppress(OSError):  # the hosts file alone: asking DNS can take many seconds
        for line in Path("/etc/hosts").read_text(errors="replace").splitlines():
            address, *names = line.partition("#")[0].split() or [""]
            if name in names and ":" not in address:
                return address == LOOPBACK and socket.gethostbyname(name) == LOOPBACK
    return False


@frozen
class ListeningSocket:
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    inode: int


def listeners() -> list[ListeningSocket]:
    found = []
    for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")):
        rows = table.read_text().splitlines()[1:] if table.exists() else []
        for fields in map(str.split, rows):
            if fields[3] == _LISTEN:
                address, port = fields[1].split(":")
                words = struct.unpack(f">{len(address) // 8}I", bytes.fromhex(address))
                packed = struct.pack(f"={len(words)}I", *words)
                found.append(
                    ListeningSocket(ipaddress.ip_address(packed), int(port, 16), int(fields[9]))
                )
    return found


def require_loopback(ports: Ports, pids: Iterable[int]) -> None:
    """Raise an error if a lab's port, or any that its processes opened, is not on loopback."""
    opened = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    opened.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    for listener in listeners():
        ours = 0 <= listener.port - ports.first < _BLOCK or f"socket:[{listener.inode}]" in opened
        if ours and not listener.address.is_loopback:
            raise LabUnavailableError(
                f"The lab would listen on {listener.address} port {listener.port}, beyond "
                f"loopback. Put '{LOOPBACK} {socket.gethostname()}' first in /etc/hosts."
            )


def accepts(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(path) == 0
