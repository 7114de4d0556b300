"""slurmgate's command and the hand-written script, as whole processes that do the same job."""

import contextlib
import os
import random
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from attrs import frozen

from benchmarks.common import Row

_SLURMGATE = (sys.executable, "-P", "-m", "slurmgate")
_SCRIPT = Path(__file__).with_name("by_hand.sh")
_JOB = "sleep {}; date +ended=%s.%N"


@frozen
class Timing:
    """The lab shares this machine's clock, so the job can tell when it ended."""

    total: float
    after_job: float


def with_slurmgate(site, seconds=0, flags=()):
    key = f"bench-{secrets.token_hex(4)}"
    output = site.folder / key
    flags = [*site.connection, "--run-key", key, "--output", output, *flags]
    return _timed(
        site, [*_SLURMGATE, "run", *flags, "--", "sh", "-c", _JOB.format(seconds)], output
    )


def with_suite(site, connection):
    """Run the only suite for the checkout's HEAD."""
    key = f"bench-{secrets.token_hex(4)}"
    flags = [*connection, "--run-key", key, "--output", site.folder / key]
    return _timed(site, [*_SLURMGATE, "run", *flags], site.folder / key)


def timed_run(site, **names):
    """The seconds that a run of the site's suite takes, whether or not it has a job."""
    began = time.monotonic()
    command = site.start(None, **names)
    assert command.process.wait() == 0, command.stderr
    return time.monotonic() - began


def by_hand(site, seconds=0, disk=None, job=None):
    """On a `disk` the tree is left, so that its removal is not counted against the script."""
    name = f"by-hand-{secrets.token_hex(4)}"
    remote, output = (disk or site.lab.home) / name, site.folder / name
    job = job or _JOB.format(seconds)
    argv = [_SCRIPT, site.ssh_config, site.lab.ssh_host, remote, output, job]
    try:
        return _timed(site, argv, output)
    finally:
        if not disk:
            shutil.rmtree(remote, ignore_errors=True)


def _timed(site, argv, output):
    home = site.folder / "home"
    home.mkdir(exist_ok=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
    # A file, because ssh's shared connection would hold a pipe open.
    with tempfile.TemporaryFile() as said:
        began = time.time()
        code = subprocess.call(
            argv,
            cwd=site.repo.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
        )
        exited = time.time()
        said.seek(0)
        assert code == 0, said.read().decode(errors="replace")
    ended = float((output / "job.log").read_text().partition("ended=")[2].split()[0])
    return Timing(exited - began, exited - ended)


def pause():
    """Slurm starts jobs on a tick of a second, with which no run may fall into step."""
    time.sleep(random.random())


def change_one_file(site, path):
    site.repo.commit({path: f"# {secrets.token_hex(16)}\n"})


def empty_cache(site):
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(site.root)


def compared(measure, ours, theirs, most, rival="the script"):
    """A row for the ratio of two medians, which may be at most `most`."""
    ratio = statistics.median(ours) / statistics.median(theirs)
    value = f"**{ratio:.2f}**: {_spread(ours)} against {_spread(theirs)}"
    return Row(measure, value, f"at most {most} of {rival}", ratio <= most)


def _spread(seconds):
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
