"""A workload starts on the whole commit or not at all, and its tree goes when it is done."""

import os
import shutil

import pytest

from tests.support.agents import ODD, blob, folder, until

TREE = [
    blob(ODD, b"odd"),
    blob("link", b"nowhere\xff", b"120000"),
    folder("tests"),
    blob("tests/empty", b""),
    blob("tests/red", b"exit 1"),
]


def replace(path, make):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    make(path)


def cut_last_entry(made):
    path = made.folder / "manifest"
    path.write_bytes(path.read_bytes().rpartition(b"\0")[0])
    (made.work / "tests/red").unlink()


DAMAGE = {
    "tests/red is missing": lambda made: (made.work / "tests/red").unlink(),
    "tests/empty is missing": lambda made: (made.work / "tests/empty").unlink(),
    "tests is missing": lambda made: shutil.rmtree(made.work / "tests"),
    "/work/ is missing": lambda made: shutil.rmtree(made.work),
    "tests/red has 0 bytes, not 6": lambda made: (made.work / "tests/red").write_text(""),
    "link has 1 bytes, not 8": lambda made: replace(
        made.work / "link", lambda p: p.symlink_to("x")
    ),
    "tests/empty is another kind of file": lambda made: replace(
        made.work / "tests/empty", os.mkfifo
    ),
    "tests/new is not in the commit": lambda made: (made.work / "tests/new").touch(),
    "missing or damaged": lambda made: (made.folder / "manifest").unlink(),
    "or damaged": cut_last_entry,
}


def left(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*"))


@pytest.mark.parametrize("words", DAMAGE)
def test_a_tree_that_changed_in_the_queue_is_never_run(attempt, words):
    made = attempt("echo ran", tree=TREE)
    DAMAGE[words](made)

    assert (made.finish(), made.record()["cause"], made.log()) == (143, "node_error", b"")
    assert made.record()["detail"].endswith(words)


@pytest.mark.parametrize("shards", [1, 2])
def test_the_check_needs_no_source_cache(attempt, root, shards):
    made = attempt("cat tests/red", tree=TREE, shards=shards)
    shutil.rmtree(root / "sources")
    if shards == 1:
        (made.work / ".nfs0001").touch()

    assert (made.finish(), made.log()) == (0, b"exit 1")


PACKED_DAMAGE = {
    "purged": lambda segment: segment.unlink(),
    "emptied": lambda segment: segment.write_bytes(b""),
    "same size": lambda segment: segment.write_bytes(
        segment.read_bytes().replace(b"exit 1", b"exit 0")
    ),
}


@pytest.mark.parametrize("damage", PACKED_DAMAGE)
def test_packed_files_that_changed_in_the_queue_are_never_run(attempt, damage):
    made = attempt("echo ran", tree=TREE, shards=2)
    (segment,) = (made.folder / "sources").iterdir()
    PACKED_DAMAGE[damage](segment)

    assert (made.finish(), made.record()["cause"], made.log()) == (143, "node_error", b"")
    assert made.record()["detail"].endswith("its packed files are missing or damaged")
    assert not (made.folder / "work-0").exists()


LEAVES_FILES = "mkdir -p a/b c; touch a/b/r.xml a/b/junk c/junk log; chmod -R a-w .; exit 3"


def test_each_shards_tree_goes_when_it_is_done(attempt):
    made = attempt(LEAVES_FILES, tree=TREE, shards=3, junit=["**/*.xml"], artifacts=["log"])
    for shard in range(3):
        assert made.finish(shard=shard) == 3
        assert left(made.folder / f"work-{shard}") == ["a", "a/b", "a/b/r.xml", "log"]
        assert made.record(shard)["files"] == 2


@pytest.mark.parametrize("artifacts", [[], ["absent"]])
def test_a_shard_with_nothing_to_collect_leaves_no_tree(attempt, artifacts):
    made = attempt(LEAVES_FILES, tree=TREE, shards=2, artifacts=artifacts)
    assert made.finish() == 3
    assert not [name for name in os.listdir(made.folder) if name.startswith(("work", "."))]


def test_keep_tree_keeps_each_shards(attempt):
    made = attempt("true", tree=TREE, shards=2, keep_tree=True)
    assert made.finish() == 0
    assert left(made.folder / "work-0") == sorted(os.fsdecode(entry[1]) for entry, _ in TREE)


IMAGE = {"runtime": "apptainer", "name": None, "reuse": None, "mounts": [], "gpus": False}


def building(attempt, shards):
    """An attempt whose shard 0 is in the middle of a build, and that shard's process."""
    build = ["sh", "-c", "echo building; while kill -0 $PPID; do sleep 0.2; done"]
    made = attempt("true", shards=shards, image=IMAGE | {"build": build})
    builder = made.start()
    until(lambda: b"\nbuilding" in made.log())
    return made, builder


def test_no_shard_waits_for_a_builder_that_has_died(attempt):
    made, builder = building(attempt, shards=3)
    waiter = made.start(shard=1)
    until(lambda: b"waiting for shard 0" in made.log(1))
    builder.kill()
    builder.wait()
    os.utime(made.folder / "building", (1, 1))  # in place of the wait

    assert [waiter.wait(), made.finish(shard=2)] == [143, 143]
    for shard in (1, 2):
        assert made.record(shard)["cause"] == "node_error"
        assert "shard 0 was building the image" in made.record(shard)["detail"]


def test_a_builder_that_prints_nothing_still_shows_that_it_lives(attempt):
    made, _ = building(attempt, shards=2)
    os.utime(made.folder / "building", (1, 1))
    until(lambda: (made.folder / "building").stat().st_mtime > 1)
