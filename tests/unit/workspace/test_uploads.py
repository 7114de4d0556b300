"""Runs on one controller share the upload of a tree."""

import trio
import trio.testing

from slurmgate.workspace.uploads import Uploads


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
