"""A lane's own evidence: the sums over its suites, and their files under its one seal."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from slurmgate.evidence.folder import LOG, OutputFolder, suite_folder
from slurmgate.model.failures import from_root
from slurmgate.model.result import Failure, Result, SuiteResult, Tests, Transfer

_MAX_FAILURES = 100  # of each suite; its own result.json has more


def totals(suites: Sequence[SuiteResult], results: Mapping[str, Result]) -> dict[str, Any]:
    """Return the fields of a lane's result that come from its suites."""
    tests = [each.tests for each in suites if each.tests]
    hours = [each.gpu_hours for each in suites if each.gpu_hours is not None]
    return {
        "suites": tuple(suites),
        "jobs": tuple(job for each in suites for job in each.jobs),
        "gpu_hours": round(sum(hours), 6) if hours else None,
        "flaky": tuple(
            f"{test} ({name})" for name, result in results.items() for test in result.flaky
        ),
        "tests": Tests(
            sum(each.total for each in tests),
            sum(each.failed for each in tests),
            sum(each.skipped for each in tests),
        )
        if tests
        else None,
        "failures": tuple(
            _in_lane(failure, name, result)
            for name, result in results.items()
            for failure in result.failures[:_MAX_FAILURES]
        ),
        "omitted": tuple(
            evolve(each, path=f"{suite_folder(name)}/{each.path}")
            for name, result in results.items()
            for each in result.omitted
        ),
        "transfer": Transfer(
            sum(each.transfer.sent_bytes for each in results.values()),
            sum(each.transfer.received_bytes for each in results.values()),
        ),
    }


def _in_lane(failure: Failure, suite: str, result: Result) -> Failure:
    file = failure.file and from_root(failure.file, result.workload.get("workdir"))
    return evolve(failure, suite=suite, file=file)


def take_in(
    output: OutputFolder, suites: Sequence[SuiteResult], sealed: Mapping[str, Mapping[str, str]]
) -> None:
    """Put the suites' files under the lane's seal, and have job.log say where the logs are."""
    for name, files in sealed.items():
        output.written |= {f"{suite_folder(name)}/{path}" for path in files}
    lines = (
        f"[{each.name}] {each.word}"
        + (f": {suite_folder(each.name)}/{LOG}\n" if each.jobs or sealed[each.name] else "\n")
        for each in suites
    )
    output.write(LOG, "".join(lines))
