"""Whatever a workload built can be removed, and nothing else goes with it."""

import concurrent.futures
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from slurmgate.agent import files

NOBODY = 65534


def nest(top, depth, name="d", mode=0o700, outside="/nonexistent"):
    """Each folder holds the next, a file and a link."""
    os.mkdir(top)
    here = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=here)
        os.close(os.open("file", os.O_CREAT, dir_fd=here))
        os.symlink(outside, "link", dir_fd=here)
        below = os.open(name, os.O_RDONLY, dir_fd=here)
        os.fchmod(here, mode)
        os.close(here)
        here = below
    os.close(here)


@pytest.fixture(autouse=True)
def nothing_deep_stays(root):
    yield
    subprocess.run(["rm", "-rf", root], check=True)  # pytest could not remove it


@pytest.mark.parametrize(
    "name",
    [pytest.param("d", marks=pytest.mark.extended), "d" * 200],
    ids=["short names", "past PATH_MAX"],
)
def test_any_depth_is_walked_and_removed(server, root, name):
    (root / "outside").mkdir()
    (root / "outside/kept").touch()
    nest(root / "tree", 1200, name, outside=root / "outside")
    (root / "tree/a.xml").touch()

    assert ["a.xml", "file", 0] in server("find_files", root / "tree", ["**/*.xml"], 0)["files"]
    server("remove", root / "tree")

    assert os.listdir(root) == ["outside"]
    assert os.listdir(root / "outside") == ["kept"]


def test_a_deep_path_can_be_missing(root):
    assert not files.exists(files.wire(str(root)) + "/d" * 1200)


@pytest.mark.parametrize("mode", [0o500, 0o300, 0o600, 0])
def test_an_owner_removes_folders_that_are_shut(mode):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other accounts
        os.chmod(folder, 0o777)
        if not (child := os.fork()):
            try:
                if os.getuid() == 0:
                    os.setuid(NOBODY)
                nest(f"{folder}/tree", 20, mode=mode)
                files.remove(f"{folder}/tree")
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert list(Path(folder).iterdir()) == []


def test_several_remove_the_same_tree_at_once(root):
    nest(root / "tree", 1200)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(files.remove, [files.wire(str(root / "tree"))] * 4))
    assert os.listdir(root) == []


def test_a_folder_that_is_moved_away_does_not_lead_to_its_new_neighbours(root, monkeypatch):
    (root / "tree/inner").mkdir(parents=True)
    (root / "tree/inner/file").touch()
    (root / "elsewhere").mkdir()
    unlink = os.unlink

    def move_and_unlink(name, dir_fd):
        (root / "tree/inner").rename(root / "elsewhere/inner")
        unlink(name, dir_fd=dir_fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", move_and_unlink)
        files.remove(files.wire(str(root / "tree")))

    assert os.listdir(root) == ["elsewhere"]
    assert os.listdir(root / "elsewhere") == ["inner"]
