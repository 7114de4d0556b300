"""`--worktree` on every back end."""


def test_what_is_on_disk_runs_and_is_not_evidence_for_the_commit(target):
    repo = target.repo
    sha = repo.commit({"check": "exit 0\n", "gone": "", ".gitignore": "ignored\n"})
    (repo.path / "check").write_text("#!/bin/sh\nls; cat link; exit 5\n")
    (repo.path / "check").chmod(0o755)
    (repo.path / "gone").unlink()
    (repo.path / "ignored").write_text("")
    (repo.path / "new").write_text("untracked\n")
    (repo.path / "link").symlink_to("new")

    if not target.takes_worktree:  # behind `serve`, only what the forge has can run
        assert "cannot honour --worktree" in target.run("./check", "--worktree", expect=2).text
        assert not target.jobs()
        return

    target.run("./check", "--worktree", expect=1)

    seen = set(target.log().split()) - {"slurmgate.toml"}
    assert seen == {"README", "check", "link", "new", "untracked"}
    repo.git("add", "--all")
    tree, source = repo.git("write-tree"), target.result()["source"]
    assert (source["admission"], source["sha"], source["tree"]) == ("worktree", sha, tree)
    assert tree in (target.output / "summary.md").read_text()
    verify = ("verify", target.output, "--allow-unsigned", "--source-sha", sha)
    assert "unreviewed work tree" in target.cli(*verify, expect=3).text
    assert tree in target.cli(*verify, "--allow-unreviewed", expect=1).text
