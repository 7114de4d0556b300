"""TPU workloads on Google Cloud through xpk, on a standing cluster or one made for the run."""

from slurmgate.backends.base import Backend
from slurmgate.backends.connections import Connections
from slurmgate.backends.xpk.backend import XpkBackend
from slurmgate.model.clusters import Xpk


def create(cluster: Xpk, connections: Connections) -> Backend:
    return XpkBackend(cluster, connections)
