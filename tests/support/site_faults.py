"""What the tests of a site's faults share: runs in the background, and a count of starts."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import side_file

BOTH = {"preferred_partition": "compute-1", "fallback_partition": "compute-0"}


def run(site, command, **fields):
    return slurmgate.run(site.cluster(), site.request(command, **fields))


@contextlib.contextmanager
def running(site, command, **fields):
    """The future result of a run, which is cancelled if the test leaves it unfinished."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run, site, command, **fields)
        try:
            yield future
        finally:
            if not future.done():
                cancel(site, output=site.folder / "abandoned")


def cancel(site, output=None):
    return slurmgate.finalize(
        site.cluster(), site.key, cancel_if_active=True, output=output or site.output
    )


def admin(site, *argv):
    return site.lab.run(*argv, admin=True).stdout


def wait_for_event(site, words):
    events = site.output / "events.jsonl"
    eventually(lambda: events.exists() and words in events.read_text())


def attempt_folder(site):
    return site.root / "runs" / site.key / "attempt-1"


class Starts:
    """`script` notes each start of a workload, outside of all that slurmgate manages."""

    def __init__(self, site):
        self._file = side_file(site, "starts")
        self.script = f"echo $SLURM_JOB_ID >> {self._file}"

    @property
    def jobs(self):
        return self._file.read_text().split() if self._file.exists() else []


@contextlib.contextmanager
def root_on_tmpfs(site, options):
    site.root.mkdir()
    options += f",mode=0700,uid={site.lab.uid}"
    mount = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", site.root]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", site.root], check=True)
