"""With `scratch` the tree is on the node's disk, its results come back, and nothing is left."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.agents import ODD, alive, blob, folder, until

TREE = [blob(ODD, b"odd"), folder("core"), blob("core/run", b"#!/bin/sh\necho ran", b"100755")]
RED = '<testsuite><testcase name="t"><failure/></testcase></testsuite>'
HOLD = "echo part > r.xml; echo $PPID $$ held; exec sleep 600"


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "node disk").mkdir()
    return tmp_path / "node disk"


@pytest.fixture
def on_node(attempt, disk):
    def make(script, **changes):
        defaults = {"tree": TREE, "scratch": "${UNSET:-/}/$DISK", "max_file_size": 1000}
        made = attempt(script, **defaults | changes)
        made.environment = made.environment | {"DISK": str(disk)}
        return made

    return make


def left(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*"))


def held(made):
    """Start a job, and return its first process and the ids of its supervisor and workload."""
    guard = made.start()
    until(lambda: b"held" in made.log())
    return guard, *map(int, made.log().split()[:2])


def test_only_reports_and_artifacts_come_back(on_node, disk):
    script = "./run; pwd; stat -c %a ../..; mkdir -p d/e; cp run d/e; touch junk r.xml; exit 3"
    made = on_node(script, workdir="core", junit=["core/*.xml"], artifacts=["core/d"])
    assert not made.work.exists()

    assert made.finish() == 3

    ran, where, mode = made.log().decode().splitlines()
    assert (ran, Path(where).parents[2], mode) == ("ran", disk, "700")
    assert left(made.work) == ["core", "core/d", "core/d/e", "core/d/e/run", "core/r.xml"]
    assert os.access(made.work / "core/d/e/run", os.X_OK)
    assert (made.record()["files"], left(disk)) == (2, [])


def test_what_cannot_be_collected_looks_the_same_as_on_the_shared_disk(on_node, attempt, server):
    script = "ln -s /etc/passwd link.xml; ln -s /etc d; mkfifo pipe.xml; yes | head -999 > big.xml"
    patterns = ["*.xml", "d/passwd"]
    both = [on_node(script, junit=patterns), attempt(script, junit=patterns)]
    assert [made.finish() for made in both] == [0, 0]

    copied, shared = (server("find_files", made.work, patterns, 0)["files"] for made in both)
    assert copied == shared
    assert [kind for _, kind, _ in copied] == ["file", "symlink", "special"]
    assert not any((both[0].work / "big.xml").read_bytes())


def test_a_secret_is_masked_before_its_report_reaches_the_shared_disk(on_node):
    made = on_node('echo "<a>$KEY</a>" > r.xml', secrets={"KEY": "hunter22"}, junit=["r.xml"])
    assert made.finish() == 0
    assert (made.work / "r.xml").read_text() == "<a>***</a>\n"


def test_keep_tree_brings_all_of_it_back(on_node):
    made = on_node("touch new", keep_tree=True)
    assert made.finish() == 0
    assert left(made.work) == [ODD, "core", "core/run", "new"]


@pytest.mark.parametrize(
    ("script", "status", "cause"),
    [("true", 143, "node_error"), ("exit 3", 3, "exited"), (f"echo '{RED}' > r.xml", 0, "exited")],
)
def test_a_failed_copy_is_no_pass_and_no_reason_to_retry_a_failure(on_node, script, status, cause):
    fill = "head -c 900000 /dev/zero > big; prlimit --pid $PPID --fsize=9000"  # as a quota would
    made = on_node(f"{fill}; {script}", junit=["*.xml"], artifacts=["big"], max_file_size=1 << 20)
    assert (made.finish(), made.record()["cause"]) == (status, cause)
    assert "big" not in left(made.work)


def test_after_term_the_reports_so_far_come_back(on_node, disk):
    made = on_node(HOLD, junit=["r.xml"])
    guard, _, workload = held(made)
    guard.terminate()

    assert (guard.wait(), made.record()["cause"]) == (143, "signal")
    assert (made.work / "r.xml").read_text() == "part\n"
    assert (left(disk), alive(workload)) == ([], False)


@pytest.mark.parametrize("victim", ["guard", "supervisor"])
def test_either_process_cleans_up_if_the_other_is_killed(on_node, disk, victim):
    guard, supervisor, workload = held(on_node(HOLD))
    os.kill(guard.pid if victim == "guard" else supervisor, signal.SIGKILL)

    assert guard.wait() == -signal.SIGKILL
    until(lambda: not alive(supervisor))
    assert (left(disk), alive(workload)) == ([], False)


def test_the_next_job_removes_what_a_killed_one_left_and_nothing_else(on_node, disk):
    held(on_node(HOLD))
    (disk / "slurmgate-elsewhere-0123456789abcdef/work").mkdir(parents=True)
    others = set(disk.iterdir())
    guard, *below = held(on_node(HOLD))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in (guard.pid, *below) if number == signal.SIGSTOP else (*below, guard.pid):
            os.kill(pid, number)
    until(lambda: not any(map(alive, (guard.pid, *below))))
    assert len(set(disk.iterdir()) - others) == 1

    assert on_node("true").finish() == 0
    assert set(disk.iterdir()) == others


@pytest.mark.parametrize(
    ("scratch", "mode", "words"),
    [
        ("$UNSET/tmp", 0o700, "$UNSET is not set in the job"),
        ("${UNSET:-tmp}", 0o700, "tmp is not an absolute path"),
        ("$DISK/absent", 0o700, "absent: No such file or directory"),
        ("$DISK", 0o777, "lacks the sticky bit"),
    ],
)
def test_an_unusable_folder_is_named(on_node, disk, scratch, mode, words):
    disk.chmod(mode)
    made = on_node("echo ran", scratch=scratch)

    assert (made.finish(), made.record()["cause"], made.log()) == (143, "node_error", b"")
    assert words in made.record()["detail"]


def test_a_job_that_was_given_two_nodes_refuses(on_node):
    made = on_node("echo ran")
    made.environment |= {"SLURM_JOB_NUM_NODES": "2"}
    assert (made.finish(), made.record()["cause"], made.log()) == (143, "refused", b"")
