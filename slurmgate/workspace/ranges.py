"""Reads pieces of many remote files in one round trip."""

from collections.abc import Sequence
from typing import NamedTuple

from slurmgate.agent.artifacts import RANGE_SIZE
from slurmgate.model.errors import InfrastructureError
from slurmgate.workspace.agent_client import AgentClient

BATCH_BYTES = 2 << 20
BATCH_RANGES = 64  # with the longest paths, still well inside a message


class Range(NamedTuple):
    path: str
    offset: int
    size: int


async def read_ranges(agent: AgentClient, ranges: Sequence[Range]) -> list[bytes | None]:
    """Each range's bytes, fewer if the file ends early, or None if it cannot be read."""
    data = await agent.fetch("read_ranges", ranges)
    pieces: list[bytes | None] = []
    at = 0
    for asked in ranges:
        start = at + RANGE_SIZE.size
        size = RANGE_SIZE.unpack_from(data, at)[0] if start <= len(data) else -2
        at = start + max(size, 0)
        if not -1 <= size <= asked.size or at > len(data):
            raise InfrastructureError("The agent's answer to read_ranges is malformed.")
        pieces.append(data[start:at] if size >= 0 else None)
    return pieces
