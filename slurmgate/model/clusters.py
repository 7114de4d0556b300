"""Each back end's settings. A class is also that back end's table in slurmgate.toml."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from attrs import field, frozen

from slurmgate.model.request import PathLike
from slurmgate.model.units import Duration, Size

# These tell one account from another. Local records and default output folders are found by a
# digest of them, so the list can never change.
ADDRESS_FIELDS = ("ssh_config", "ssh_host", "expected_uid")
# These say which host to trust and what to run on this machine, so a checkout may never set them.
CONNECTION_FIELDS = (*ADDRESS_FIELDS, "ssh_renew", "served")
PASSPHRASE_VARIABLE = "SLURM_SSH_KEY_PASSPHRASE"
# Marks a credential, or the address that one is sent to. Such a field is never read from
# slurmgate.toml and never recorded.
PRIVATE = {"private": True}


@frozen(kw_only=True)
class Cluster:
    """The base of the back ends' settings. A field left at None is taken from slurmgate.toml."""

    backend: ClassVar[str]


@frozen(kw_only=True)
class Machine(Cluster):
    """A permanent cluster or server. It is reached over SSH, or is this machine if none is set."""

    ssh_config: PathLike | None = None
    ssh_host: str | None = None
    ssh_renew: str | None = None
    ssh_key_passphrase: str | None = field(default=None, repr=False, metadata=PRIVATE)
    expected_uid: int | None = None
    remote_root: str | None = None
    cache_size: Size | None = None


@frozen(kw_only=True)
class Slurm(Machine):
    """A Slurm cluster."""

    backend: ClassVar[str] = "slurm"

    preferred_partition: str | None = None
    fallbacks: Sequence[Mapping[str, str] | str] | None = None
    fallback_after: Duration | None = None
    account: str | None = None
    qos: str | None = None
    sbatch_args: Sequence[str] | None = None
    bin_dir: str | None = None
    poll_floor: Duration | None = None
    cluster: str | None = None
    job_name_prefix: str | None = None
    served: bool | None = None  # the key is behind `slurmgate serve`


@frozen(kw_only=True)
class Host(Machine):
    """A GPU server with no scheduler."""

    backend: ClassVar[str] = "host"

    pool: Sequence[int | str] | str | None = None
    idle_memory: Size | None = None
    lock_dir: str | None = None
    device_names: str | None = None


@frozen(kw_only=True)
class RunPod(Cluster):
    """Pods rented from RunPod, one for each attempt."""

    backend: ClassVar[str] = "runpod"

    api_key: str | None = field(default=None, repr=False, metadata=PRIVATE)
    api_url: str | None = field(default=None, metadata=PRIVATE)
    image: str | None = None
    gpu_types: Sequence[str] | None = None
    cloud: str | None = None
    disk: Size | None = None
    volume: str | None = None
    max_price: float | None = None
    min_cuda_version: str | None = None
    registry: str | None = None
    data_centers: Sequence[str] | None = None
    start_timeout: Duration | None = None


@frozen(kw_only=True)
class Kubernetes(Cluster):
    """A namespace of a Kubernetes cluster, reached by kubectl."""

    backend: ClassVar[str] = "kubernetes"

    context: str | None = None
    namespace: str | None = None
    image: str | None = None
    workspace_image: str | None = None
    service_account: str | None = None
    template: str | None = None
    security: str | None = None
    entrypoint: Sequence[str] | str | None = None
    safe_to_evict: bool | None = None


@frozen(kw_only=True)
class Xpk(Cluster):
    """A TPU cluster on Google Cloud that xpk uses, or makes for the run."""

    backend: ClassVar[str] = "xpk"

    project: str | None = None
    zone: str | None = None
    cluster: str | None = None
    image: str | None = None
    device_type: str | None = None
    slices: int | None = None
    capacity: str | None = None
    default_pool_cpu_machine_type: str | None = None
    reservation: str | None = field(default=None, repr=False, metadata=PRIVATE)
    cluster_arguments: Sequence[str] | None = field(default=None, repr=False, metadata=PRIVATE)


KINDS: Mapping[str, type[Cluster]] = {
    kind.backend: kind for kind in (Slurm, Host, RunPod, Kubernetes, Xpk)
}
