"""What runs in the guest: it sets up the server and its clients, then carries out orders."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from slurmgate.lab import cache
from slurmgate.lab.account import SYSTEM_PATH
from tests.support.nfs.disks import CLIENTS, MOUNT_OPTIONS, SERVER, SHARED, VIEWS
from tests.support.nfs.guest import variables_for

GUEST, TOOLS = Path(os.environ["GUEST"]), Path(os.environ["TOOLS"])
EXPORT = VIEWS / SERVER
IDLE_SECONDS = 3600  # after which a forgotten guest switches itself off

SLURMD = f"""#!/bin/bash
node=$(sed -n 's/.*-N \\([^ ]*\\).*/\\1/p' <<<"$*")
exec unshare --mount sh -ec 'mount --rbind "$0" {SHARED}; exec "$@"' "{VIEWS}/$node" REAL "$@"
"""


def call(*argv, stdin=None):
    subprocess.run(argv, input=stdin, text=True, env=variables_for(TOOLS), check=True)


def start_server():
    for device, folder in (("/dev/ubda", EXPORT), ("/dev/ubdb", EXPORT / "coarse")):
        folder.mkdir(parents=True)
        call("mount", device, folder)
    for disk in (*MOUNT_OPTIONS, "local"):
        (EXPORT / disk).mkdir(exist_ok=True)
        (EXPORT / disk).chmod(0o1777)
    for folder in ("/var/lib/nfs/v4recovery", "/run/rpcbind"):
        os.makedirs(folder, exist_ok=True)
    Path("/var/lib/nfs/etab").write_text("")
    with open("/etc/passwd", "a") as users:
        users.write("_rpc:*:65533:65534::/run/rpcbind:/bin/false\n")
    for name in ("netconfig", "protocols", "rpc", "services"):  # from packages that may be absent
        if (TOOLS / "etc" / name).exists():
            shutil.copy(TOOLS / "etc" / name, "/etc")
    Path("/etc/hosts").write_text("127.0.0.1 localhost\n")
    Path("/etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    terms = "10.0.0.0/16(rw,async,no_root_squash,no_subtree_check,fsid={})"
    Path("/etc/exports").write_text(
        f"{EXPORT} {terms.format(0)}\n{EXPORT}/coarse {terms.format(1)}\n"
    )
    call("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
    call("rpcbind")
    call("exportfs", "-r")
    call("rpc.mountd")
    call("rpc.nfsd", "--grace-time", "10", "8")


def connect(client, network):
    """A network namespace and a host name make a client that shares no state with the others."""
    server, view = f"{network}.1", VIEWS / client
    outer = f"""netns add {client}
        link add {client} type veth peer name uplink netns {client}
        address add {server}/24 dev {client}
        link set {client} up\n"""
    inner = f"address add {network}.2/24 dev uplink\nlink set uplink up\n"
    call("ip", "-batch", "-", stdin=outer)
    call("ip", "-netns", client, "-batch", "-", stdin=inner)
    steps = [f"echo {client} >/proc/sys/kernel/hostname"]
    for disk, options in MOUNT_OPTIONS.items():
        (view / disk).mkdir(parents=True)
        source = f"/{disk}" if "vers=4" in options else EXPORT / disk
        steps.append(f"mount.nfs {server}:{source} {view / disk} -o {options},nosharecache")
    (view / "local").mkdir()
    steps.append(f"mount --bind {EXPORT}/local {view}/local")
    call("nsenter", f"--net=/run/netns/{client}", "unshare", "--uts", "sh", "-ec", ";".join(steps))


def give_each_node_its_client():
    """Every slurmd that a lab could choose is replaced by a script that mounts its node's view."""
    found = [shutil.which("slurmd", path=SYSTEM_PATH), *cache.location().glob("*/usr/sbin/slurmd")]
    for slurmd in map(Path, filter(None, found)):
        real = slurmd.with_name("real") / slurmd.name
        real.parent.mkdir()
        shutil.copy(slurmd, real)
        slurmd.write_text(SLURMD.replace("REAL", str(real)))


def start(order):
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "NFS_GUEST": str(GUEST),
    }
    argv = ["env", "--", *json.loads((order / "argv").read_text())]  # env explains a wrong name
    (order / "argv").unlink()
    with (order / "output").open("ab") as output:
        return subprocess.Popen(
            argv,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def serve():
    running, last_busy = {}, time.monotonic()
    while time.monotonic() - last_busy < IDLE_SECONDS and (GUEST / "ready").exists():
        for argv in list(GUEST.glob("orders/*/argv")):
            if not running:  # forget the machine's files, which may have been edited since
                Path("/proc/sys/vm/drop_caches").write_text("3")
            with contextlib.suppress(FileNotFoundError):
                running[argv.parent] = start(argv.parent)
        for order, process in list(running.items()):
            last_busy = time.monotonic()
            if (code := process.poll()) is not None:
                del running[order]
                with contextlib.suppress(FileNotFoundError):
                    (order / "draft").write_text(str(code if code >= 0 else 128 - code))
                    (order / "draft").rename(order / "status")
            elif not order.exists():
                os.killpg(process.pid, signal.SIGINT)
                del running[order]
        time.sleep(0.3)


def main():
    socket.sethostname("localhost")
    call("ip", "link", "set", "lo", "up")
    start_server()
    for number, client in enumerate(CLIENTS, 1):
        connect(client, f"10.0.{number}")
    SHARED.mkdir(exist_ok=True)
    call("mount", "--rbind", VIEWS / "login", SHARED)
    give_each_node_its_client()
    (GUEST / "ready").touch()
    serve()


if __name__ == "__main__":
    main()
