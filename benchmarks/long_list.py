"""The CPU time of `list` with 3,000 ended runs, against that of the release dd818fc."""

import resource
import shutil
import statistics
import subprocess

from benchmarks.common import Row
from tests.support.labs import eventually
from tests.support.outcomes import side_file
from tests.support.site import Site
from tests.support.wheels import ROOT

RUNS, RELEASE, MOST = 3000, "dd818fc", 0.1
_REPORT = "echo '<testsuite><testcase name=\"t\"/></testsuite>' > junit.xml"


def measure(lab, folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    (release := folder / "release").mkdir()
    subprocess.run(["tar", "-xC", release], input=archive, check=True)
    rows = []
    for kind, flags in (("a JUnit report", ["--junit=junit.xml"]), ("no report", [])):
        old = _cpu_seconds(lab, folder / "list", {"PYTHONPATH": str(release)}, flags, rounds=1)
        new = _cpu_seconds(lab, folder / "list", {}, flags, rounds=3)
        ratio = sum(new) / sum(old)
        value = (
            f"**{ratio:.3f}**: {new[0]:.2f} + {new[1]:.2f} s against {old[0]:.2f} + {old[1]:.2f} s"
        )
        measured = f"`list` of {RUNS:,} runs with {kind}: CPU time of controller + agent"
        rows.append(Row(measured, value, f"at most {MOST} of {RELEASE}", ratio <= MOST))
    return rows


def _cpu_seconds(lab, folder, version, flags, rounds):
    """Each version lists copies of a run that it made itself."""
    with Site(lab, folder) as site:
        try:
            site.env |= version
            site.run(_REPORT, *flags)
            copy_run(site, RUNS)
            times = [_list_once(site) for _ in range(rounds)]
            return [statistics.median(each) for each in zip(*times, strict=True)]
        finally:
            for used in (site.folder, site.root):
                shutil.rmtree(used, ignore_errors=True)


def copy_run(site, count):
    """Copy the site's one run until there are `count`, each under a key of its own."""
    original = site.root / "runs" / site.key
    record = (original / "run.json").read_text()
    (spare := site.root / "spare").mkdir()
    copies = [original]
    while len(copies) < count:  # they double, as hard links, with one cp each time
        subprocess.run(["cp", "-al", *copies[: count - len(copies)], spare], check=True)
        for made in list(spare.iterdir()):
            copies.append(made.rename(original.with_name(f"copy-{len(copies)}")))
    for copy in copies[1:]:
        (copy / "run.json").unlink()
        (copy / "run.json").write_text(record.replace(site.key, copy.name))
        (copy / "run.json").chmod(0o644)  # the lab's account may not be its owner


def _list_once(site):
    """The agent is timed by a shell that stands in front of the login node's Python."""
    spent, shim = side_file(site, "agent-times"), site.lab.bin_dir / "python3"
    for stale in (spent, shim):
        stale.unlink(missing_ok=True)
    python = site.lab.run("sh", "-c", "command -v python3").stdout.strip()
    timed = f'{{ time {python} "$@" 2>&3; }} 3>&2 2>>{spent}'
    shim.write_text(f"#!/bin/bash\nTIMEFORMAT='%U %S'\n{timed}\n")
    shim.chmod(0o755)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = site.spawn("list", *site.connection)
    assert command.process.wait() == 0, command.stderr
    controller = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    assert command.stdout.count(" passed ") == RUNS, command.stdout[:1000]
    eventually(lambda: subprocess.call(["pgrep", "-f", shim], stdout=subprocess.DEVNULL) == 1)
    return controller, sum(map(float, spent.read_text().split()))
