"""Uncommitted work: run it with `--worktree`, or else warn that it is left behind."""

from pathlib import Path

from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.request import Invocation, Request
from slurmgate.model.settings import flag
from slurmgate.source import AdmittedSource, ControllerCheckout, admit_worktree, first_difference
from slurmgate.source.names import shown

_ADVICE = "Only the commit is staged; --worktree runs what is on disk."


def admit(checkout: ControllerCheckout, request: Request, invocation: Invocation) -> AdmittedSource:
    for name in ("source_sha", "source_dir", "source_branch"):
        if getattr(request, name) is not None:
            raise InputError(
                f"--worktree runs this checkout's files, and {flag(name)} is for a commit. "
                "Give only one of them."
            )
    return admit_worktree(
        checkout, unreviewed_pipeline=invocation.unreviewed_pipeline, left_out=_evidence(request)
    )


def warnings(checkout: ControllerCheckout, request: Request) -> list[str]:
    """Warn a developer who may believe that edits will run. One who names a commit does not."""
    named = checkout.sha or request.source_sha or request.source_dir
    if named or request.worktree or checkout.repository.work_tree is None:
        return []
    try:
        path = first_difference(checkout.repository, _evidence(request))
    except SlurmgateError as error:  # the commit can run all the same
        return [f"slurmgate cannot tell whether there are uncommitted changes. {error} {_ADVICE}"]
    return [f"There are uncommitted changes, such as {shown(path)}. {_ADVICE}"] if path else []


def _evidence(request: Request) -> list[Path]:
    """The run's own output is no part of its tree, or else a repeated run could never attach."""
    return [] if request.output is None else [Path(request.output)]
