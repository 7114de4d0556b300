"""A runner with a remote root of its own on the Slurm lab."""

import os
import secrets
from pathlib import Path

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import side_file
from tests.support.runner import Runner

ENDED = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "DEADLINE", "PREEMPTED")


class Site(Runner):
    """On leaving, it ends its commands and puts the lab back as it was.

    The root is in the folder `disk`, or else in $REMOTE_DISK, or else in the account's home.
    """

    def __init__(self, lab, folder, disk=None):
        super().__init__(folder)
        self.lab = lab
        disk = disk or os.environ.get("REMOTE_DISK") or lab.home
        self.root = Path(disk, f"root-{secrets.token_hex(4)}")
        self.ssh_config = lab.ssh_config
        self._known_jobs = {job["id"] for job in self._all_jobs()}

    def __exit__(self, *exception):
        super().__exit__(*exception)
        for shim in self.lab.bin_dir.iterdir():
            shim.unlink()
        if live := [job["id"] for job in self.live_jobs()]:
            self.lab.run("scancel", *live, admin=True, check=False)
            eventually(lambda: not self.live_jobs())

    @property
    def connection(self):
        uid = str(self.lab.uid)
        route = ["--ssh-config", str(self.ssh_config), "--ssh-host", self.lab.ssh_host]
        return [*route, "--expected-uid", uid, "--remote-root", str(self.root)]

    def cluster(self, **settings):
        route = {"ssh_config": self.ssh_config, "ssh_host": self.lab.ssh_host}
        return slurmgate.Slurm(
            **route | {"expected_uid": self.lab.uid, "remote_root": str(self.root)} | settings
        )

    def shim(self, name, body):
        """Put a script in front of a Slurm command, $REAL. It may keep files at $STATE*."""
        path = self.lab.bin_dir / name
        header = f"#!/bin/bash\nREAL={self.lab.program(name)}\nSTATE={side_file(self, name)}\n"
        path.write_text(header + body + "\n")
        path.chmod(0o755)

    def fill(self, *partitions):
        """Take every node of these partitions. Returns the ids of the jobs that hold them."""
        nodes = {"compute-1": 1, "compute-0": 2}
        options = [
            "--parsable",
            "--exclusive",
            "--output=/dev/null",
            "--job-name=filler",
            "--wrap=sleep 600",
        ]
        ids = [
            self.lab.run("sbatch", f"-p{p}", f"-N{nodes[p]}", *options).stdout.strip()
            for p in partitions
        ]
        eventually(lambda: all(j["state"] == "RUNNING" for j in self._all_jobs() if j["id"] in ids))
        return ids

    def jobs(self, key=None):
        """The jobs that were submitted during this test, for one run key if it is given."""
        new = [job for job in self._all_jobs() if job["id"] not in self._known_jobs]
        return [job for job in new if key is None or job["name"] == f"slurmgate-{key}"]

    def live_jobs(self, key=None):
        return [job for job in self.jobs(key) if job["state"] not in ENDED]

    def _all_jobs(self):
        rows = self.lab.run(
            "squeue", "-h", "-a", "-t", "all", "-o", "%i %T %P %j", admin=True
        ).stdout
        names = ("id", "state", "partition", "name")
        return [dict(zip(names, row.split(None, 3), strict=True)) for row in rows.splitlines()]
