import os
import subprocess

import pytest

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.source import open_controller
from tests.support import conda
from tests.support.repos import Repo
from tests.unit.source.helpers import admitted, files_of, listed, raw_tree, store

OTHER = "1" * 40
README = b"A project.\n"


def pinned(repo):
    return open_controller(repo.path, repo.head, None)


@pytest.fixture(params=["commit", "work tree"])
def read(request, repo):
    def read(path, limit=100):
        sha = repo.head if request.param == "commit" else None
        return open_controller(repo.path, sha, None).read(path, limit)

    return read


def test_identity(repo):
    head = repo.head
    for flag, ci, sha in [(None, None, None), (head, None, head), (None, head, head), (head,) * 3]:
        controller = open_controller(repo.path, flag, ci)
        assert (controller.sha, controller.head, controller.root) == (sha, head, repo.path)
    for flag, ci in [(OTHER, None), (None, OTHER), (head, OTHER), (OTHER, head), (OTHER, OTHER)]:
        with pytest.raises(RefusedError, match=OTHER):
            open_controller(repo.path, flag, ci)


@pytest.mark.parametrize("sha", ["", "HEAD", "abc1234", "A" * 40, OTHER + "\n", "1" * 41])
def test_malformed_shas(tmp_path, sha):
    for flag, ci in [(sha, None), (None, sha)]:
        with pytest.raises(InputError, match="full lowercase"):
            open_controller(tmp_path, flag, ci)


def test_folders_without_a_usable_repository(tmp_path, repo):
    with pytest.raises(InputError, match="not in a git repository"):
        open_controller(tmp_path, None, None)
    with pytest.raises(InputError, match="not a folder"):
        open_controller(tmp_path / "absent", None, None)
    (repo.path / "inner").mkdir()
    (repo.path / "inner/.git").write_text("gitdir: gone\n")
    with pytest.raises(InputError, match="does not lead"):
        open_controller(repo.path / "inner", None, None)
    repo.git("checkout", "-q", "--orphan", "unborn")
    with pytest.raises(InputError, match="no commit"):
        admitted(repo)
    (repo.path / ".git/HEAD").write_text("ref: ../../elsewhere\n")
    with pytest.raises(InputError, match="damaged"):
        open_controller(repo.path, None, None)


@pytest.mark.parametrize(
    "layout", ["subfolder", "worktree", "submodule", "bare", "shared", "packed", "foreign"]
)
def test_layouts(tmp_path, repo, layout):
    head, start = repo.head, None
    root = tmp_path / "other"
    if layout == "subfolder":
        root, start = repo.path, repo.path / "a/b"
        start.mkdir(parents=True)
    elif layout == "worktree":
        repo.git("worktree", "add", "-q", "--detach", root)
        repo.commit({"README.md": "moved on"})
    elif layout == "submodule":
        Repo.create(root).add_submodule("inner", repo)
        root /= "inner"
    elif layout in ("bare", "shared"):
        repo.git("clone", "-q", f"--{layout}", ".", root)
    elif layout == "packed":
        repo.clone(root).git("gc", "-q")
    else:
        if os.getuid():
            pytest.skip("only root can give a checkout away")
        repo.clone(root)
        subprocess.run(["chown", "-R", "12345", root], check=True)
    for sha in (None, head):
        controller = open_controller(start or root, sha, None)
        assert (controller.root, controller.head) == (root, head)
        assert controller.read("README.md", 100) == README
    assert files_of(listed(Repo(root))) == {b"README.md": README}


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_reftable(tmp_path, algorithm, monkeypatch):
    origin = Repo.create(tmp_path / "origin", algorithm=algorithm)
    if [int(part) for part in origin.git("version").split()[2].split(".")[:2]] < [2, 45]:
        monkeypatch.setenv("PATH", f"{conda.require('git>=2.45')}:{os.environ['PATH']}")
    origin.git("clone", "-q", "--ref-format=reftable", ".", tmp_path / "clone")
    clone, linked = Repo(tmp_path / "clone"), Repo(tmp_path / "linked")
    clone.git("worktree", "add", "-q", "-b", "side", linked.path)
    side = linked.commit({"new": "x"})
    assert open_controller(linked.path, side, None).read("new", 1) == b"x"
    assert admitted(clone, branches=["absent", "main"]).sha == origin.head


def test_pinned_reads_ignore_the_work_tree(repo):
    (repo.path / "README.md").write_text("edited")
    (repo.path / "new").write_text("new")
    assert pinned(repo).read("README.md", 100) == README
    assert pinned(repo).read("new", 100) is None
    assert open_controller(repo.path, None, None).read("README.md", 100) == b"edited"


def test_reading(tmp_path, repo, read):
    repo.commit({"ci/é t.sh": "12345", "empty": ""})
    repo.add_symlink("a/folder", "../ci")
    repo.add_symlink("link", "a/folder/../a/folder/é t.sh")
    repo.add_symlink("dangling", "nothing")
    repo.add_submodule("vendor/tools", Repo.create(tmp_path / "tools"))
    assert read("link", 5) == read("./ci//é t.sh") == b"12345"
    assert read("vendor/tools/README.md") == README
    assert read("empty") == b""
    assert read("absent") is read("dangling") is read("empty/below") is None
    with pytest.raises(InputError, match="larger than 4 B"):
        read("link", 4)
    with pytest.raises(InputError, match="not a regular file"):
        read("ci")


def test_reading_never_leaves_the_repository(tmp_path, repo, read):
    (tmp_path / "outside").write_text("outside")
    repo.add_symlink("up", "../outside")
    repo.add_symlink("absolute", tmp_path / "outside")
    repo.add_symlink("loop", "loop")
    for path in ("up", "absolute", "../outside", "x/../../outside", str(tmp_path / "outside")):
        with pytest.raises(InputError, match="out of the repository"):
            read(path)
    for path in ("loop", "a\0b", "a" * 5000):
        with pytest.raises(InputError):
            read(path)


@pytest.mark.parametrize("altered", ["blob", "tree"])
def test_altered_config_is_refused(repo, altered):
    repo.commit({"ci/config": "true"})
    controller = pinned(repo)
    if altered == "blob":
        store(repo, "blob", b"evil", oid=repo.git("rev-parse", "HEAD:ci/config"))
    else:
        entry = (b"100644", b"config", store(repo, "blob", b"evil"))
        raw_tree(repo, entry, oid=repo.git("rev-parse", "HEAD:ci"))
    with pytest.raises(RefusedError, match="does not match its id"):
        controller.read("ci/config", 100)
