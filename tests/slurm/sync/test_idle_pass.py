"""What a pass costs the forge, the scheduler and the login node when nothing is due."""

import os
import subprocess
import sys

import pytest

from tests.support.command import SLURMGATE
from tests.support.forges.relay import relaying
from tests.support.labs import eventually
from tests.support.outcomes import side_file

# Runs a command, and prints the peak memory of its largest process in KiB.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_an_idle_pass_with_200_open_pull_requests(synced, gitea):
    site = synced.site
    synced.push("tip", synced.suite("unit"), {"hold": ""})
    for name in "abc":
        synced.approved(name)
    for pull in synced.project.propose_many(197)[::10]:
        synced.project.approve(pull, by="visitor")  # which has to be asked about, once
    synced.sync()
    eventually(lambda: all(job["state"] != "CONFIGURING" for job in site.jobs()))
    eventually(lambda: not synced.sync().stdout)
    assert len(site.live_jobs()) == 4
    calls = side_file(site, "calls")
    for name in ("squeue", "sacct", "scontrol", "sinfo", "sbatch", "scancel", "sacctmgr"):
        site.shim(name, f'echo {name} >> {calls}; exec $REAL "$@"')

    with relaying(gitea.url) as relay:
        flags = [synced.project.url, "--api-url", f"{relay.url}/api/v1", "--branch", "main"]
        words = ["sync", "--repository", *flags, "--state", synced.state, *site.connection]
        variables = {"PATH": os.environ["PATH"], "HOME": str(site.folder), **synced.env}
        argv = [sys.executable, "-c", _PEAK, *SLURMGATE, *words]
        said = subprocess.run(argv, env=variables, capture_output=True, text=True)

    assert said.returncode == 0 and said.stdout.strip().isdigit(), said
    print(f"{len(relay.requests)} requests, {calls.read_text().split()}, {said.stdout.strip()} KiB")
    assert 0 < len(relay.requests) <= 10, relay.requests
    assert calls.read_text().split() == ["squeue"]
    assert int(said.stdout) * 1024 < 150e6
