"""`--worktree` at the gate, and the warning without it."""

import json

import pytest

from tests.support.runner import Runner

DRY_RUN = ("run", "--dry-run", "--ssh-host", "login.invalid")


@pytest.fixture
def runner(tmp_path):
    with Runner(tmp_path) as made:
        yield made


def test_it_needs_no_other_flag_where_branches_are_listed(runner):
    runner.configure('[source]\nbranches = ["main"]\n')
    runner.cli("validate", expect=3)

    source = json.loads(runner.cli("validate", "--worktree", "--json").stdout)

    assert (source["admission"], source["sha"]) == ("worktree", runner.repo.head)


def test_it_is_refused_with_any_commit(runner):
    head = runner.repo.head
    for flag in (f"--source-sha={head}", "--source-dir=.", "--source-branch=main"):
        refusal = runner.cli("validate", "--worktree", flag, expect=2).text
        assert flag.partition("=")[0] in refusal
    runner.cli("validate", "--worktree", "--allow-unreviewed", "--controller-sha", head, expect=3)
    runner.cli("validate", "--worktree", env={"GITHUB_SHA": head}, expect=3)


def test_the_warning_comes_only_when_edits_are_left_behind(runner):
    def said(*flags):
        return runner.cli(*DRY_RUN, *flags, "--", "true").text

    assert "Only the commit" not in said()

    (runner.repo.path / "README").write_text("edited")
    assert "such as 'README'. Only the commit is staged; --worktree runs" in said()
    assert "Only the commit" not in said("--worktree")

    (runner.repo.git_dir / "index").write_text("damaged")
    assert "cannot tell whether there are uncommitted changes" in said()
