"""The only code that speaks to GitHub or Gitea: approvals come in, and statuses go out.

    with connect(locate(repository, api_url, os.environ), token) as forge:
        approval = forge.approval(7, Rules(branches=("main",)))
        forge.post_status(approval.sha, CommitStatus("slurmgate/unit", "pending", "Queued"))

`approval.py` has the decision, as a pure function. Every call of a `Forge` blocks, so make it in a
thread under trio. A forge that cannot be asked raises InfrastructureError, and never answers.
"""

import importlib
from typing import TYPE_CHECKING

from slurmgate.forge.address import Address, locate
from slurmgate.forge.approval import Rules
from slurmgate.forge.values import Comment, CommitStatus, PullRequest
from slurmgate.model.errors import InputError

if TYPE_CHECKING:
    from slurmgate.forge.client import Forge

__all__ = ["Address", "Comment", "CommitStatus", "PullRequest", "Rules", "connect", "locate"]

TOKEN_VARIABLE = "SLURMGATE_FORGE_TOKEN"
PATIENCE = 90.0


def connect(address: Address, token: str | None, patience: float = PATIENCE) -> "Forge":
    """Return a client. It repeats a call, or waits out a rate limit, for `patience` seconds."""
    require_extra()
    from slurmgate.forge.client import Forge

    return Forge(address, token, patience)


def require_extra() -> None:
    try:
        importlib.import_module("slurmgate.forge.client")
    except ModuleNotFoundError as error:
        raise InputError(
            f"Asking a forge needs {error.name}. Install the extra slurmgate[forge]."
        ) from None
