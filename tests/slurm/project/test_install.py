"""The demo passes in a clean environment, installed as a stranger would install it."""

import json
import os
import shutil
import tempfile
import tomllib
from pathlib import Path

import pytest

from tests.support import conda, pythons
from tests.support.wheels import ROOT, build_wheel, call


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("dist"))


def install_and_demonstrate(python, folder, *requirements, home, **account):
    ours = ("PYTHON", "XDG_", "VIRTUAL_ENV", "TMPDIR")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    variables |= {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
    options = {"cwd": folder, "env": variables, **account}
    call(python, "-m", "venv", "venv", **options)
    call("venv/bin/pip", "install", "--quiet", "--no-compile", *requirements, **options)

    said = call("venv/bin/slurmgate", "demo", "--output", "out", **options)

    result = json.loads((folder / "out/result.json").read_text())
    assert (result["backend"], result["outcome"]) == ("slurm", "passed"), said
    assert "1 + ... + 100 = 5050" in said and "5000 is not 5050" in said
    assert result["jobs"][-1]["partition"] == "compute-0"
    call("venv/bin/slurmgate", "verify", "out", "--allow-unsigned", **options)
    return options


@pytest.mark.extended
@pytest.mark.slurm
@pytest.mark.timeout(900)
def test_from_the_wheel_on_the_oldest_python_with_the_oldest_dependencies(wheel, tmp_path):
    """As whoever runs the tests, so as root where they are root's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    bounds = project["dependencies"] + [each for extra in extras.values() for each in extra]
    oldest = [bound.replace(">=", "==") for bound in bounds]
    wanted = f"{wheel}[{','.join(extras)}]"

    options = install_and_demonstrate(
        pythons.require("3.11"), tmp_path, wanted, *oldest, home=Path.home()
    )

    imports = "from slurmgate.backends import kubernetes, runpod, xpk"
    call("venv/bin/python", "-c", imports, **options)


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_from_a_git_url_on_the_newest_python_as_an_ordinary_user(lab):
    """The lab lends its account, which cannot read a Python in root's home. Installs HEAD."""
    python = conda.require("python=3.13") / "python"
    folder = Path(tempfile.mkdtemp(prefix="install-", dir=lab.home))
    call("git", "clone", "--quiet", "--bare", ROOT.as_uri(), folder / "slurmgate.git")
    account = {}
    if os.geteuid() == 0:
        account = {"user": lab.uid, "group": lab.home.stat().st_gid, "extra_groups": []}
        call("chown", "-R", str(lab.uid), folder)
    home = lab.home if account else Path.home()

    install_and_demonstrate(
        python, folder, f"git+{folder.as_uri()}/slurmgate.git", home=home, **account
    )

    assert (folder / "out/result.json").stat().st_uid == lab.uid != 0
    shutil.rmtree(folder)
