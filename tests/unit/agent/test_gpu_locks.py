"""The lock folder, where any account may have been first."""

import os
import stat

import pytest

from slurmgate.agent import locks


@pytest.fixture
def folder(tmp_path):
    yield str(tmp_path / "locks")
    for ticket in ("one", "two"):
        locks.unlock_gpus(ticket)


def test_it_takes_all_or_none(folder):
    assert locks.lock_gpus(folder, ["a", "b", "c"], 2, "one") == ["a", "b"]
    assert locks.lock_gpus(folder, ["a", "b", "c"], 2, "two") == []
    assert locks.inspect_locks(folder, ["a", "b", "c"]) == {"a": "held", "b": "held", "c": "free"}

    locks.unlock_gpus("one")

    assert locks.lock_gpus(folder, ["a", "b", "c"], 3, "two") == ["a", "b", "c"]


def test_a_strict_umask_shuts_nobody_out(folder):
    before = os.umask(0o077)
    try:
        locks.lock_gpus(folder, ["../a"], 1, "one")
    finally:
        os.umask(before)

    modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (folder, f"{folder}/___a.lock")]
    assert modes == [0o1777, 0o444]


@pytest.mark.parametrize(
    "plant",
    [os.symlink, os.link, lambda _, path: os.mkfifo(path), lambda _, path: os.mkdir(path)],
    ids=["symlink", "hard link", "fifo", "folder"],
)
def test_an_odd_file_costs_one_gpu_and_changes_nothing_else(folder, tmp_path, plant):
    private = tmp_path / "private"
    private.touch(0o600)
    os.mkdir(folder)
    plant(private, f"{folder}/a.lock")

    assert locks.lock_gpus(folder, ["a", "b"], 1, "one") == ["b"]
    assert "a.lock: " in locks.inspect_locks(folder, ["a"])["a"]
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_a_folder_that_is_a_link_or_that_anyone_can_empty_is_refused(folder, tmp_path):
    os.symlink(tmp_path, folder)
    with pytest.raises(NotADirectoryError):
        locks.inspect_locks(folder, ["a"])

    os.unlink(folder)
    os.mkdir(folder)
    os.chmod(folder, 0o777)
    with pytest.raises(PermissionError, match="1777"):
        locks.inspect_locks(folder, ["a"])
