"""What is different about the plan of an approved commit."""

from collections.abc import Mapping

from attrs import evolve

from slurmgate.model.approval import Approval, ApprovedRequest
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.plan import Plan, Workload
from slurmgate.model.request import Request
from slurmgate.model.result import Source
from slurmgate.model.settings import Settings, checked, flag, items, text, word
from slurmgate.model.text import printable
from slurmgate.source import AdmittedSource, ControllerCheckout

_WAYS_IN = ("pull_request", "approved_by", "allow_unreviewed", "worktree")
_name = word(r"\S(.{0,98}\S)?", "a name of at most 100 characters, on one line")


def check_one_way_in(request: Request) -> None:
    given = [flag(name) for name in _WAYS_IN if getattr(request, name) not in (None, False)]
    if len(given) > 1 and given[0] != "--allow-unreviewed":
        raise InputError(f"{given[0]} and {given[1]} are two ways through the gate. Give only one.")


def approval_in(request: Request) -> Approval | None:
    """Return the approval that the forge gave, or the one that the workflow vouches for."""
    check_one_way_in(request)
    if isinstance(request, ApprovedRequest):
        return request.approval
    assert request.pull_request is None, "the forge has not been asked"
    if request.approved_by is None:
        return None
    approver = checked("approved_by", request.approved_by, _name)
    if request.source_sha is None:
        raise InputError("--approved-by vouches for one commit. Name it with --source-sha.")
    if request.source_branch is not None:
        raise InputError("--approved-by checks no branch. Leave --source-branch out.")
    return Approval(sha=request.source_sha, approver=approver)


def with_allowed_secrets(work: Workload, settings: Settings, source: Source) -> Workload:
    """Take from an approved commit, and from its caches' builds, the secrets not named for it.

    A cache's secrets are part of its key, so it does not find a cache that was built with them.
    """
    allowed = settings.get("approved_secrets", items(text), ())
    for name in set(allowed) - set(settings.get("secrets", items(text), ())):
        raise InputError(
            printable(f"approved_secrets has {name}. Add it to the suite's secrets too.", 300)
        )
    if not source.scope.is_approved:
        return work

    def kept(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name in allowed)

    return evolve(
        work,
        secrets=kept(work.secrets),
        caches=tuple(evolve(cache, secrets=kept(cache.secrets)) for cache in work.caches),
    )


def change_warnings(source: AdmittedSource, trusted: Mapping[str, bytes]) -> tuple[str, ...]:
    """Name each of the controller's files that an approved commit has otherwise, to no effect."""
    if source.approval is None:
        return ()
    candidate = ControllerCheckout(source.repository, source.sha, source.sha)

    def differs(path: str, content: bytes) -> bool:
        try:
            return candidate.read(path, len(content)) != content
        except SlurmgateError:  # it is longer, or no longer a file
            return True

    return tuple(
        f"The approved commit's {printable(path, 300)} differs from the controller's. This run "
        "uses the controller's, so a change to that file is tested only once it is merged."
        for path, content in trusted.items()
        if differs(path, content)
    )


def secret_warnings(plan: Plan, asked: Workload, request: Request) -> tuple[str, ...]:
    given = plan.workload.secrets
    if withheld := [name for name in asked.secrets if name not in given]:
        return (
            f"An approved commit does not get {', '.join(withheld)}. It gets only the secrets "
            "that its suite lists in approved_secrets.",
        )
    if given and request.allow_unreviewed and not request.worktree:
        return (
            f"--allow-unreviewed hands {', '.join(given)} to a commit that nobody has reviewed. "
            "For a pull request, use --pull-request or --approved-by, which withhold secrets.",
        )
    return ()
