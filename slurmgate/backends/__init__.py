"""The back ends, behind one protocol. Each is imported only when it is used."""

import importlib

from slurmgate.backends.base import Backend
from slurmgate.backends.connections import Connections
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError


def create(cluster: Cluster, connections: Connections) -> Backend:
    """Build the cluster's back end. This checks its settings, and uses no network."""
    if getattr(cluster, "served", None):
        raise InputError(
            "A key behind `slurmgate serve` can only run, resume, status, logs, finalize and "
            "preflight. Do this with an ordinary login."
        )
    backend: Backend = importlib.import_module(f"{__name__}.{cluster.backend}").create(
        cluster, connections
    )
    return backend
