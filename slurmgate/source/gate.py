"""The gate: decide whether a commit may run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs

from slurmgate.model.approval import Approval
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.result import Source
from slurmgate.source.ancestry import Ancestry, trace
from slurmgate.source.checkout import ControllerCheckout
from slurmgate.source.names import NO_COMMIT, algorithm_of, check_branch, check_sha, shown
from slurmgate.source.objects import ObjectReader
from slurmgate.source.refs import head_of, resolve
from slurmgate.source.repository import Repository, find_repository
from slurmgate.source.worktree import capture

Admission = Literal["branch", "controller", "approved", "unreviewed", "worktree"]

MAX_BRANCHES = 100
FETCH_HISTORY = (
    "Fetch the full history: `fetch-depth: 0` for actions/checkout, `GIT_DEPTH: 0` in GitLab, "
    "or `git fetch --unshallow`."
)


@attrs.frozen(init=False)
class AdmittedSource:
    """A tree that passed the gate. Holding one is the proof, so only this module makes them.

    `tree` is the commit's, except that a work tree has its own, and its HEAD as `sha`.
    """

    sha: str
    tree: str
    admission: Admission
    branch: str | None
    repository: Repository = attrs.field(repr=False)
    approval: Approval | None

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("Only admit() makes an AdmittedSource.")

    def recorded(self) -> Source:
        """Return what the plan and the evidence say of it."""
        approval = attrs.asdict(self.approval) if self.approval else {"sha": self.sha}
        return Source(tree=self.tree, admission=self.admission, branch=self.branch, **approval)


def admit(
    controller: ControllerCheckout,
    *,
    source_dir: Path | None,
    source_sha: str | None,
    branches: Sequence[str],
    source_branch: str | None,
    allow_unreviewed: bool,
    unreviewed_pipeline: bool,
    unreviewed_controller: bool = False,
    approval: Approval | None = None,
) -> AdmittedSource:
    """Admit the candidate or refuse it. Only the controller checkout's history is evidence."""
    if source_sha is not None:
        check_sha(source_sha, "--source-sha")
    if len(branches) > MAX_BRANCHES:
        raise InputError(f"More than {MAX_BRANCHES} branches are allowed to run. List fewer.")
    for name in branches if source_branch is None else [*branches, source_branch]:
        check_branch(name)
    if controller.head == NO_COMMIT:
        head_of(controller.repository)  # says what to do
    if source_dir is None:
        source, sha = controller.repository, source_sha or controller.head
    else:
        source = find_repository(source_dir, "Point --source-dir at the candidate's checkout.")
        sha = source_sha or head_of(source)

    admission: Admission
    branch = None
    if approval:
        _require_approval_of(sha, approval, unreviewed_pipeline or unreviewed_controller)
        admission = "approved"
    elif allow_unreviewed:
        admission = "unreviewed"
    elif unreviewed_pipeline:
        raise RefusedError(
            "This is a pull-request or merge-request pipeline, so its own commit and config are "
            "unreviewed. Run from a protected branch, or accept that with --allow-unreviewed."
        )
    elif allowed := allowed_branches(branches, source_branch):
        admission, branch = "branch", _branch_with(controller, sha, allowed)
    else:
        if source_dir is None and sha != controller.head and not source.is_shallow():
            _tree_of(source, sha)  # a mistyped SHA is not a question of review
        _require_controller_ancestor(controller, sha)
        admission = "controller"
    if unreviewed_controller:  # it passed, but by rules that the change itself could write
        admission, branch = "unreviewed", None
    return _admitted(sha, _tree_of(source, sha), admission, branch, source, approval)


def admit_worktree(
    controller: ControllerCheckout, *, unreviewed_pipeline: bool, left_out: Sequence[Path] = ()
) -> AdmittedSource:
    """Admit the controller's files as they are on disk, unless a commit is what must run."""
    if controller.sha is not None or unreviewed_pipeline:
        raise RefusedError(
            "--worktree is refused where a controller commit is in force, by --controller-sha or "
            "by the CI's own variables: only commits run there. Commit the change, or leave "
            "--worktree out."
        )
    if controller.repository.work_tree is None:
        raise InputError(
            f"{shown(controller.root)} is a bare repository. Run --worktree in a checkout."
        )
    repository, head, tree = capture(controller.repository, left_out)
    return _admitted(head or "0" * len(tree), tree, "worktree", None, repository, None)


