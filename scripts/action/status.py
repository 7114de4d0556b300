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


def verdict(evidence: str, sha: str, suite: str, step_passed: bool) -> tuple[str, str]:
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
    own = next((each for each in result.suites if each.name == suite), result)
    state = {Outcome.PASSED: "success", Outcome.FAILED: "failure"}.get(own.outcome, "error")
    return state, f"{own.outcome or 'not run'}: {own.reason}"


def post(moment: str, variables: Mapping[str, str]) -> None:
    def given(name: str) -> str:
        return variables.get(f"ACTION_{name}", "").strip()

    if given("POST_STATUS").lower() == "false":
        return
    if given("POST_STATUS").lower() != "true":
        raise InputError("The input post-status must be true or false.")
    sha, suites = given("SOURCE_SHA"), given("SUITE").splitlines()
    if not (sha and suites) or given("MODE") not in ("", "run"):
        raise InputError("The input post-status needs source-sha, suite and mode: run.")
    address = forge.locate(given("REPOSITORY") or None, given("API_URL") or None, variables)
    with forge.connect(address, variables.get(forge.TOKEN_VARIABLE)) as client:
        for suite in filter(None, map(str.strip, suites)):
            state, words = "pending", "Waiting for the cluster"
            if moment == "end":
                step_passed = given("RUN_OUTCOME") == "success"
                state, words = verdict(given("EVIDENCE"), sha, suite, step_passed)
            link = given("RUN_URL") or None
            client.post_status(sha, forge.CommitStatus(f"slurmgate/{suite}", state, words, link))


if __name__ == "__main__":
    try:
        post(sys.argv[1], os.environ)
    except SlurmgateError as error:
        print(f"slurmgate: error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
