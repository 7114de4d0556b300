"""A User-mode Linux guest that has a real NFS server, and four hosts that mount it.

    scripts/nfs                          all that tier.py lists
    scripts/nfs PYTEST_ARGUMENT...       pytest, in a guest of its own
    scripts/nfs run COMMAND...           any command, likewise
    export NFS_GUEST=$(scripts/nfs up)   keep one guest for the last two, until `scripts/nfs down`

For example:

    scripts/nfs --remote-disk /shared/nfs3 tests/slurm/faults/test_kills.py
    scripts/nfs run env REMOTE_DISK=/shared/coarse python -m tests.slurm.chaos.campaign --runs 5

Both put the remote root of every `Site` on that disk. disks.py lists the disks. In any lab that is
started in the guest, the login host and each node see them through a client of their own.

A command runs as root, in this checkout. It sees this machine's files, but what it writes goes
with the guest, except in $NFS_GUEST/out. The guest has one slow CPU and no way to any network.
It needs Debian on x86-64, but no KVM, and it mounts nothing on this machine.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slurmgate.lab import debian, processes, programs
from slurmgate.lab.account import SYSTEM_PATH
from slurmgate.lab.layout import PLAIN_PATH

CHECKOUT = Path(__file__).resolve().parents[3]
PACKAGES = (
    *("user-mode-linux", "kmod", "iproute2", "e2fsprogs"),
    *("nfs-kernel-server", "nfs-common", "rpcbind"),
)
BOOT_SECONDS = 600


class GuestError(Exception):
    pass


def install():
    """Unpack the kernel and the NFS programs into the lab's cache. Returns their folder."""

    def progress(line):
        print(line, file=sys.stderr)

    for accounting in (False, True):  # a lab in the guest could not fetch its own programs
        programs.locate(accounting=accounting, release=None, nss_wrapper=False, progress=progress)
    try:
        return debian.fetch(PACKAGES, [], None, progress)
    except debian.FetchError as error:
        raise GuestError(f"The NFS guest needs Debian's packages for x86-64: {error}") from None


def variables_for(tools):
    """The environment in which the unpacked programs run."""
    folders = [str(tools / name) for name in ("usr/sbin", "usr/bin", "sbin", "bin")]
    libraries = [*tools.glob("usr/lib/*-linux-*"), *tools.glob("lib/*-linux-*")]
    return {
        "PATH": ":".join([SYSTEM_PATH, *folders]),
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }


class Guest:
    """All that is known of a guest is in its folder, which both sides can write."""

    def __init__(self, folder):
        self.folder = Path(folder)

    @classmethod
    def up(cls):
        tools = install()
        guest = cls(tempfile.mkdtemp(prefix="slurmgate-nfs-"))
        try:
            guest._boot(tools)
        except BaseException:
            guest.down()
            raise
        return guest

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.down()

    def run(self, argv, output):
        """Run a command, copy what it prints to a binary stream, and return its exit status."""
        self._require_alive()
        order = self.folder / "orders" / secrets.token_hex(8)
        order.mkdir()
        (order / "output").touch()
        (order / "draft").write_text(json.dumps(list(map(str, argv))))
        (order / "draft").rename(order / "argv")
        with (order / "output").open("rb") as printed:
            try:
                while True:
                    ended = (order / "status").exists()
                    output.write(printed.read())
                    output.flush()
                    if ended:
                        return int((order / "status").read_text())
                    self._require_alive()
                    time.sleep(0.2)
            finally:  # the guest ends a command whose order is gone
                shutil.rmtree(order, ignore_errors=True)

    def down(self):
        """Every mount, daemon and account is the guest's, and goes with it. Safe to repeat."""
        if kernel := self._kernel():
            kernel.send(signal.SIGTERM)  # on which it ends its helper processes
            processes.wait_until(lambda: not self._kernel(), 10)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(kernel.pid, signal.SIGKILL)
        if self.folder.name.startswith("slurmgate-nfs-"):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _boot(self, tools):
        told = {
            "GUEST": self.folder,
            "TOOLS": tools,
            "CHECKOUT": CHECKOUT,
            "PYTHON": sys.executable,
        }
        for path in told.values():
            if not PLAIN_PATH.fullmatch(str(path)):
                raise GuestError(f"A kernel's command line cannot hold {path}. Use a plain path.")
        for name in ("orders", "out"):
            (self.folder / name).mkdir()
        # Inodes of 128 bytes have no room for fractions of a second.
        for name, inode_size in (("fine", "256"), ("coarse", "128")):
            argv = ["mke2fs", "-q", "-t", "ext4", "-I", inode_size, self.folder / name, "4G"]
            subprocess.run(argv, env=variables_for(tools), check=True, capture_output=True)
        argv = [tools / "usr/bin/linux.uml", "mem=3G", "quiet", f"uml_dir={self.folder}"]
        argv += ["ubda=fine", "ubdb=coarse", "con=null", "con0=null,fd:1"]
        argv += ["root=/dev/root", "rootfstype=hostfs", "rootflags=/", "ro"]
        argv += [f"init={Path(__file__).resolve().with_name('boot.sh')}"]
        argv += [f"{name}={value}" for name, value in told.items()]
        with (self.folder / "console").open("wb") as console:
            kernel = subprocess.Popen(
                argv,
                cwd=self.folder,
                env={"TMPDIR": _folder_for_memory(self.folder), "HOME": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        if process := processes.find(kernel.pid):
            process.remember(self.folder / "kernel")

        def ready():
            self._require_alive()
            return (self.folder / "ready").exists()

        if not processes.wait_until(ready, BOOT_SECONDS):
            raise GuestError(f"The guest did not start in {BOOT_SECONDS} s.\n{self._console()}")

    def _kernel(self):
        return processes.recall(self.folder / "kernel")

    def _require_alive(self):
        if not self._kernel():
            raise GuestError(f"No guest runs in {self.folder}.\n{self._console()}")

    def _console(self):
        console = self.folder / "console"
        text = console.read_text(errors="replace") if console.exists() else ""
        return text.partition("Kernel panic")[0][-4000:]


def _folder_for_memory(otherwise):
    """The guest's memory is a file, which must be executable and is best kept off the disk."""
    shared = os.statvfs("/dev/shm")
    roomy = shared.f_bavail * shared.f_frsize > 4 * 2**30
    return "/dev/shm" if roomy and not shared.f_flag & os.ST_NOEXEC else str(otherwise)
