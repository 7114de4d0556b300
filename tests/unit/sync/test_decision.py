"""What a pass starts, cancels, posts and forgets."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.model.result import Outcome, Result, SuiteResult
from slurmgate.sync import decision, wording
from slurmgate.sync.values import Entry, SuiteState, Target, Wishes

SHA, OTHER = "a" * 40, "b" * 40
TIP = Target(repository="git.example.org/org/app", sha=SHA, branch="main")
PULL = evolve(TIP, branch=None, pull_request=7, comment=10)
AGAIN = evolve(PULL, comment=11)


def entry(target=PULL, state="pending", at=0.0, suites=("unit",), **fields):
    states = dict.fromkeys(suites, SuiteState(state, ""))
    return Entry(target=target, created_at=at, config=SHA, suites=states, to_run=suites, **fields)


def result(outcome, **fields):
    return Result(run_key="k", outcome=outcome, reason="Why.", backend="slurm", **fields)


def test_only_what_has_no_entry_is_due_and_branches_go_first():
    assert decision.due(Wishes(targets=(PULL, TIP, TIP)), []) == [TIP, PULL]
    assert decision.due(Wishes(targets=(PULL, TIP)), [entry(PULL, ended=True)]) == [TIP]
    assert decision.due(Wishes(targets=(AGAIN,)), [entry(PULL)]) == [AGAIN]


def test_deleting_the_newer_approval_does_not_run_the_older_one():
    assert decision.due(Wishes(targets=(PULL,)), [entry(AGAIN, ended=True)]) == []


@pytest.mark.parametrize(
    ("target", "wishes", "why"),
    [
        (PULL, Wishes(heads={7: None}), "closed"),
        (PULL, Wishes(heads={7: OTHER}), "new head"),
        (PULL, Wishes(targets=(AGAIN,), heads={7: SHA}), "new approval"),
        (PULL, Wishes(heads={7: SHA}), None),
        (PULL, Wishes(heads={8: None}), None),
        (PULL, Wishes(), None),  # the forge could not be asked
        (TIP, Wishes(targets=(evolve(TIP, sha=OTHER),), heads={7: None}), None),
    ],
)
def test_a_run_is_cancelled_only_on_the_word_about_its_own_pull_request(target, wishes, why):
    said = decision.why_cancel(entry(target), wishes)
    assert why in said if why else said is None


def test_a_withdrawn_run_holds_its_place_but_is_not_shown_as_pending():
    withdrawn = entry(withdrawn="Cancelled.")
    assert decision.free_places([withdrawn, entry(TIP, ended=True)], 1) == 0
    assert decision.shown(withdrawn) == {"unit": SuiteState("error", "Cancelled.")}


@pytest.mark.parametrize("outcome", Outcome)
@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_single_run_succeeds_only_with_a_whole_and_last_pass(outcome, complete, is_last):
    after = decision.with_result(entry(), result(outcome, complete=complete), is_last)

    final = {Outcome.PASSED: "success", Outcome.FAILED: "failure"}.get(outcome, "error")
    assert after.suites["unit"].state == (final if complete and is_last else "pending")
    assert after.ended == (complete and is_last)


_SUITES = st.builds(
    SuiteResult,
    name=st.sampled_from(["a", "b", "foreign"]),
    state=st.sampled_from(["waiting", "queued", "running", "ended", "skipped", "unknown"]),
    outcome=st.none() | st.sampled_from(Outcome),
)


@given(st.lists(st.tuples(st.lists(_SUITES, min_size=1, max_size=3), st.booleans()), max_size=6))
def test_whatever_the_looks_at_a_lane_show_a_status_is_earned_and_final(looks):
    now, passed = entry(suites=("a", "b")), set()
    for suites, complete in looks:
        passed |= {s.name for s in suites if (s.state, s.outcome) == ("ended", Outcome.PASSED)}
        seen = result(Outcome.PASSED, suites=tuple(suites), complete=complete)
        before, now = now, decision.with_result(now, seen, is_last=True)

        assert now.suites.keys() == {"a", "b"}
        for name, state in now.suites.items():
            assert state.state != "success" or name in passed
            assert before.suites[name].state == "pending" or state == before.suites[name]
            assert not (now.ended and state.state == "pending")


def test_a_run_that_stands_still_is_given_up_but_not_at_the_first_late_look():
    stuck = entry(patience=100.0, trouble="No answer.")
    late = decision.with_time(stuck, stuck, 1e6)
    assert not late.withdrawn
    assert "No answer." in decision.with_time(late, late, 1e6 + 3601).withdrawn

    moved = evolve(late, suites={"unit": SuiteState("pending", "Running.")})
    assert decision.with_time(late, moved, 1e6 + 3601).overdue_at is None


def test_the_newest_run_of_a_commit_speaks_unless_another_pull_request_cancelled_it():
    pushed, first = entry(TIP, "failure", 1), entry(PULL, "success", 2)
    assert decision.speakers([pushed, first]) == {"unit": first}
    assert decision.speakers([pushed, evolve(first, withdrawn="Closed.")]) == {"unit": pushed}
    repeat = entry(AGAIN, at=3, withdrawn="Closed.")
    assert decision.speakers([first, repeat]) == {"unit": repeat}


def test_a_commits_entries_are_forgotten_together_and_never_while_it_is_current():
    old, later = entry(TIP, ended=True), decision.KEEP + 1
    assert decision.forgettable([old], {OTHER}, later) == [old]
    assert decision.forgettable([old], {SHA}, later) == []
    assert decision.forgettable([old, entry(PULL)], {OTHER}, later) == []


@given(st.text(max_size=400), st.sampled_from(["pending", "success", "failure", "error"]))
def test_any_status_fits_and_names_its_own_run(text, state):
    status = wording.status("unit", SuiteState(state, text), PULL.key)

    assert len(status.description) <= 140
    assert wording.states_of(PULL.key, {status.context: status})["unit"].state == state
    assert wording.states_of(AGAIN.key, {status.context: status}) == {}
