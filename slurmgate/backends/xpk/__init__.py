"""TPU workloads on Google Cloud through xpk, on a permanent cluster or one made for the run."""

from slurmgate.backends.xpk.backend import XpkBackend as create

__all__ = ["create"]
