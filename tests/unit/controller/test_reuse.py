"""Which runs are the same for `reuse`, and which stored passes count."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.backends import options
from slurmgate.config.prepare import prepare
from slurmgate.controller import reuse
from slurmgate.evidence.keys import PublicKey
from slurmgate.model import codec
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Input
from slurmgate.model.request import Invocation, Request
from slurmgate.model.reuse import PassFiles
from slurmgate.workspace import jobfiles
from slurmgate.workspace.staging import _read_tree
from tests.support import plans
from tests.support.repos import Repo

SAMPLE = Path(__file__).parents[2] / "fixtures/passes-1"
STORED = (SAMPLE / "pass.json").read_bytes()
KEY = json.loads(STORED)["key"]
SIGNER = SimpleNamespace(public=PublicKey.parse((SAMPLE / "signing-key.pub").read_bytes(), "It"))


class Project:
    def __init__(self, folder):
        self.repo = Repo.create(folder, {"src/a.py": "a", "src/docs/a.md": "a", "b.sh": "true"})

    def prepare(self, suite="", reuse='"7d"', **fields):
        (self.repo.path / "slurmgate.toml").write_text(
            f'[suites.a]\ncommand = "true"\nexclude = ["src/docs"]\nreuse = {reuse}\n{suite}'
        )
        request = Request(controller_dir=self.repo.path, **fields)
        return prepare(Slurm(), request, Invocation(), fields.get("run_key", "k"))

    def key(self, suite="", place="here", source=None, **fields):
        prepared = self.prepare(suite, **fields)
        plan = evolve(prepared.plan, source=evolve(prepared.plan.source, **source or {}))
        return reuse.key_of(plan, _read_tree(prepared.source, plan.exclude, None), place)

    def commit(self, files, **more):
        (self.repo.path / "slurmgate.toml").unlink(missing_ok=True)
        self.repo.commit(files, **more)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "repo")


def test_patience_and_excluded_files_leave_the_key_as_it_is(project):
    key = project.key()
    project.commit({"src/docs/a.md": "b", "src/docs/new.md": "b"})
    patient = {"retries": 2, "queue_timeout": "9h", "detach": True, "fail_fast": True}
    assert project.key(run_key="other", reuse='"1h"', no_reuse=True, **patient) == key


def test_all_that_is_tested_is_in_the_key(project):
    flags = {"gpus": 1, "partition": "p", "shards": 2, "time_limit": "1m"}
    flags |= {"junit": ["a"], "artifact": ["a"], "secret": {"A": "value"}, "env": {"A": "1"}}
    keys = [project.key(place="there"), project.key(), project.key(env={"A": "2"})]
    keys += [project.key(**{name: value}) for name, value in flags.items()]
    for suite in ('setup = ":"', 'workdir = "src"', 'image.name = "a"', 'image.name = "b"'):
        keys.append(project.key(suite))
    project.commit({"src/a.py": "b"})
    keys.append(project.key())
    project.commit({}, executable=["b.sh"])
    keys.append(project.key())
    project.repo.git("remote", "add", "origin", "another/repository")
    keys.append(project.key())
    assert len(set(keys)) == len(keys)


def test_the_artifacts_of_a_need_are_in_the_key(project):
    prepared = project.prepare()
    tree = _read_tree(prepared.source, (), None)
    given = [(), *((Input(need, digest, 1, 1),) for need, digest in ("a1", "a2", "b1"))]
    assert len({reuse.key_of(evolve(prepared.plan, inputs=i), tree, "here") for i in given}) == 4


def test_each_scope_has_keys_of_its_own(project):
    approved = {"admission": "approved", "repository": "r", "pull_request": 1}
    sources = [{}, {"admission": "unreviewed"}, approved, approved | {"pull_request": 2}]
    assert len({project.key(source=source) for source in sources}) == len(sources)
    assert project.key(source={"admission": "branch", "branch": "main"}) == project.key()


@pytest.mark.parametrize(
    ("suite", "told"), [("", False), ('setup = ": $SLURMGATE_JOB_SOURCE_SHA"', True)]
)
def test_a_job_is_told_its_commit_only_if_that_is_in_the_key(project, suite, told):
    spec = jobfiles.job_spec(project.prepare(suite).plan, jobfiles.Launch(), "/f", "nonce", 1)
    key = project.key(suite)
    project.commit({"src/docs/a.md": "b"})

    assert ("SLURMGATE_JOB_SOURCE_SHA" in spec.variables) == told
    assert (project.key(suite) != key) == told


@pytest.mark.parametrize("value", ["true", "7", '"7"', '"a week"', "[]"])
def test_reuse_needs_a_duration(project, value):
    with pytest.raises(InputError, match=r"\[suites.a\] reuse is .*such as"):
        project.prepare(reuse=value)


def test_reuse_can_be_turned_off_and_a_rented_machine_refuses_it(project):
    assert project.prepare(reuse="false").plan.reuse is None
    options.require_only(project.prepare(no_reuse=True).plan, ())
    with pytest.raises(InputError, match="cannot honour reuse"):
        options.require_only(project.prepare().plan, ())


def test_format_1_is_read_under_its_own_key_only():
    found = reuse.parse_pass(STORED, KEY, SIGNER)
    listed = codec.loads((SAMPLE / "pass-files.json").read_bytes(), PassFiles)

    assert (found.run_key, found.tests.total) == ("first", 1)
    assert [file.name for file in listed.files] == ["dist/wheel", "junit.xml"]
    assert reuse.parse_pass(STORED, "0" * 64, SIGNER) is None


@given(st.integers(0, len(STORED) - 1), st.binary(max_size=2))
def test_no_edit_gives_another_pass(at, replacement):
    def said(data):
        found = reuse.parse_pass(data, KEY, SIGNER)
        return found and evolve(found, signature="")

    assert said(STORED[:at] + replacement + STORED[at + 1 :]) in (None, said(STORED))


@pytest.mark.parametrize(("age", "fresh"), [(-301, False), (-5, True), (60, True), (61, False)])
def test_a_pass_is_fresh_for_the_suites_time_and_not_from_the_future(age, fresh):
    found = reuse.parse_pass(STORED, KEY, SIGNER)
    assert reuse.is_fresh(found, plans.plan(reuse=60), found.began_at + age) == fresh
