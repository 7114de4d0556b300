"""The [runpod] table and the credentials, checked."""

import ipaddress
import math
import re
from urllib.parse import urlsplit

from attrs import field, frozen

from slurmgate.model.clusters import RunPod
from slurmgate.model.errors import InputError
from slurmgate.model.settings import Settings, choice, items, word
from slurmgate.model.units import parse_size, parse_wait

DEFAULT_URL = "https://api.runpod.io/v2"

_GIB = 1 << 30
_IMAGE = word(r"\w[\w./:@-]{0,511}", "an image's name, such as ghcr.io/team/ci:1")
_GPU_TYPE = word(r"\w[ -~]{0,127}", "GPU types, such as NVIDIA GeForce RTX 4090")
_VOLUME = word(r"[\w-]{1,64}", "the id of a network volume")
_REGISTRY = word(r"[\w-]{1,64}", "the id of a registry credential that RunPod holds")
_DATA_CENTER = word(r"[\w-]{1,40}", "ids of data centres, such as EU-RO-1")


@frozen(kw_only=True)
class PodSettings:
    given_key: str | None = field(repr=False)
    api_url: str
    image: str | None
    gpu_types: tuple[str, ...]
    cloud: str
    disk_gb: int | None
    volume: str | None
    max_price: float | None
    min_cuda_version: str | None
    registry: str | None
    data_centers: tuple[str, ...]
    start_timeout: float

    @classmethod
    def of(cls, cluster: RunPod) -> "PodSettings":
        settings = Settings.of_cluster(cluster)
        return cls(
            given_key=None if cluster.api_key is None else _api_key(cluster.api_key),
            api_url=DEFAULT_URL if cluster.api_url is None else _api_url(cluster.api_url),
            image=settings.get("image", _IMAGE, None),
            gpu_types=settings.get("gpu_types", items(_GPU_TYPE), ()),
            cloud=settings.get("cloud", choice("secure", "community"), "secure"),
            disk_gb=settings.get("disk", _gigabytes, None),
            volume=settings.get("volume", _VOLUME, None),
            max_price=settings.get("max_price", _price, None),
            min_cuda_version=settings.get("min_cuda_version", _cuda_version, None),
            registry=settings.get("registry", _REGISTRY, None),
            data_centers=settings.get("data_centers", items(_DATA_CENTER), ()),
            start_timeout=settings.get("start_timeout", parse_wait, 600.0),
        )

    @property
    def api_key(self) -> str:
        """Return the key. It is required only here, so that a dry run needs none."""
        if self.given_key is None:
            raise InputError("There is no RunPod API key. Set RUNPOD_API_KEY (in Python, api_key).")
        return self.given_key


# Neither of the next two shows the value that it refuses, which may hold a credential.


def _api_key(value: object) -> str:
    key = value.strip("\ufeff \t\r\n") if isinstance(value, str) else ""
    if not re.fullmatch(r"[!-~]{1,512}", key):
        raise InputError(
            "RUNPOD_API_KEY is not one word of at most 512 ASCII characters. Copy the key again."
        )
    return key


def _api_url(value: object) -> str:
    url = value.strip("\ufeff \t\r\n").rstrip("/") if isinstance(value, str) else ""
    if not _is_safe_for_a_key(url):
        raise InputError(
            "RUNPOD_API_URL must be an https address with no user or query, or http on loopback. "
            f"Unset it to use {DEFAULT_URL}."
        )
    return url if url.endswith("/v2") else f"{url}/v2"


def _is_safe_for_a_key(url: str) -> bool:
    if not re.fullmatch(r"https?://[\w.:\[\]-]{1,260}(/[\w./-]{0,200})?", url, re.ASCII):
        return False
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            return False
        trusted = parts.scheme == "https" or parts.hostname == "localhost"
        return trusted or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False


def _gigabytes(value: object) -> int:
    size = parse_size(value, bare_unit=_GIB)
    if not _GIB <= size <= 100_000 * _GIB:
        raise ValueError("it must be from 1G to 100000G")
    return math.ceil(size / _GIB)


def _cuda_version(value: object) -> str:
    # As a number, 12.10 would be read as 12.1.
    if not isinstance(value, str) or not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}", value.strip()):
        raise ValueError('it must be a major and a minor version in quotes, such as "12.4"')
    return value.strip()


def _price(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e6:
        raise ValueError("it must be a number of dollars an hour above zero, such as 2.5")
    return float(value)
