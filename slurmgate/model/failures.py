"""How a failed test is named to a person."""

import shlex

from slurmgate.model.result import Failure


def label(failure: Failure) -> str:
    """Its node id, ready to paste into a shell, or else its name; and its shard."""
    name = shlex.quote(failure.node_id) if failure.node_id else failure.name
    return name if failure.shard is None else f"{name} (shard {failure.shard})"
