"""Several hosts' jobs as one."""

import itertools

import pytest

from slurmgate.backends.xpk.hosts import HostState, combined_stage, reason_to_stop
from slurmgate.model.observations import Cause, ExitRecord, Stage, Stop


def exited(stage, code, confirmed=True):
    return HostState("It", stage, ExitRecord(cause="exited", code=code, confirmed=confirmed))


PASSED, FAILED = exited(Stage.COMPLETED, 0), exited(Stage.FAILED, 3)
RUNNING, LOST = HostState("It", Stage.RUNNING), HostState("It", Stage.LOST)
LATE = HostState("It", Stage.TIMED_OUT, ExitRecord(cause="time_limit"))
LAPSED = HostState("It", Stage.CANCELLED, ExitRecord(cause="lease"))
DOUBTFUL = [
    exited(Stage.COMPLETED, 0, confirmed=False),
    exited(Stage.FORGOTTEN, 0),
    HostState("It", Stage.COMPLETED),
]


def test_only_hosts_that_all_passed_are_complete():
    kinds = [PASSED, FAILED, RUNNING, LOST, LATE, LAPSED, *DOUBTFUL]
    for hosts in itertools.product(kinds, repeat=3):
        stage = combined_stage(hosts, reason_to_stop(hosts, None))
        assert (stage is Stage.COMPLETED) == (set(hosts) == {PASSED})
        assert stage.ended == (RUNNING not in hosts)


@pytest.mark.parametrize(
    ("hosts", "earlier", "expected"),
    [
        ([PASSED, RUNNING], None, None),
        ([RUNNING, LATE], None, None),
        ([RUNNING, LOST, FAILED], None, Stop(Cause.HOST_FAILED, "It exited 3.")),
        ([RUNNING, LOST], None, Stop(Cause.ERROR, "It was lost.")),
        ([RUNNING, LAPSED], None, Stop(Cause.LEASE)),
        ([RUNNING, FAILED], Stop(Cause.FINALIZE), None),
        ([PASSED, FAILED], Stop(Cause.FINALIZE), Stop(Cause.HOST_FAILED, "It exited 3.")),
    ],
)
def test_why_all_hosts_are_stopped(hosts, earlier, expected):
    assert reason_to_stop(hosts, earlier) == expected
