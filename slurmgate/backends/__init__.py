"""The back ends, behind one protocol. Each is imported only when it is used."""

import importlib

from slurmgate.backends.base import Backend
from slurmgate.backends.connections import Connections
from slurmgate.model.clusters import Cluster


def create(cluster: Cluster, connections: Connections) -> Backend:
    """Build the cluster's back end. This checks its settings, and uses no network."""
    backend: Backend = importlib.import_module(f"{__name__}.{cluster.backend}").create(
        cluster, connections
    )
    return backend
