"""Nothing that a checkout, the user or the environment configures has any effect."""

import os
import tempfile

import pytest

from slurmgate.model.errors import InputError, RefusedError
from slurmgate.source import list_tree, open_controller
from slurmgate.source.git import EMPTY
from tests.support.repos import Repo
from tests.unit.source.helpers import admitted, children, files_of, listed, loose_file


def snapshot(*folders):
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {path: path.lstat().st_mtime_ns for path in paths}


def test_trapped_checkouts_are_only_read(tmp_path, repo, monkeypatch):
    repo.commit({"slurmgate.toml": "true"})
    repo.add_lfs_file("big", b"large")
    repo.add_submodule("lib", Repo.create(tmp_path / "lib", {"inner": "inner"}))
    sha, expected, canary = repo.head, files_of(listed(repo)), tmp_path / "canary"
    controller = repo.clone(tmp_path / "controller")
    for checkout in (Repo(repo.path / "lib"), repo, controller):
        checkout.booby_trap(canary)
        os.utime(next(checkout.path.glob("[Ri]*")), (1, 1))  # Makes git compare the content.
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    before, processes = snapshot(tmp_path, EMPTY), children()

    for checkout in (controller, repo):
        opened = open_controller(checkout.path, sha, sha)
        assert opened.read("slurmgate.toml", 100) == b"true"
    source = admitted(controller, source_dir=repo.path, branches=["main"])
    assert files_of(list_tree(source)) == expected

    assert not canary.exists()
    assert snapshot(tmp_path, EMPTY) == before
    assert children() <= processes
    controller.git("status")
    assert canary.exists(), "the traps work on ordinary git"


def test_a_promisor_remote_is_not_asked_for_a_missing_object(tmp_path, repo):
    blob, canary = repo.git("rev-parse", "HEAD:README.md"), tmp_path / "canary"
    repo.booby_trap(canary)
    loose_file(repo, blob).unlink()
    with pytest.raises(RefusedError, match=r"'README\.md' is missing"):
        listed(repo)
    assert not canary.exists()


def test_the_environment_is_ignored(tmp_path, repo, monkeypatch):
    canary = tmp_path / "canary"
    (tmp_path / ".gitconfig").write_text(f"[trace2]\nnormalTarget = {canary}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    for name in ("GIT_TRACE", "GIT_DIR", "GIT_COMMON_DIR", "GIT_CONFIG_COUNT", "GIT_INDEX_FILE"):
        monkeypatch.setenv(name, str(canary))
    assert files_of(listed(repo)) == {b"README.md": b"A project.\n"}
    assert not canary.exists()


def test_git_is_never_taken_from_the_checkout(repo, monkeypatch):
    repo.commit({"git": "#!/bin/sh\n"}, executable=["git"])
    monkeypatch.chdir(repo.path)
    monkeypatch.setenv("PATH", ".:")
    with pytest.raises(InputError, match="Install git"):
        admitted(repo)
