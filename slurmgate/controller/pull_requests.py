"""--pull-request: ask the forge for the approval, and fetch the commit if it is not at hand.

This comes before the gate, which admits only the commit that the approval names.
"""

from attrs import evolve

from slurmgate.config import approved
from slurmgate.config.project import Project
from slurmgate.model.approval import ApprovedRequest
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.request import Invocation, Request
from slurmgate.model.settings import checked, integer
from slurmgate.source.gate import allowed_branches
from slurmgate.source.names import algorithm_of, check_sha
from slurmgate.source.objects import ObjectReader


def with_approval(request: Request, invocation: Invocation) -> Request:
    """Return a request for a pull request with its approval, and any other as it is. It blocks."""
    if isinstance(request, ApprovedRequest):
        return request
    if request.pull_request is None:
        if request.repository or request.api_url:
            raise InputError("--repository and --api-url are for --pull-request. Give that too.")
        return request
    from slurmgate import forge
    from slurmgate.mirror import Mirror

    approved.check_one_way_in(request)
    number = checked("pull_request", request.pull_request, integer(1, 2**31))
    if request.source_sha is not None:
        check_sha(request.source_sha, "--source-sha")
    project = Project.open(request, invocation)
    rules = forge.Rules(
        branches=tuple(allowed_branches(project.config.branches, request.source_branch)),
        trust_own_branches=project.config.trust_own_branches,
    )
    address = forge.locate(request.repository, request.api_url, invocation.forge_defaults)

    with forge.connect(address, request.forge_token) as client:
        approval = client.approval(number, rules, request.source_sha)
        if request.source_dir is not None or _has_commit(project, approval.sha):
            return ApprovedRequest.of(request, approval)
        base = client.pull_request(number).base

    mirror = Mirror(address.clone_url, base, token=request.forge_token)
    if (head := mirror.fetch_pull_request(number)) != approval.sha:
        raise RefusedError(
            f"Pull request {number} was fetched at {head}, but the approval is for {approval.sha}. "
            "A new push needs a new approval."
        )
    return ApprovedRequest.of(evolve(request, source_dir=mirror.git_dir), approval)


def _has_commit(project: Project, sha: str) -> bool:
    with ObjectReader(project.checkout.repository, algorithm_of(sha)) as reader:
        return reader.commit(sha) is not None
