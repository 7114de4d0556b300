"""Caches on a host with no scheduler."""

from tests.support.caches import builds, start_both_commits


def test_a_good_and_a_broken_commit_share_one_build(host):
    runs = start_both_commits(host, ":", 2)
    for run in runs:
        run.command.wait(run.expected)
    assert builds(host, runs) == 1
