"""A second Slurm cluster behind a lab's login node, on the lab's munge and slurmdbd."""

import contextlib

from attrs import evolve

from slurmgate.lab import network, slurm
from slurmgate.lab.daemons import DaemonManager
from slurmgate.lab.layout import make_folder, write
from tests.support.labs import eventually

NAME = "far"
NODES = {"f1": "far-1", "f2": "far-0"}  # each with its partition, and three l4 GPUs


class SecondCluster:
    """Its daemons are the lab's keeper's children, so they go down with the lab."""

    def __init__(self, lab):
        self.lab, self.conf = lab, lab.directory / "etc" / NAME / "slurm.conf"

    def run(self, *argv, admin=False):
        """Run a Slurm command on this cluster directly, which needs no --clusters."""
        return self.lab.run("env", f"SLURM_CONF={self.conf}", *argv, admin=admin).stdout

    def jobs(self):
        """Map each job's id to its state."""
        rows = self.run("squeue", "-h", "-a", "-t", "all", "-o", "%i %T", admin=True)
        return dict(row.split() for row in rows.splitlines())

    def next_id_of_both(self):
        """Use up job ids until both clusters will give the same one next, and return that."""
        clusters = (self.run, lambda *argv: self.lab.run(*argv).stdout)

        def use_one(run):
            job = run("sbatch", "--parsable", "--hold", "--wrap=true").strip().partition(";")[0]
            run("scancel", job)
            return int(job)

        ids = [use_one(run) for run in clusters]
        while ids[0] != ids[1]:
            behind = ids.index(min(ids))
            ids[behind] = use_one(clusters[behind])
        return str(ids[0] + 1)


@contextlib.contextmanager
def second_cluster(lab):
    """The lab must have accounting."""
    cluster, (ports, claim) = SecondCluster(lab), network.reserve()
    with claim:
        _write_config(lab, cluster.conf, ports)
        add = ("sacctmgr", "--immediate", "add")
        lab.run(*add, "cluster", NAME, admin=True)
        lab.run(*add, "account", "ci", f"cluster={NAME}", admin=True)
        lab.run(*add, "user", lab.user, "account=ci", f"cluster={NAME}", admin=True)

        daemons = _daemons(lab, cluster.conf, ports)
        manager = DaemonManager(lab._layout, evolve(lab._record, daemons=daemons, ports=ports))
        for name in daemons:
            manager.start(name)
        idle = ("sinfo", f"--clusters={NAME}", "-h", "-N", "-t", "idle", "-o", "%N")
        eventually(lambda: NODES.keys() <= set(lab.run(*idle, check=False).stdout.split()))
        yield cluster


def _write_config(lab, conf, ports):
    root, lines = lab.directory, lab.slurm_conf.read_text().splitlines()
    for folder in (conf.parent, root / "state" / NAME, *(root / "spool" / node for node in NODES)):
        make_folder(folder, 0o755)
    host = next(word for line in lines for word in line.split() if word.startswith("NodeHostname="))
    own = [
        f"ClusterName={NAME}",
        f"SlurmctldPort={ports.slurmctld}",
        f"SrunPortRange={ports.srun}",
        f"StateSaveLocation={root}/state/{NAME}",
        f"SlurmctldPidFile={root}/run/slurmctld-{NAME}.pid",
        f"SlurmctldLogFile={root}/log/slurmctld-{NAME}.log",
    ]
    for index, (node, partition) in enumerate(NODES.items()):
        own += [
            f"NodeName={node} {host} NodeAddr={network.LOOPBACK} Port={ports.slurmd(index)} "
            "CPUs=8 RealMemory=16000 Gres=gpu:l4:3",
            f"PartitionName={partition} Nodes={node} Default={'NO' if index else 'YES'} State=UP",
        ]
    shared = [line for line in lines if not line.startswith(("NodeName=", "PartitionName="))]
    write(conf, slurm.merge([*shared, *own], []))
    for index, device in enumerate(("null", "zero", "full")):
        conf.with_name(f"gpu{index}").symlink_to(f"/dev/{device}")
    write(conf.with_name("gres.conf"), f"Name=gpu Type=l4 File={conf.parent}/gpu[0-2]\n")
    write(conf.with_name("cgroup.conf"), (root / "etc/cgroup.conf").read_text())


def _daemons(lab, conf, ports):
    controller, worker = (lab._record.daemons[name] for name in ("slurmctld", "slurmd-n1"))
    variables = {**controller.environment, "SLURM_CONF": str(conf)}
    daemons = {f"slurmctld-{NAME}": evolve(controller, environment=variables, port=ports.slurmctld)}
    for index, node in enumerate(NODES):
        argv = [node if word == "n1" else word for word in worker.argv]
        daemons[f"slurmd-{node}"] = evolve(
            worker, argv=argv, environment=variables, port=ports.slurmd(index)
        )
    return daemons
