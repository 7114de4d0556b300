"""The trusted branch's config, and what it asks `sync` to run. Every call here blocks."""

from collections.abc import Callable

from attrs import frozen

from slurmgate.config import lanes
from slurmgate.config.project import FILE, MAX_CONFIG, ProjectConfig, fill, parse
from slurmgate.forge import Rules
from slurmgate.mirror import Mirror
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.source.ancestry import Ancestry, trace
from slurmgate.source.checkout import ControllerCheckout
from slurmgate.source.names import algorithm_of, check_branch
from slurmgate.source.objects import ObjectReader
from slurmgate.source.repository import Repository
from slurmgate.sync.values import Target

_MAX_STEPS_BACK = 200


@frozen
class Trusted:
    tip: str
    branch: str
    config: ProjectConfig  # the tip's, or the last one that could be used
    broken: str | None = None  # why the tip's cannot

    @property
    def rules(self) -> Rules:
        return Rules(
            branches=self.config.branches or (self.branch,),
            trust_own_branches=self.config.trust_own_branches,
        )

    def suites_on(self, event: str) -> list[str]:
        """The suites that run on an event, with those that they need."""
        suites = self.config.suites
        asked = [name for name, suite in suites.items() if event in (suite.on or ())]
        return lanes.with_needs(asked, {name: suite.needs or () for name, suite in suites.items()})

    def suites_for(self, target: Target) -> list[str]:
        return self.suites_on("push" if target.pull_request is None else "pull_request")


def read(mirror: Mirror, tip: str, cluster: Cluster, check: Callable[[Cluster], object]) -> Trusted:
    """Read the tip's config. If it is broken, the last good one still says where the runs are.

    `check` raises InputError for a cluster whose settings cannot be used.
    """
    repository, sha, broken = _repository(mirror), tip, None
    with ObjectReader(repository, algorithm_of(tip)) as reader:
        for _ in range(_MAX_STEPS_BACK):
            try:
                if data := ControllerCheckout(repository, sha, sha).read(FILE, MAX_CONFIG):
                    trusted = Trusted(tip, mirror.branch, parse(data), broken)
                    _check(trusted)
                    check(fill(cluster, trusted.config.clusters.get(cluster.backend)))
                    return trusted
                raise InputError(f"{mirror.branch} has no {FILE}. Add one, with a suite.")
            except (InputError, RefusedError) as error:
                broken = broken or str(error)
            if not (commit := reader.commit(sha)) or not commit.parents:
                break
            sha = commit.parents[0]
    return Trusted(tip, mirror.branch, ProjectConfig(), broken)


def is_on_branch(mirror: Mirror, sha: str, tip: str) -> bool:
    """Whether a commit that the journal names may give a run its config."""
    with ObjectReader(_repository(mirror), algorithm_of(tip)) as reader:
        return len(sha) == len(tip) and trace(reader.commit, tip, sha) is Ancestry.PROVED


def _check(trusted: Trusted) -> None:
    for name in trusted.rules.branches:
        check_branch(name)
    for event in lanes.EVENTS:
        trusted.suites_on(event)


def _repository(mirror: Mirror) -> Repository:
    return Repository(None, mirror.git_dir, mirror.git_dir)
