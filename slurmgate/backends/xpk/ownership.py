"""Recognises our clusters and workloads: their name and marker must give the same run key."""

import hashlib
import re
from collections.abc import Mapping

from attrs import frozen

from slurmgate.backends import ephemeral
from slurmgate.model.plan import Plan

_LABEL_SIZE = 62
_MARKER = re.compile(
    r"slurmgate:1:([A-Za-z0-9][\w-]{0,95}):([0-9a-f]{32}):(\d{1,4}):(\d{1,12});", re.ASCII
)


def name_of(key: str) -> str:
    """Name the run's workload and cluster. The length is fixed, as xpk matches by prefix."""
    return f"slurmgate-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def request_of(plan: Plan) -> str:
    return plan.digest[:32]


@frozen
class XpkMarker:
    key: str
    request: str
    attempt: int
    latest_end: int  # in seconds since 1970

    @classmethod
    def new(cls, plan: Plan, attempt: int, now: float) -> "XpkMarker":
        return cls(plan.run_key, request_of(plan), attempt, ephemeral.latest_end(plan, now))

    def __str__(self) -> str:
        return f"slurmgate:1:{self.key}:{self.request}:{self.attempt}:{self.latest_end};"

    @property
    def name(self) -> str:
        return name_of(self.key)

    @property
    def labels(self) -> dict[str, str]:
        """Encode the marker as labels. Those are short and lower case, so the key is split hex."""
        pieces = re.findall(f".{{1,{_LABEL_SIZE}}}", self.key.encode().hex())
        return {
            **{f"slurmgate-key-{number}": piece for number, piece in enumerate(pieces)},
            "slurmgate-format": "1",
            "slurmgate-request": self.request,
            "slurmgate-attempt": str(self.attempt),
            "slurmgate-end": str(self.latest_end),
        }


def in_command(name: str, command: str) -> XpkMarker | None:
    match = _MARKER.search(command)
    if match is None or name_of(match[1]) != name:
        return None
    return XpkMarker(match[1], match[2], int(match[3]), int(match[4]))


def in_labels(name: str, labels: Mapping[str, str]) -> XpkMarker | None:
    try:
        key = bytes.fromhex("".join(labels.get(f"slurmgate-key-{n}", "") for n in range(4)))
        form, *rest = (labels[f"slurmgate-{n}"] for n in ("format", "request", "attempt", "end"))
        return in_command(name, f"slurmgate:{form}:{key.decode()}:{':'.join(rest)};")
    except (KeyError, ValueError):
        return None
