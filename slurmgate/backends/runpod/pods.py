"""Parses the API's pods and GPU types. A ValueError means that the JSON has an unexpected shape."""

import re
from datetime import UTC, datetime
from typing import Any

from attrs import field, frozen

from slurmgate.model import codec
from slurmgate.model.text import printable

MARKER_VARIABLE = "SLURMGATE_POD_MARKER"


@frozen
class Address:
    host: str
    port: int
    username: str


@frozen(kw_only=True)
class Pod:
    id: str
    name: str
    status: str
    created_at: float
    price: float = 0.0  # dollars an hour
    marker: str = field(default="", repr=False)
    gpu: str | None = None
    data_center: str | None = None
    address: Address | None = None

    @property
    def is_dead(self) -> bool:
        """Whether the pod has ended. An unknown status counts as alive."""
        return self.status in ("EXITED", "ERROR", "TERMINATED")


@frozen
class GpuType:
    id: str
    name: str
    price: dict[str, float]  # of one GPU, by cloud
    most: dict[str, int]  # on one pod, by cloud


def parse_pod(data: Any) -> Pod:
    try:
        created = datetime.fromisoformat(data["createdAt"])
        fields = {
            "id": data["id"],
            "name": data["name"],
            "status": printable(data["status"], 40),
            "created_at": created.replace(tzinfo=created.tzinfo or UTC).timestamp(),
            "price": data.get("cost") or 0,
            "marker": (data.get("env") or {}).get(MARKER_VARIABLE, ""),
            "gpu": printable((data.get("gpu") or {}).get("id", ""), 128) or None,
            "data_center": printable(data.get("dataCenterId") or "", 40) or None,
            "address": (data.get("ssh") or {}).get("direct"),
        }
    except (TypeError, KeyError, AttributeError, OverflowError) as error:
        raise ValueError(f"a pod is malformed ({type(error).__name__})") from None
    pod = codec.structure(fields, Pod)
    if not re.fullmatch(r"[\w-]{1,128}", pod.id, re.ASCII):  # it becomes part of a URL
        raise ValueError("a pod's id is not a plain word")
    return pod


def parse_page(data: Any, prefix: str) -> tuple[list[Pod], str | None]:
    """Return the pods with this name prefix, and the next cursor. Others are not parsed."""
    try:
        listed, paging = data["pods"], data.get("pagination") or {}
        if not isinstance(listed, list):
            raise TypeError
        named = [each for each in listed if str(each["name"]).startswith(prefix)]
        cursor = codec.structure(paging["nextCursor"], str) if paging.get("hasNextPage") else None
    except (TypeError, KeyError, AttributeError):
        raise ValueError("it is not a list of pods") from None
    return [parse_pod(each) for each in named], cursor


def parse_catalog(data: Any) -> list[GpuType]:
    clouds = ("secure", "community")
    try:
        listed = [
            {
                "id": printable(each["id"], 128),
                "name": printable(each["name"], 128),
                "price": {cloud: each["price"][cloud] or 0 for cloud in clouds},
                "most": {c: each["maxCount"][c] if each[c] else 0 for c in clouds},
            }
            for each in data["gpus"]
        ]
    except (TypeError, KeyError):
        raise ValueError("it is not a list of GPU types") from None
    return codec.structure(listed, list[GpuType])
