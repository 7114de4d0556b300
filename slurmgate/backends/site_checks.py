"""What `preflight` can ask of a back end whose scheduler has rules of its own."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from slurmgate.model.observations import ExitRecord
from slurmgate.model.plan import Plan, Resources
from slurmgate.model.result import Check
from slurmgate.workspace.folders import AttemptFolder


class SiteChecks(Protocol):
    async def shards(self, count: int) -> Sequence[Check]:
        """Check that the site allows this many shards, without submitting anything."""

    async def options(self, plan: Plan, folder: AttemptFolder, job_id: str) -> Sequence[Check]:
        """Compare what was asked for the attempt in `folder` with what its job has become."""

    def node(self, record: ExitRecord) -> Sequence[Check]:
        """Report what a job's exit record shows of the scheduler's commands on its node."""


@runtime_checkable
class HasSiteChecks(Protocol):
    def site_checks(self, resources: Resources) -> SiteChecks:
        """Return the checks for the cluster that these resources name."""
