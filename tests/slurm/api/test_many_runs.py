"""What runs on one controller share, counted from outside it."""

from benchmarks.crowd import run_crowd

RUNS = 12


def test_runs_share_a_connection_a_poll_and_an_upload_and_each_starts_once(site):
    crowd = run_crowd(site, RUNS, source_bytes=1_000_000)
    assert crowd.outcomes == {"passed": RUNS}
    assert crowd.starts == [1] * RUNS
    assert crowd.submissions == crowd.wrapper_queries == RUNS
    assert crowd.connections == 1
    assert crowd.queries > 0
    assert crowd.overlapping_queries == 0
    assert 1 <= crowd.copies_sent < 2
