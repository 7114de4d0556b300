"""GPU-seconds of pluggy's second commit with the suite that `init` writes, and with the script."""

import re
import subprocess

from benchmarks import rivals
from benchmarks.common import Row
from tests.support import conda
from tests.support.projects import source_of
from tests.support.site import Site

SECONDS, MOST = 60, 1.1
_NEEDED = ("tomli", "wheel", "setuptools-scm[toml]", "pytest-benchmark", "coverage")
# pluggy's own tests take a second. This one stands for the GPU's work.
_LONG_TEST = f"import time\n\ndef test_long():\n    time.sleep({SECONDS})\n"
# The script's tree has no .git to take a version from.
_BY_HAND = """export {} SETUPTOOLS_SCM_PRETEND_VERSION=1.99.0
python3 -m venv .env && .env/bin/pip install --quiet . pytest pytest-benchmark coverage &&
.env/bin/python -m pytest && date +ended=%s.%N"""


def measure(lab, folder):
    python, wheels = conda.require("pip", "python=3.12") / "python3", lab.home / "bench-wheels"
    download = ["download", "--quiet", "--only-binary=:all:", "--dest", wheels, *_NEEDED]
    subprocess.run([python, "-m", "pip", *download], check=True, umask=0o022)
    pip = ["PIP_NO_INDEX=1", f"PIP_FIND_LINKS={wheels}"]
    flags = ["--gpus=1", *(f"--env={each}" for each in pip)]
    files, _ = source_of("pluggy", folder)
    generated = re.compile(r"PKG-INFO$|_version\.py$|egg-info")
    with Site(lab, folder) as site:
        (lab.bin_dir / "python3").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
        (lab.bin_dir / "python3").chmod(0o755)
        site.repo.commit({name: data for name, data in files.items() if not generated.search(name)})
        site.repo.git("tag", "--annotate", "--message=release", "1.99.0")
        site.cli("init", "--branch", "main")
        _merge(site, {"slurmgate.toml": (site.repo.path / "slurmgate.toml").read_text()})
        site.run(None, *flags, key="first", output=folder / "first")

        _merge(site, {"testing/test_long.py": _LONG_TEST})
        site.run(None, *flags)
        assert [cache["built"] for cache in site.result()["caches"]] == [False]
        ratio, ours = _against_tests(site, site.log())
        rivals.by_hand(site, job=_BY_HAND.format(" ".join(pip)))
        _, script = _against_tests(site, next(folder.glob("by-hand-*/job.log")).read_text())
    target = f"at most {MOST} of the tests' time"
    return [
        Row(
            "GPU-seconds of a second commit, with a cached environment", ours, target, ratio <= MOST
        ),
        Row("The same with the script, which installs each time", script, "", None),
    ]


def _merge(site, files):
    site.repo.git("update-ref", "refs/remotes/origin/main", site.repo.commit(files))


def _against_tests(site, log):
    """Compare the latest job's time, in Slurm's whole seconds, with pytest's own figure."""
    job = str(max(int(job["id"]) for job in site.jobs()))
    used = site.lab.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%M").stdout
    minutes, seconds = map(int, used.split(":"))
    held, tests = 60 * minutes + seconds, float(re.findall(r"passed.* in ([\d.]+)s", log)[-1])
    return held / tests, f"**{held / tests:.2f}**: {held} s for {tests:.1f} s of tests"
