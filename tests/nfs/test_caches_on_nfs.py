"""One node builds a cache while another, with an NFS cache of its own, waits for it."""

import os

import pytest

from tests.support.caches import builds, start_both_commits
from tests.support.nfs.disks import SERVER, SHARED, seen_by
from tests.support.outcomes import Hold
from tests.support.site import Site


@pytest.mark.extended
def test_two_nodes_share_one_build_and_gc_removes_it(lab, tmp_path):
    with Site(lab, tmp_path, disk=SHARED / "lazy") as site:
        hold = Hold(site)
        flags = ["--partition=compute-0", "--sbatch-arg=--exclusive"]
        runs = start_both_commits(site, hold.script, 2, *flags)
        try:
            for run in runs:
                run.command.wait_for("the cache env")  # one builds it, and the other waits
        finally:
            print(*(run.command.text for run in runs))
        hold.release()
        for run in runs:
            run.command.wait(run.expected)
        assert builds(site, runs) == 1
        assert len({site.result(site.folder / run.key)["jobs"][0]["nodes"] for run in runs}) == 2

        site.cli("gc", *site.connection, "--older-than=0s")
        assert not os.listdir(seen_by(SERVER, site.root / "caches"))
