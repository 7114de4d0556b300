from hypothesis import given
from hypothesis import strategies as st

from slurmgate.controller import pace
from slurmgate.model.observations import ExitRecord, Snapshot


@given(st.floats(0, 1e9))
def test_polls_never_spin_and_never_miss_a_job_that_is_forgotten_after_300_seconds(quiet):
    ending = Snapshot(winner="7", exits={0: ExitRecord(cause="exited", code=0)})
    for snapshot, least in ((Snapshot(), 1), (Snapshot(winner="7"), 15), (ending, 0.1)):
        assert least <= pace.poll_interval(snapshot, 1, quiet) < 300


@given(st.floats(2, 1e7), st.integers(1, 10**6))
def test_a_lease_outlives_missed_renewals_and_retries_stay_bounded(lease, failures):
    assert 3 * pace.renewal_interval(lease) < lease
    assert 0.5 <= pace.retry_interval(failures) <= pace.retry_interval(failures + 1) <= 15
