"""Somebody's word that one commit may run before it is merged."""

import attrs
from attrs import frozen

from slurmgate.model.request import Request


@frozen(kw_only=True)
class Approval:
    sha: str
    approver: str | None  # None if it needed no comment, by trust_own_branches
    repository: str | None = None  # as host/owner/name; these three are None with --approved-by
    pull_request: int | None = None
    comment_url: str | None = None


@frozen(kw_only=True)
class ApprovedRequest(Request):
    """A request whose pull request the forge has been asked about, so it is not asked again."""

    approval: Approval

    @classmethod
    def of(cls, request: Request, approval: Approval) -> "ApprovedRequest":
        given = {name: getattr(request, name) for name in attrs.fields_dict(Request)}
        return attrs.evolve(cls(**given, approval=approval), source_sha=approval.sha)
