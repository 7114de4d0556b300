"""What one host writes, another reads at once, whatever its client has cached."""

import concurrent.futures
import os
import secrets
import stat

import pytest

from slurmgate.agent import artifacts, files, locks, watching
from tests.support.nfs.disks import MOUNT_OPTIONS, SERVER, SHARED, seen_by

ROUNDS = 10  # so that several changes fall into one tick of the server's clock
NOBODY = 65534


@pytest.fixture(params=MOUNT_OPTIONS)
def folder(request):
    path = SHARED / request.param / secrets.token_hex(4)
    seen_by(SERVER, path).mkdir()
    return path


@pytest.fixture
def here(folder):
    return seen_by("n1", folder)


@pytest.fixture
def there(folder):
    return seen_by("n2", folder)


def test_a_watch_sees_every_record(here, there):
    for shard in range(ROUNDS):
        watching.watch(str(here), "", 0, 0)
        files.store(f"{there}/exit-{shard}", b"{}")
        assert watching.watch(str(here), "", 0, 0)["values"][f"exit-{shard}"] == "{}"


@pytest.mark.parametrize("neighbours", [0, 1500])
def test_a_name_that_was_missing_is_found(folder, here, there, neighbours):
    for number in range(neighbours):  # too many for the first answer to a listing
        (seen_by(SERVER, folder) / f"{number:0200}").touch()
    for number in range(ROUNDS):
        assert files.read_mark(f"{here}/stop-{number}") is None
        files.mark(f"{there}/stop-{number}", "cancel")
        assert files.read_mark(f"{here}/stop-{number}") == "cancel"


def test_a_file_is_found_below_a_folder_that_was_missing(here, there):
    for number in range(ROUNDS):
        with pytest.raises(FileNotFoundError):
            files.read(f"{here}/{number}/below/file", 10)
        (there / f"{number}/below").mkdir(parents=True)
        (there / f"{number}/below/file").write_text("data")
        assert files.read(f"{here}/{number}/below/file", 10) == b"data"


def test_a_file_that_has_grown_has_its_new_size(here, there):
    (there / "artifact").write_bytes(b"x" * 5)
    assert list(artifacts.walk(str(here), ["*"])) == [("artifact", "file", 5)]
    (there / "artifact").write_bytes(b"x" * 5000)
    assert list(artifacts.walk(str(here), ["*"])) == [("artifact", "file", 5000)]


def test_a_file_that_was_missing_is_removed(folder, here, there):
    files.remove(f"{here}/secrets")
    (there / "secrets").touch()
    files.remove(f"{here}/secrets")
    assert os.listdir(seen_by(SERVER, folder)) == []


def test_two_hosts_remove_the_same_tree_at_once(folder, here, there):
    for branch in "abc":
        seen_by(SERVER, folder).joinpath("tree", *branch * 40).mkdir(parents=True)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(files.remove, [f"{here}/tree", f"{there}/tree"]))
    assert os.listdir(seen_by(SERVER, folder)) == []


def as_another_account(action):
    """What the action returns, or else the error, as text."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.setuid(NOBODY)
            os.write(writer, repr(action()).encode())
        except OSError as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader) as answer:
        return answer.read()


def test_gpu_locks_hold_between_accounts(here):
    folder, gpus = f"{here}/locks", ["a", "b"]
    assert locks.inspect_locks(folder, gpus) == {"a": "free", "b": "free"}
    try:
        assert locks.lock_gpus(folder, gpus, 1, "one") == ["a"]
        assert locks.inspect_locks(folder, gpus) == {"a": "held", "b": "free"}
        assert as_another_account(lambda: locks.lock_gpus(folder, gpus, 1, "two")) == "['b']"
    finally:
        locks.unlock_gpus("one")
    assert locks.inspect_locks(folder, ["a"]) == {"a": "free"}


def test_a_read_only_lock_file_on_nfs_4_is_named_until_its_owner_opens_it_up():
    folder = SHARED / "nfs4" / secrets.token_hex(4)
    locks.inspect_locks(str(folder), ["a"])
    (folder / "a.lock").chmod(0o444)

    def lock():
        return locks.lock_gpus(str(folder), ["a"], 1, "one")

    assert f"Permission denied: '{folder}/a.lock'" in as_another_account(lock)
    assert lock() == ["a"]
    locks.unlock_gpus("one")
    assert stat.S_IMODE((folder / "a.lock").stat().st_mode) == 0o666
