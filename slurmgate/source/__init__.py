"""The gate, and reading an admitted commit straight from git's object store.

    open_controller -> ControllerCheckout -> admit -> AdmittedSource -> list_tree -> read_contents

A checkout is data here: git never sees its configuration, and each object is re-hashed before it
is believed. Nothing in this package uses the network or writes to a checkout.

Outside CI, `admit_worktree` takes the place of `admit` for a developer's uncommitted work. It and
`first_difference` also read the controller checkout's files and a few of its settings.
"""

from slurmgate.source.checkout import ControllerCheckout, open_controller
from slurmgate.source.contents import read_contents
from slurmgate.source.dirty import first_difference
from slurmgate.source.gate import AdmittedSource, admit, admit_worktree
from slurmgate.source.identity import identity_of
from slurmgate.source.listing import LeftOutEntry, Listing, TreeEntry, list_tree

__all__ = [
    "AdmittedSource",
    "ControllerCheckout",
    "LeftOutEntry",
    "Listing",
    "TreeEntry",
    "admit",
    "admit_worktree",
    "first_difference",
    "identity_of",
    "list_tree",
    "open_controller",
    "read_contents",
]
