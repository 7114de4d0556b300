"""What runs on one controller share, counted from outside it."""

import trio
import trio.testing

from benchmarks.crowd import run_crowd
from slurmgate.workspace.uploads import Uploads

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


def test_runs_that_waited_through_an_offer_skip_theirs_unless_the_cache_failed_them():
    uploads, filled = Uploads(), []

    async def offer(name, manifest, again):
        async def fill():
            await trio.sleep(10)
            filled.append(name)

        await uploads.offer(manifest, fill, again)

    async def play():
        async with trio.open_nursery() as runs:
            runs.start_soon(offer, "first", "tree", False)
            await trio.sleep(1)
            runs.start_soon(offer, "waiter", "tree", False)
            runs.start_soon(offer, "other", "other tree", False)
            runs.start_soon(offer, "failed", "tree", True)
        await offer("later", "tree", False)

    trio.run(play, clock=trio.testing.MockClock(autojump_threshold=0))
    assert filled == ["first", "other", "failed", "later"]
