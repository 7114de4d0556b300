"""A run's trust scope: which other runs may use what it leaves behind.

Caches, images and anything else that outlasts a run are stored under its scope. A run writes only
in its own scope. An approved commit may also read the reviewed one, and no other run reads across.
"""

import hashlib
import json

from attrs import frozen


@frozen
class Scope:
    name: str  # stored on the cluster, and safe as a folder's name

    @classmethod
    def of_change(cls, repository: str | None, change: int | str) -> "Scope":
        """The scope of one pull request of one repository, or of one commit that has no number."""
        digest = hashlib.sha256(json.dumps([repository, change]).encode()).hexdigest()
        return cls(f"approved-{digest[:32]}")

    @property
    def is_approved(self) -> bool:
        return self not in (REVIEWED, UNREVIEWED)


REVIEWED = Scope("reviewed")
UNREVIEWED = Scope("unreviewed")
