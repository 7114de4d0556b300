"""What the 8 suites of a lane share: a build, and 7 suites that get its artifact."""

import itertools
import random

from benchmarks.common import MB, Row
from benchmarks.tally import Tally
from tests.support.lanes import config
from tests.support.relay import Relay, relayed_config
from tests.support.site import Site

SUITES = 8
SOURCE_BYTES = 5 * MB
SECONDS = 20  # that each of the 7 runs for


def measure(lab, folder):
    noise = random.Random(0)  # cannot be compressed, so a second copy would show
    build = {"command": f"head -c {SOURCE_BYTES} /dev/urandom > wheel", "artifacts": ["wheel"]}
    test = {"command": f"test -s $SLURMGATE_JOB_INPUTS/build/wheel; sleep {SECONDS}"}
    tests = {f"test{n}": test | {"needs": ["build"]} for n in range(1, SUITES)}
    with Site(lab, folder / "lane") as site, Relay(lab.jump_port) as relay:
        source = {f"data/{n}": noise.randbytes(SOURCE_BYTES // 20) for n in range(20)}
        site.configure(config(build=build, **tests), source)
        site.ssh_config, tally = relayed_config(lab, relay, site.folder), Tally(site)
        site.run(None, *(f"--suite={name}" for name in tests))
        calls = tally.calls()
    queries = [call for call in calls if call.program != "sbatch" and not call.by_job]
    overlapping = sum(b.began < a.ended for a, b in itertools.pairwise(queries))
    copies, lane = relay.carried["up"] / SOURCE_BYTES, f"A lane of {SUITES} suites"
    jobs = sum(call.program == "sbatch" for call in calls)
    return [
        Row(f"{lane}: connections", str(relay.accepted), "1", relay.accepted == 1),
        Row(
            f"{lane}: all bytes sent, over the source's, with an input of the same size",
            f"{copies:.2f}",
            "sent once",
            1 <= copies < 2,
        ),
        Row(
            f"{lane}: scheduler queries",
            f"{len(queries)} for {jobs} jobs, {overlapping} overlapping",
            "one per tick",
            overlapping == 0 and jobs == SUITES,
        ),
    ]
