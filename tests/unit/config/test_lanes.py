"""`extends` and `needs` in slurmgate.toml, and the lane that a request comes to."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.config import lanes, project
from slurmgate.controller import offline
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.request import Invocation, Request
from tests.support.lanes import build_then_test, config
from tests.support.repos import Repo


def suites(text):
    return project.parse(text.encode()).suites


def test_a_suite_inherits_all_but_what_it_sets():
    found = suites("""
        [suites.last]
        extends = "middle"
        script = "run.sh"
        needs = []
        [suites.middle]
        extends = "first"
        env = {B = "3"}
        junit = ["b.xml"]
        [suites.first]
        command = "true"
        needs = "build"
        env = {A = "1", B = "2"}
        junit = ["a.xml"]
        [suites.build]
    """)
    middle, last = found["middle"], found["last"]
    assert (middle.command, middle.needs, middle.junit) == ("true", ("build",), ["b.xml"])
    assert (last.command, last.needs, last.env) == (None, None, {"A": "1", "B": "3"})
    assert found["first"].env == {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"a": {"needs": ["b"]}, "b": {"needs": ["a"]}}, "cycle: a needs b needs a"),
        ({"a": {"extends": "a"}}, "cycle: a extends a"),
        ({"a": {"needs": ["b"]}, "b": {"extends": "a"}}, "cycle: b needs b"),
        ({"a": {"needs": ["biuld"]}, "build": {}}, "needs 'biuld', which is no suite.*build"),
        ({"a": {"extends": "b"}}, "extends 'b', which is no suite"),
        ({"a": {"extends": ["b"]}, "b": {}}, "extends must name one suite"),
        ({"a": {"needs": [1]}}, "needs must list suites"),
        ({"a": {"extends": "b"}, "b": {"gpu": 1}}, r"'gpu' in \[suites.b\]"),
    ],
)
def test_a_bad_link_is_named(tables, message):
    with pytest.raises(InputError, match=message):
        suites(config(**tables))


@pytest.mark.parametrize(
    "names", [["a", "../b"], ["a", "A"], ["a", "b c"], list(map(str, range(65)))]
)
def test_names_that_cannot_be_folders_are_refused(names):
    with pytest.raises(InputError, match="lane"):
        lanes.with_needs(names, dict.fromkeys(names, ()))


@given(st.data())
def test_a_lane_has_what_was_named_and_needed_in_one_order(data):
    names = data.draw(st.permutations("abcdef"))
    needs = {n: [m for m in names[:i] if data.draw(st.booleans())] for i, n in enumerate(names)}
    needs, named = dict(sorted(needs.items())), data.draw(st.lists(st.sampled_from(names)))

    order = lanes.with_needs(named, needs)

    assert order == lanes.with_needs(reversed(named), needs)
    assert set(order) == {*named, *(need for name in order for need in needs[name])}
    assert all(set(needs[name]) <= set(order[:at]) for at, name in enumerate(order))


def test_a_dry_run_shows_each_suite_and_an_unknown_one_is_refused(tmp_path):
    repo = Repo.create(tmp_path / "repo", {"slurmgate.toml": build_then_test()})

    def shown(suite):
        request = Request(controller_dir=repo.path, run_key="k", suite=suite)
        return trio.run(offline.dry_run, Slurm(), request, Invocation())

    text = shown("test")
    assert text.index("--job-name=slurmgate-k.build") < text.index("--job-name=slurmgate-k.test")
    assert "The suite test, with the artifacts of build in $SLURMGATE_JOB_INPUTS" in text
    with pytest.raises(InputError, match="no suite 'tset'"):
        shown(["build", "tset"])
