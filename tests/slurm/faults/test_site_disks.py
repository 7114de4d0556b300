"""A shared disk that is slow, full, or of no use on the nodes."""

import errno
import os

import pytest

from tests.support.labs import eventually
from tests.support.outcomes import Hold
from tests.support.site_faults import admin, attempt_folder, cancel, root_on_tmpfs, run, running


def hide_after_exit(site, then):
    """Takes the artifact away before the controller can learn that the job has ended."""
    folder = attempt_folder(site)
    site.shim(
        "squeue",
        f"""$REAL "$@" || exit
        if [ -e {folder}/exit-0 ] && mkdir $STATE 2>/dev/null; then
            cd {folder}/work; mv late.txt $STATE/; ({then}) >/dev/null 2>&1 &
        fi""",
    )


@pytest.mark.parametrize("delay", [2, pytest.param(10, marks=pytest.mark.extended)])
def test_an_artifact_that_shows_late_is_waited_for(site, delay):
    hide_after_exit(site, f"sleep {delay}; mv $STATE/late.txt .")
    result = run(site, "echo here > late.txt", artifact=["*.txt"])

    assert (result.outcome, result.omitted) == ("passed", ())
    assert (site.output / "artifacts/late.txt").read_text() == "here\n"


def test_an_artifact_that_never_shows_is_named(site):
    hide_after_exit(site, "true")
    result = run(site, "echo here > late.txt", artifact=["late.txt"], disk_wait=1)

    assert "artifacts/late.txt" in [omission.path for omission in result.omitted]


def test_a_root_that_the_node_cannot_write_to_is_named(site):
    site.shim("sbatch", 'exec $REAL --hold "$@"')
    folder = attempt_folder(site)
    with running(site, "true") as future:
        eventually((folder / "note-answer-0").is_symlink)
        folder.chmod(0o500)
        admin(site, "scontrol", "release", site.jobs()[0]["id"])
        result = future.result()
    folder.chmod(0o700)

    assert result.outcome == "infrastructure"
    assert "writable" in result.reason
    assert "--remote-root" in result.reason


def test_a_noexec_root_is_named(site):
    with root_on_tmpfs(site, "size=8m,noexec"):
        result = run(site, "true")

    assert result.outcome == "infrastructure"
    assert "noexec" in result.reason


def test_a_tree_that_does_not_fit_is_not_submitted(site):
    site.repo.commit({"large": os.urandom(1 << 20).hex()})
    with root_on_tmpfs(site, "size=1m"):
        result = run(site, "true")
        assert not attempt_folder(site).exists()

    assert result.outcome == "infrastructure"
    assert "full" in result.reason
    assert not site.jobs()


def test_a_cancel_works_with_no_block_and_no_inode_left(site):
    hold = Hold(site)
    with root_on_tmpfs(site, "size=2m,nr_inodes=200"):
        run(site, hold.script, detach=True)
        hold.wait()
        for number in range(202):
            try:
                (site.root / f"filler-{number}").write_bytes(b"" if number else bytes(4 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        result = cancel(site)

    assert result.outcome == "cancelled", result.reason
    assert [job["state"] for job in site.jobs()] == ["CANCELLED"]
