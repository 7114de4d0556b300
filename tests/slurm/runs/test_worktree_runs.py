"""A work tree under repeats and retries."""

import random

import pytest

from tests.support.labs import eventually
from tests.support.site import Site
from tests.support.site_faults import admin


def test_the_same_tree_attaches_and_another_is_refused(site):
    output, scratch = site.repo.path / "out", site.folder / "scratch"
    scratch.mkdir()
    site.env["TMPDIR"] = str(scratch)
    (site.repo.path / "README").write_text("edited\n")

    for _ in range(2):
        site.run("cat README", "--worktree", output=output)
    assert (site.log(output), len(site.jobs())) == ("edited\n", 1)

    (site.repo.path / "README").write_text("edited again\n")
    assert "request" in site.run("cat README", "--worktree", output=output, expect=3).text
    assert not list(scratch.iterdir())


def test_only_what_changed_is_sent(site):
    site.repo.commit({"large": random.Random(0).randbytes(1 << 20)})
    site.run("true")
    before = set(site.root.rglob("*.segment"))
    (site.repo.path / "README").write_text("edited\n")

    site.run("test -s large", "--worktree", key=f"{site.key}b", output=site.folder / "second")

    [sent] = set(site.root.rglob("*.segment")) - before
    assert sent.stat().st_size < 1000


@pytest.mark.extended
def test_a_retry_stages_the_tree_of_the_first_attempt(make_lab, tmp_path):
    with make_lab(slurm_conf=["ReturnToService=0"]) as lab, Site(lab, tmp_path) as site:
        readme, first = site.repo.path / "README", site.root.with_suffix(".first")
        readme.write_text("at the start\n")
        script = f"cat README; if mkdir {first} 2>/dev/null; then sleep 600; fi"
        command = site.start(script, "--worktree", "--retries=1", "--partition=compute-0")
        eventually(first.exists)

        readme.write_text("meanwhile\n")
        for segment in site.root.rglob("*.segment"):  # so that all must be read and sent again
            segment.unlink()
        admin(site, "scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=broken")
        command.wait(0)

        assert (site.log(), len(site.result()["earlier_attempts"])) == ("at the start\n", 1)
