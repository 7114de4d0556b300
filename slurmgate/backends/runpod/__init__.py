"""Pods rented from RunPod through its REST API, one for each attempt."""

import importlib.util

from slurmgate.backends.base import Backend
from slurmgate.backends.connections import Connections
from slurmgate.model.clusters import RunPod
from slurmgate.model.errors import InputError


def create(cluster: RunPod, connections: Connections) -> Backend:
    if importlib.util.find_spec("httpx") is None:
        raise InputError("The runpod back end needs httpx. Install the extra: slurmgate[runpod].")
    from slurmgate.backends.runpod.backend import RunPodBackend

    return RunPodBackend(cluster, connections)
