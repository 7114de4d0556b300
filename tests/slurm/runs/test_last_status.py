"""`list` shows a collected run from one small file, and looks closer if that cannot be used."""

import trio

import slurmgate
from tests.support.site_faults import run


async def listed(site):
    async with slurmgate.connect(site.cluster()) as controller:
        return await controller.list()


def test_the_stored_status_is_what_a_closer_look_gives(site):
    run(site, "exit 3", shards=2)
    stored = site.root / "runs" / site.key / "status.json"
    closer = slurmgate.status(site.cluster(), site.key)

    text = stored.read_text()
    for content in (text, text[:-9], text.replace('"format":1', '"format":2')):
        stored.write_text(content)
        assert trio.run(listed, site) == [closer]
