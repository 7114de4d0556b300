import pytest

from slurmgate.cli.choosing import is_over
from slurmgate.model.result import Outcome, Status


@pytest.mark.parametrize(
    ("state", "outcome", "backend", "for_status", "for_finalize"),
    [
        ("ended", Outcome.FAILED, "slurm", True, True),
        ("ended", Outcome.INFRASTRUCTURE, "slurm", True, False),
        ("ended", None, "slurm", True, False),
        ("ended", Outcome.PASSED, "runpod", True, False),
        ("absent", None, "slurm", False, False),
        ("queued", None, "slurm", False, False),
    ],
)
def test_finalize_passes_over_no_run_that_may_go_on(
    state, outcome, backend, for_status, for_finalize
):
    status = Status(run_key="k", state=state, outcome=outcome)
    assert is_over(status, backend, to_end_it=False) == for_status
    assert is_over(status, backend, to_end_it=True) == for_finalize
