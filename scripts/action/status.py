"""Posts the action's commit status: `status.py begin` before the run, and `status.py end` after."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from slurmgate import forge, verify
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.result import Outcome


def verdict(evidence: str, sha: str, step_passed: bool) -> tuple[str, str]:
    """Return a state and its description. `success` needs the step and sealed evidence to agree."""
    if not evidence:
        return "error", "The run did not begin. See the workflow's log."
    try:
        result = verify(evidence, allow_unsigned=True, source_sha=sha, allow_unreviewed=True)
    except SlurmgateError:
        with contextlib.suppress(OSError), contextlib.closing(OutputFolder(Path(evidence))) as out:
            if (unsealed := out.earlier()) and not unsealed.passed:
                return "error", f"{unsealed.outcome}: {unsealed.reason}"
        return "error", "The evidence cannot be verified. See the workflow's log."
    if result.passed and not step_passed:
        return "error", "The run passed, but its step did not. See the workflow's log."
    state = {Outcome.PASSED: "success", Outcome.FAILED: "failure"}.get(result.outcome, "error")
    return state, f"{result.outcome}: {result.reason}"


def post(moment: str, variables: Mapping[str, str]) -> None:
    def given(name: str) -> str:
        return variables.get(f"ACTION_{name}", "").strip()

    if given("POST_STATUS").lower() == "false":
        return
    if given("POST_STATUS").lower() != "true":
        raise InputError("The input post-status must be true or false.")
    sha, suite = given("SOURCE_SHA"), given("SUITE")
    if not (sha and suite) or given("MODE") not in ("", "run"):
        raise InputError("The input post-status needs source-sha, suite and mode: run.")
    state, description = "pending", "Waiting for the cluster"
    if moment == "end":
        state, description = verdict(given("EVIDENCE"), sha, given("RUN_OUTCOME") == "success")
    address = forge.locate(given("REPOSITORY") or None, given("API_URL") or None, variables)
    status = forge.CommitStatus(f"slurmgate/{suite}", state, description, given("RUN_URL") or None)
    with forge.connect(address, variables.get(forge.TOKEN_VARIABLE)) as client:
        client.post_status(sha, status)


if __name__ == "__main__":
    try:
        post(sys.argv[1], os.environ)
    except SlurmgateError as error:
        print(f"slurmgate: error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
