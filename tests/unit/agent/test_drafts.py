"""Staging and publishing, beside other commands and after an agent's death."""

import os
from pathlib import Path

import pytest

from slurmgate.agent import staging
from tests.support.agents import RefusedError, Server, blob, send, until

FILES = [blob(f"file-{n:04}", b"") for n in range(500)]
CONTENTS = {"job.json": "{}", "script": "true"}


@pytest.fixture
def run(server, root):
    server("create_run", root, "key", None, payload=b"{}")
    return root / "runs/key"


def stage(server, root, run, *owner, tree=FILES[:3]):
    name, _ = send(server, root, tree)
    return Path(server("materialize", root, name, run, None, *owner)["folder"])


def hidden(run):
    return sorted(run.glob(".*"))


def test_pruning_one_attempt_spares_the_draft_of_the_next(server, attempt, root):
    first = attempt("true")
    draft = stage(server, root, first.run)
    server("prune", first.folder, 1, [])
    server("publish_attempt", draft, first.run / "attempt-2", CONTENTS)

    assert len(os.listdir(first.run / "attempt-2/work")) == 3


def test_pruning_clears_what_is_of_no_use_to_anyone(server, attempt):
    made = attempt("true")
    for name in (".staging-1-a-b", ".staging-0123456789abcdef", ".old-1", "attempt-1/.old-1"):
        (made.run / name / "work").mkdir(parents=True)
    server("prune", made.folder, 1, None)

    assert hidden(made.run) == hidden(made.folder) == []


def test_no_id_is_given_for_a_tree_that_lost_a_file_while_it_was_written(
    server, root, run, monkeypatch
):
    name, _ = send(server, root, [*FILES[:3], blob("link", b"target", b"120000")])
    symlink = os.symlink

    def purging(target, path):
        os.unlink(os.path.dirname(path) + b"/file-0000")
        symlink(target, path)

    monkeypatch.setattr(os, "symlink", purging)
    with pytest.raises(OSError, match="file-0000 is missing"):
        staging.materialize(str(root), name, str(run))
    assert hidden(run) == []


def test_each_kill_during_staging_leaves_no_more_than_one_draft(server, environment, root, run):
    name, _ = send(server, root, FILES)
    for _ in range(3):
        before, doomed = set(hidden(run)), Server(environment)
        doomed.ask("materialize", root, name, run, None, "me")
        until(lambda known=before: set(run.glob(".staging-*")) - known)
        doomed.process.kill()
        doomed.close()
        assert len(hidden(run)) == 1
    draft = stage(server, root, run, "me")

    assert hidden(run) == [draft]


def test_the_first_to_publish_clears_the_other_drafts_and_their_owners_carry_on(server, root, run):
    first, second = stage(server, root, run, "first"), stage(server, root, run, "second")
    assert hidden(run) == [first, second]
    server("publish_attempt", first, run / "attempt-1", CONTENTS)
    assert hidden(run) == []
    late = stage(server, root, run, "late")
    for draft in (first, second, late):
        server("publish_attempt", draft, run / "attempt-1", {"job.json": "other"})

    assert hidden(run) == []
    assert (run / "attempt-1/job.json").read_text() == "{}"
    assert len(os.listdir(run / "attempt-1/work")) == 3


@pytest.mark.parametrize("suffix", ["", "-renamed"])
def test_publishing_is_repeated_from_wherever_it_was_cut_short(server, root, run, suffix):
    draft = stage(server, root, run)
    (draft / "agent.py").write_text("half of")
    (draft / "job.json").write_text("{")
    draft.rename(f"{draft}{suffix}")
    server("publish_attempt", draft, run / "attempt-1", CONTENTS)

    assert (run / "attempt-1/job.json").read_text() == "{}"
    assert "launch(" in (run / "attempt-1/agent.py").read_text()
    assert len(os.listdir(run / "attempt-1/work")) == 3
    assert hidden(run) == []


def test_a_draft_that_is_gone_is_not_published(server, run):
    with pytest.raises(RefusedError):
        server("publish_attempt", run / ".staging-1-a-b", run / "attempt-1", CONTENTS)
    assert not (run / "attempt-1").exists()
