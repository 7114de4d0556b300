"""Checks the [xpk] table and its secret settings. xpk pastes them into a shell and into YAML."""

import re
import shlex

from attrs import field, frozen

from slurmgate.model.clusters import Xpk
from slurmgate.model.errors import InputError
from slurmgate.model.settings import Settings, byte_size, choice, integer, word

_PROJECT = word(r"([a-z][a-z0-9.-]{0,62}:)?[a-z][a-z0-9-]{0,29}", "a Google Cloud project's id")
_ZONE = word(r"[a-z]{1,20}-[a-z]{1,20}[0-9]{1,3}-[a-z0-9]{1,8}", "a zone, such as us-east5-b")
_CLUSTER = word(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "a cluster's name, of at most 40 characters")
_IMAGE = word(r"[a-z0-9][\w./:@-]{0,510}\w", "an image's name, such as ghcr.io/team/ci:1")
_DEVICE_TYPE = word(r"[a-z][a-z0-9-]{0,62}[a-z0-9]", "one of xpk's device types, such as v6e-4")
_MACHINE_TYPE = word(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", "a machine type, such as n2-standard-8")
_CAPACITY = choice("on-demand", "spot", "flex", "reservation")

_TPUS = r"(v4|v5p|v5litepod|v6e|tpu7x?)-[0-9]+(x[0-9]+){0,2}"
_CPUS = r"[a-z][a-z0-9]+-(standard|highmem|highcpu|megamem)-[0-9]+-[0-9]+"
_LABEL = r"(?!slurmgate-)[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}"
# These would put the cluster where it is not looked for, or take its marker away.
_OUR_FLAGS = ("--project", "--region", "--zone", "--location", "--async", "--flags-file")
_MAX_ARGUMENTS = 16 << 10
_ARGUMENTS = "SLURMGATE_XPK_CLUSTER_ARGUMENTS (in Python, cluster_arguments)"


@frozen(kw_only=True)
class XpkSettings:
    project: str
    zone: str
    cluster: str | None
    image: str | None
    device_type: str | None
    slices: int
    capacity: str | None
    default_pool_cpu_machine_type: str | None
    reservation: str | None = field(repr=False)
    cluster_arguments: tuple[str, ...] = field(repr=False)

    @classmethod
    def of(cls, cluster: Xpk) -> "XpkSettings":
        settings = Settings.of_cluster(cluster)
        project, zone = settings.get("project", _PROJECT, None), settings.get("zone", _ZONE, None)
        if not project or not zone:
            raise InputError("The xpk back end needs a project and a zone. Set both under [xpk].")
        return cls(
            project=project,
            zone=zone,
            cluster=settings.get("cluster", _CLUSTER, None),
            image=settings.get("image", _IMAGE, None),
            device_type=settings.get("device_type", _DEVICE_TYPE, None),
            slices=settings.get("slices", integer(1, 1024), 1),
            capacity=settings.get("capacity", _CAPACITY, None),
            default_pool_cpu_machine_type=settings.get(
                "default_pool_cpu_machine_type", _MACHINE_TYPE, None
            ),
            reservation=None if cluster.reservation is None else _reservation(cluster.reservation),
            cluster_arguments=_arguments(cluster.cluster_arguments or ()),
        )

    @property
    def region(self) -> str:
        return self.zone.rpartition("-")[0]

    @property
    def wants_tpus(self) -> bool:
        return not re.fullmatch(_CPUS, self.device_type or "")

    @property
    def programs(self) -> tuple[str, ...]:
        """List the programs needed.

        xpk would notice a missing plugin, git or jq only once billing began.
        """
        always = ("xpk", "gcloud", "kubectl", "gke-gcloud-auth-plugin")
        return always if self.cluster else (*always, "git", "jq")

    def require_runnable(self) -> None:
        """Check the settings that only a new run needs, so they never block finalize or gc."""
        if not self.image or not self.device_type:
            raise InputError("An xpk run needs an image and a device_type. Set both under [xpk].")
        if self.wants_tpus and not re.fullmatch(_TPUS, self.device_type):
            raise InputError(
                f"[xpk] device_type {self.device_type} is not one of xpk's TPU or CPU types. "
                "Choose one such as v6e-4, v5p-16 or n2-standard-32-1."
            )
        if self.capacity and (self.capacity == "reservation") != bool(self.reservation):
            raise InputError(
                f"[xpk] capacity is {self.capacity}, but SLURMGATE_XPK_RESERVATION is "
                f"{'set' if self.reservation else 'not set'}. Change one of them."
            )

    def mask(self, text: str) -> str:
        """Hide secret settings.

        xpk echoes its command lines, and a cluster shows its reservation.
        """
        values = [argument.partition("=")[2] for argument in self.cluster_arguments]
        values += [word for word in self.cluster_arguments if not word.startswith("--")]
        # Quoting breaks a value up at its apostrophes, and gcloud a list at its commas.
        parts = [part for value in values for part in (value, *re.split("[,']", value))]
        hidden = {part for part in parts if len(part) > 3}  # shorter ones go with their flag
        hidden |= {word for word in self.cluster_arguments if word.startswith("--")}
        for path in self.reservation.split(",") if self.reservation else ():
            hidden |= {path, *re.sub(r"(projects|reservation\w+)/", "", path).split("/")}
        known = map(re.escape, sorted(filter(None, hidden), key=len, reverse=True))
        remembered = r"(?:(?<=reservation_id: )|(?<=reservation-name[=:]))[\w/,-]+"
        return re.sub("|".join([remembered, *known]), "***", text)


# The next two never show a value that they refuse, since it is secret.


def _reservation(value: object) -> str:
    name = value.strip("\ufeff \t\r\n") if isinstance(value, str) else ""
    if not re.fullmatch(r"[a-z][A-Za-z0-9/,-]{0,1023}", name):
        raise InputError(
            "SLURMGATE_XPK_RESERVATION is not a reservation's name or path. Give at most 1024 "
            "letters, digits, dashes, slashes and commas."
        )
    return name


def _arguments(value: object) -> tuple[str, ...]:
    if isinstance(value, str) and byte_size(value) <= _MAX_ARGUMENTS:
        try:
            value = shlex.split(value.lstrip("\ufeff"))
        except ValueError:
            raise InputError(f"{_ARGUMENTS} has an unfinished quotation. Close it.") from None
    if (
        not isinstance(value, list | tuple)
        or not all(isinstance(word, str) and word and word.isprintable() for word in value)
        or sum(map(byte_size, value)) > _MAX_ARGUMENTS
    ):
        raise InputError(f"{_ARGUMENTS} must be printable words, at most 16 KiB in all.")
    for flag, _, given in (each.partition("=") for each in value):
        if flag in (*_OUR_FLAGS, "--", "-z"):
            raise InputError(f"{_ARGUMENTS} has {flag}, which would hide the cluster. Remove it.")
        if flag == "--labels" and not re.fullmatch(f"{_LABEL}(,{_LABEL})*", given):
            raise InputError(
                f"{_ARGUMENTS} has labels that cannot be used. Write --labels=name=value,... in "
                "lower case, with no name that begins with slurmgate-."
            )
    return tuple(value)
