"""Shared fixtures, and the guard that keeps labs out of the folders that need none.

Each test worker has one real lab, and each test a `site` of its own on it.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from slurmgate.lab import Lab
from tests.support.forges import gitea as gitea_lab
from tests.support.forges import github as github_fake
from tests.support.kube.lab import KubeLab
from tests.support.nfs import disks
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

NO_LAB_FOLDERS = ("tests/unit", "tests/simulation")
SLURM_FIXTURES = {"lab", "make_lab"}
OTHER_LABS = {"kube", "gitea"}
LAB_MARKERS = {"slurm", "kubernetes", "nfs"}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked extended")
    parser.addoption("--lab-release", help="take the lab's Slurm from this Debian release")
    parser.addoption("--lab-accounting", action="store_true", help="give the lab slurmdbd")
    parser.addoption("--remote-disk", help="put each site's remote root in this folder")


def pytest_configure(config):
    if disk := config.getoption("--remote-disk"):
        if not os.path.isdir(disk):
            raise pytest.UsageError(f"There is no folder {disk}. For NFS, use scripts/nfs.")
        os.environ["REMOTE_DISK"] = disk


@pytest.hookimpl(tryfirst=True)  # before -m and -k, which would hide tests from the guard
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLURM_FIXTURES & set(item.fixturenames):
            item.add_marker("slurm")
        if item.path.is_relative_to(config.rootpath / "tests/nfs"):
            item.add_marker("nfs")
    _refuse_misplaced_tests(config, items)
    possible = {"extended": config.getoption("--all"), "nfs": disks.in_guest()}

    def wanted(item):
        return all(possible.get(marker.name, True) for marker in item.iter_markers())

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def _needs_no_lab(config, item):
    return any(item.path.is_relative_to(config.rootpath / folder) for folder in NO_LAB_FOLDERS)


def _refuse_misplaced_tests(config, items):
    """Fail the collection if a test in a no-lab folder asks for a lab."""
    misplaced = [
        item.nodeid
        for item in items
        if _needs_no_lab(config, item)
        and (
            OTHER_LABS & set(item.fixturenames)
            or LAB_MARKERS & {m.name for m in item.iter_markers()}
        )
    ]
    if misplaced:
        raise pytest.UsageError(
            f"Tests in {' and '.join(NO_LAB_FOLDERS)} may not use a lab. Move these to the folder "
            "of the lab that they need, such as tests/slurm:\n  " + "\n  ".join(misplaced)
        )


@pytest.fixture(autouse=True)
def _private_environment(monkeypatch, tmp_path):
    """No test sees the CI job that runs it, or touches the developer's own run records."""
    for name in os.environ:
        if name.startswith(("SLURMGATE_", "GITHUB_", "GITLAB_", "CI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path.with_name(f"{tmp_path.name}-state")))


@pytest.fixture
def open_folder():
    """Unlike tmp_path, short and within the reach of the lab's account."""
    folder = Path(tempfile.mkdtemp(prefix="lab-test-", dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def make_lab(pytestconfig):
    """`Lab.up`, with the Slurm version and accounting that this test run is for."""

    def make(**options):
        options.setdefault("release", pytestconfig.getoption("--lab-release"))
        options.setdefault("accounting", pytestconfig.getoption("--lab-accounting"))
        return Lab.up(**options)

    return make


@pytest.fixture(scope="session")
def lab(make_lab):
    with make_lab() as started:
        yield started


@pytest.fixture
def site(lab, tmp_path):
    with Site(lab, tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def kube():
    """A real Kubernetes. Mark its tests extended and kubernetes, so that workers share one."""
    if shared := os.environ.get("KUBE_LAB"):
        yield KubeLab(shared)
        return
    started = KubeLab.up()
    yield started
    started.down()


@pytest.fixture(scope="session")
def gitea():
    """A real Gitea. Each test makes a project of its own on it."""
    with gitea_lab.running() as started:
        yield started


@pytest.fixture
def github():
    with github_fake.running() as started:
        yield started
