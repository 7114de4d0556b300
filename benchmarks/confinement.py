"""What confinement adds to a run with a cache."""

import json
import secrets
import statistics

import slurmgate
from benchmarks.common import Row
from tests.support.site import Site

_ROUNDS = 9
_MOST = 0.2
_CONFIG = """
[caches.env]
key_files = ["README"]
build = 'cp README "$SLURMGATE_JOB_CACHE_ENV"'
""" + "".join(
    f'[suites.{name}]\ncommand = "true"\ncaches = ["env"]\nconfine = {confine}\n'
    for name, confine in (("confined", "true"), ("free", "false"))
)


def measure(lab, folder):
    seconds = {"confined": [], "free": []}
    with Site(lab, folder) as site:
        site.configure(_CONFIG)
        _in_the_job(site, "free")  # builds the cache
        for _ in range(_ROUNDS):
            for suite, taken in seconds.items():
                taken.append(_in_the_job(site, suite))
    confined, free = map(statistics.median, seconds.values())
    value = f"**{confined - free:.3f} s**: {confined:.3f} s against {free:.3f} s"
    return [Row("Confinement adds", value, f"at most {_MOST} s", confined - free <= _MOST)]


def _in_the_job(site, suite):
    """Time the supervisor by its exit record. Slurm's tick would drown this in a whole run."""
    key = f"bench-{secrets.token_hex(4)}"
    request = site.request(suite=suite, run_key=key, output=site.folder / key)
    assert slurmgate.run(site.cluster(), request).passed
    record = json.loads((site.root / f"runs/{key}/attempt-1/exit-0").read_text())
    return record["ended_at"] - record["started_at"]