def _admitted(*values: object) -> AdmittedSource:
    admitted = object.__new__(AdmittedSource)
    for name, value in zip(attrs.fields_dict(AdmittedSource), values, strict=True):
        object.__setattr__(admitted, name, value)
    return admitted


def _require_approval_of(sha: str, approval: Approval, unreviewed_controller: bool) -> None:
    if unreviewed_controller:
        raise RefusedError(
            "This is a pull-request or merge-request pipeline, so the change itself could have "
            "written this command and its config. An approval counts only in a workflow of a "
            "protected branch, such as one that a comment starts."
        )
    if sha != approval.sha:
        raise RefusedError(f"The approval is for commit {approval.sha}, and not for {sha}.")


def allowed_branches(listed: Sequence[str], picked: str | None) -> Sequence[str]:
    if picked is None:
        return listed
    if listed and picked not in listed:
        raise RefusedError(
            f"--source-branch {shown(picked)} is not an allowed branch. Pick one that the config "
            f"lists: {', '.join(map(shown, listed))}."
        )
    return [picked]


def _branch_with(controller: ControllerCheckout, sha: str, allowed: Sequence[str]) -> str:
    doubts = []
    for branch in allowed:
        remote = shown(f"origin/{branch}")
        if (tip := resolve(controller.repository, f"refs/remotes/origin/{branch}")) is None:
            doubts.append(
                f"slurmgate cannot tell whether {sha} is on {remote}: the controller checkout has "
                "no such ref. Check the name and fetch it: `fetch-depth: 0` for actions/checkout, "
                f"or `git fetch origin {shown(f'{branch}:refs/remotes/origin/{branch}')}`. With no "
                "remote, only --allow-unreviewed can run it."
            )
        elif (ancestry := _ancestry(controller.repository, tip, sha)) is Ancestry.PROVED:
            return branch
        elif ancestry is Ancestry.UNKNOWN:
            doubts.append(_cannot_tell(sha, f"on {remote}"))
    if doubts:
        raise RefusedError(doubts[0])
    remotes = " or ".join(shown(f"origin/{branch}") for branch in allowed)
    raise RefusedError(
        f"Commit {sha} is not reachable from {remotes} in the controller checkout. Check the SHA, "
        f"then merge it and fetch{_or_unreviewed(controller)}."
    )


def _require_controller_ancestor(controller: ControllerCheckout, sha: str) -> None:
    ancestry = _ancestry(controller.repository, controller.head, sha)
    if ancestry is Ancestry.UNKNOWN:
        raise RefusedError(_cannot_tell(sha, "an ancestor of the controller commit"))
    if ancestry is Ancestry.DISPROVED:
        raise RefusedError(
            f"Commit {sha} is neither the controller commit {controller.head} nor an ancestor of "
            f"it. List its branch under [source] branches{_or_unreviewed(controller)}."
        )


def _or_unreviewed(controller: ControllerCheckout) -> str:
    """`serve` and `sync` have no such flag."""
    return "" if controller.repository.is_mirror() else ", or pass --allow-unreviewed"


def _ancestry(repository: Repository, tip: str, sha: str) -> Ancestry:
    if tip == sha:
        return Ancestry.PROVED
    if algorithm_of(tip) != algorithm_of(sha):
        return Ancestry.DISPROVED
    with ObjectReader(repository, algorithm_of(tip)) as reader:
        if not repository.is_shallow():
            # A full history has every ancestor, so a commit that it lacks needs no search.
            return trace(reader.commit, tip, sha) if reader.commit(sha) else Ancestry.DISPROVED
        proved = trace(reader.commit, tip, sha) is Ancestry.PROVED
        return Ancestry.PROVED if proved else Ancestry.UNKNOWN


def _cannot_tell(sha: str, claim: str) -> str:
    return (
        f"slurmgate cannot tell whether {sha} is {claim}: the controller checkout's history is "
        f"shallow or incomplete. {FETCH_HISTORY}"
    )


def _tree_of(source: Repository, sha: str) -> str:
    with ObjectReader(source, algorithm_of(sha)) as reader:
        if commit := reader.commit(sha):
            return commit.tree
    raise RefusedError(
        f"Commit {sha} is not in {shown(source.root)}. Check the SHA, then fetch it there, or "
        "point --source-dir at a checkout that has it."
    )
