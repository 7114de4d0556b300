"""The calls that an NFS server answers for a warm run of 2,000 files, and for the script's.

The runs take place in the NFS guest, where this module is the program.
"""

import contextlib
import io
import json
import os
import secrets
import sys
import tempfile
from pathlib import Path

from benchmarks import rivals
from benchmarks.common import MB, Row, commit_tree
from slurmgate.lab import Lab
from tests.support.nfs.disks import SHARED, server_calls
from tests.support.nfs.guest import Guest
from tests.support.site import Site

_FILES, _SIZE = 2000, 20 * MB
_DISKS = {"nfs3": "NFS 3", "nfs4": "NFS 4.2"}
_SUITES = """
[suites.plain]
command = "true"
[suites.scratch]
command = "true"
scratch = "/tmp"
"""


def measure(lab, folder):
    kept, printed = os.environ.get("NFS_GUEST"), io.BytesIO()
    with contextlib.nullcontext(Guest(kept)) if kept else Guest.up() as guest:
        status = guest.run(["python", "-m", __name__, *_DISKS], printed)
    assert status == 0, printed.getvalue().decode(errors="replace")
    counts = json.loads(printed.getvalue().splitlines()[-1])
    return [row for disk, name in _DISKS.items() for row in _rows(name, counts[disk])]


def _rows(disk, calls):
    def row(what, ours, most):
        ratio = ours / calls["script"]
        value = f"**{ratio:.2f}**: {ours:,} against {calls['script']:,}"
        return Row(f"{disk} calls, {what}", value, f"at most {most} of the script", ratio <= most)

    return [
        row("with `scratch`", calls["scratch"], 0.1),
        row("without it", calls["plain"], 1.2),
        row("a second shard", calls["two"] - calls["plain"], 1.2),
        row("a third shard", calls["three"] - calls["two"], 1.2),
    ]


def _count_on(site, changing, disk):
    site.root = disk / f"root-{secrets.token_hex(4)}"

    def count(tool, **options):
        rivals.change_one_file(site, changing)
        before = server_calls()
        tool(site, **options)
        return server_calls() - before

    rivals.with_slurmgate(site, flags=["--suite=scratch"])  # fills the cache
    return {
        "script": count(rivals.by_hand, disk=disk),
        "scratch": count(rivals.with_slurmgate, flags=["--suite=scratch"]),
        "plain": count(rivals.with_slurmgate, flags=["--suite=plain"]),
        "two": count(rivals.with_slurmgate, flags=["--suite=plain", "--shards=2"]),
        "three": count(rivals.with_slurmgate, flags=["--suite=plain", "--shards=3"]),
    }


if __name__ == "__main__":
    with Lab.up() as lab, tempfile.TemporaryDirectory() as folder, Site(lab, Path(folder)) as site:
        site.configure(_SUITES)
        changing = commit_tree(site.repo, _FILES, _SIZE)[0]
        counts = {disk: _count_on(site, changing, SHARED / disk) for disk in sys.argv[1:]}
    print(json.dumps(counts))
