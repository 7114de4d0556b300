"""Every Python example in the manual of the API and of the lab."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repos import Repo

DOCS = Path(__file__).parents[3] / "docs"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def test_the_api_page(site, lab, monkeypatch, capsys):
    site.repo.commit({"check.sh": "echo all is well\n"})
    monkeypatch.chdir(site.repo.path)
    names = {}
    for code in examples("api.md"):
        code = code.replace("=1234", f"={lab.uid}")
        exec(code.replace("/etc/ci/ssh_config", str(lab.ssh_config)), names)

    assert re.search(r"job \d+ runs on n\d\nall is well\n", capsys.readouterr().out)
    assert not site.live_jobs()


def test_the_lab_page(make_lab, capsys):
    first, faults, _fixtures = examples("lab.md")
    exec(first, {})
    assert capsys.readouterr().out.startswith("0\n")
    with make_lab() as lab:
        exec(faults, {"lab": lab})
        assert lab.run("sbatch", "--version").stdout.startswith("Welcome\n")
        assert lab.run("sinfo", "-h", "-pcompute-1", "-o%a").stdout == "down\n"


@pytest.mark.slurm
def test_the_fixtures_serve_a_users_own_tests(tmp_path):
    repo = Repo.create(tmp_path / "project", {"test_gpu.py": examples("lab.md")[-1]})
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(argv, cwd=repo.path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr
