"""How a failed test is named to a person."""

import shlex

from slurmgate.model.result import Failure


def label(failure: Failure) -> str:
    """Its node id, ready to paste into a shell, or else its name; and its shard."""
    name = shlex.quote(failure.node_id) if failure.node_id else failure.name
    return name + place(failure)


def place(failure: Failure) -> str:
    """Its suite and its shard in brackets, if it has either."""
    parts = [failure.suite, None if failure.shard is None else f"shard {failure.shard}"]
    return f" ({', '.join(filter(None, parts))})" if any(parts) else ""


def from_root(file: str, workdir: object) -> str:
    """A report names a file from the workdir, unless the runner's own root is the tree's."""
    return file if not workdir or file.startswith(("/", f"{workdir}/")) else f"{workdir}/{file}"
