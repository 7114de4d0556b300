"""200 tests of very uneven length in 4 shards: dealt in turn, and then by their durations."""

import random
from collections import Counter

from defusedxml import ElementTree

from benchmarks.common import Row
from slurmgate.shipped import sbatch_script
from tests.support.projects import lend_pytest
from tests.support.site import Site

TESTS, SHARDS, SECONDS, MOST = 200, 4, 60, 1.1
_SUITE = f'[suites.unit]\nscript = "pytest.sbatch"\njunit = ["junit.xml"]\nshards = {SHARDS}\n'


def measure(lab, folder):
    rng = random.Random(0)
    weights = [rng.lognormvariate(0, 2) for _ in range(TESTS)]
    lengths = [SECONDS * weight / sum(weights) for weight in weights]
    tests = "".join(f"def test_{n}(): time.sleep({took:.4f})\n" for n, took in enumerate(lengths))
    files = {"pytest.sbatch": sbatch_script("pytest.sbatch"), "test_a.py": f"import time\n{tests}"}
    with Site(lab, folder) as site:
        site.configure(_SUITE, files)
        flag = f"--env=PYTHONPATH={lend_pytest(lab)}"
        (_, first), (ratio, second) = (_run(site, key, flag) for key in ("first", "second"))
    return [
        Row("The longest of 4 shards, dealt in turn as a script would", first, "", None),
        Row("The same in the second run", second, f"at most {MOST} of the best", ratio <= MOST),
    ]


def _run(site, key, flag):
    """No deal can beat an even share of the tests' time, or the longest test."""
    output = site.folder / key
    site.run(None, flag, key=key, output=output)
    reports = output.glob("artifacts/*/junit.xml")
    shards = [list(ElementTree.parse(report).iter("testcase")) for report in reports]
    ran = Counter(case.get("name") for cases in shards for case in cases)
    assert ran == Counter(f"test_{n}" for n in range(TESTS))
    times = [[float(case.get("time")) for case in cases] for cases in shards]
    longest = max(map(sum, times))
    best = max(sum(map(sum, times)) / SHARDS, *map(max, times))
    job = max(job["ended_at"] - job["started_at"] for job in site.result(output)["jobs"])
    value = f"{longest:.1f} s of tests against {best:.1f} s, in a job of {job:.1f} s"
    return longest / best, f"**{longest / best:.2f}**: {value}"
