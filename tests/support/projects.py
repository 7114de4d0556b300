"""A real project to run on the lab: click's source distribution, with its own test suite."""

import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from attrs import frozen

from tests.support.repos import Repo

PYTEST_DISTRIBUTIONS = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")


@frozen
class Project:
    """`pytest` is the shell text that runs the suite in a job, from the root of the tree."""

    repo: Repo
    pytest: str


def click_project(lab, folder):
    """Download the installed version of click as source, and commit it in a new repository."""
    version = metadata.version("click")
    files, executable = source_of("click", folder)
    repo = Repo.create(folder / "click", files)
    repo.commit({}, executable=executable)

    packages = lend_pytest(lab)
    # click's tests ask for its installed version. The code itself comes from the staged tree.
    (packages / f"click-{version}.dist-info").mkdir()
    (packages / f"click-{version}.dist-info" / "METADATA").write_bytes(files["PKG-INFO"])
    _let_everyone_read(packages)
    path = f'"$PWD/src":{shlex.quote(str(packages))}'
    return Project(repo, f"LANG=C.UTF-8 PYTHONPATH={path} python3 -S -m pytest")


def source_of(name, folder):
    """Download an installed package's source. Returns its files, and the executable ones' names."""
    version = metadata.version(name)
    download = ["download", "--quiet", "--no-deps", "--no-binary", name, "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", *download, f"{name}=={version}"], check=True)
    with tarfile.open(folder / f"{name}-{version}.tar.gz") as archive:
        members = {m.name.partition("/")[2]: m for m in archive if m.isfile()}
        files = {path: archive.extractfile(m).read() for path, m in members.items()}
    return files, [path for path, m in members.items() if m.mode & 0o100]


def lend_pytest(lab):
    """A folder with a copy of this pytest, for the lab's own `python3`.

    The lab's account may be unable to read the Python that runs these tests, or its packages.
    """
    packages = Path(tempfile.mkdtemp(prefix="packages-", dir=lab.home))
    for name in PYTEST_DISTRIBUTIONS:
        for file in metadata.files(name):
            if ".." not in file.parts and file.suffix != ".pyc":
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), packages / file)
    _let_everyone_read(packages)
    return packages


def _let_everyone_read(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
