"""The guides for `sync` and `serve`, with slurmgate installed from a wheel or a git URL."""

import subprocess
import sys

import pytest

from tests.support import conda
from tests.support.guides import filled_in
from tests.support.labs import eventually
from tests.support.manual import blocks
from tests.support.served import ServedSite
from tests.support.site import Site
from tests.support.syncing import Synced
from tests.support.wheels import ROOT, build_wheel, call

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

ADDRESS = "https://github.com/my-org/app"


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def on_cluster(request, make_lab, tmp_path_factory):
    """A lab whose account has slurmgate, and a function that runs shell lines as that account."""
    folder = tmp_path_factory.mktemp("dist")
    git_url = f"git+file://localhost{ROOT}"  # an older pip demands the host
    source = build_wheel(folder).as_uri() if request.param == "wheel" else git_url
    with make_lab() as lab:
        venv = lab.home / "installed"
        call(conda.require("python=3.13") / "python", "-m", "venv", "--without-pip", venv)
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
        call(*pip, "install", "--quiet", f"slurmgate[forge] @ {source}")

        def shell(script):
            return lab.run(
                "bash", "-eo", "pipefail", "-c", f". {venv}/bin/activate\n{script}"
            ).stdout

        yield lab, shell


def test_the_guide_for_sync(on_cluster, gitea, tmp_path):
    lab, shell = on_cluster
    with Site(lab, tmp_path) as site:
        synced = Synced(site, gitea, private=True)
        (config,) = blocks("docs/sync.md", "toml")
        report = "echo '<testsuite><testcase name=\"t\"/></testsuite>' > junit.xml"
        (lab.bin_dir / "pytest").write_text(f"#!/bin/sh\n{report}\n")
        (lab.bin_dir / "pytest").chmod(0o755)
        tip, project = synced.push("tip", config), synced.project
        _, set_up, one_pass = blocks("docs/sync.md", "sh")
        places = {ADDRESS: f"{project.url} --api-url {project.api_url}"}

        shell(f"exec <<<{project.token}\n" + filled_in(set_up, places.items()))
        assert "would run unit" in shell(filled_in(one_pass, places.items()))
        assert synced.states(tip) == {"unit": "pending"}

        eventually(lambda: not site.live_jobs())
        entry = (lab.home / "sync-entries").read_text().splitlines()[1]
        lab.run("env", "-i", "/bin/sh", "-c", entry.removeprefix("*/5 * * * * "))  # as cron would
        assert synced.states(tip) == {"unit": "success"}


def test_the_guide_for_serve(on_cluster, tmp_path):
    lab, shell = on_cluster
    with ServedSite(lab, tmp_path) as served:
        served.configure('[suites.unit]\ncommand = "echo at work"\n')
        make_key, set_up, try_it, *_ = blocks("docs/serve.md", "sh")
        init = filled_in(set_up.splitlines()[-1], [(ADDRESS, served.origin)])

        subprocess.run(["bash", "-ec", make_key], cwd=tmp_path, check=True, capture_output=True)
        (lab.home / "ci.pub").write_text((tmp_path / "ci.pub").read_text())
        config = served.authorize(lambda _: shell(init).strip())  # its own key is on no line
        login = ("me@login.example.org", f"-F {config} {lab.ssh_host}")
        done = subprocess.run(
            ["bash", "-ec", filled_in(try_it, [login])],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

        assert done.returncode == 0, done.stderr
        assert "at work" in done.stdout and "slurmgate: passed" in done.stderr
