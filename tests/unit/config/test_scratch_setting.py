"""`scratch`, as far as it is settled without a cluster."""

import json

import pytest

import slurmgate
from slurmgate.backends import options
from slurmgate.config.prepare import prepare
from slurmgate.model.errors import InputError
from slurmgate.model.request import Invocation
from tests.support.repos import Repo


@pytest.fixture
def plan_of(tmp_path):
    repo = Repo.create(tmp_path / "repo", {"README": "sample"})

    def plan(**keys):
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        repo.commit({"slurmgate.toml": f'[suites.unit]\ncommand = "true"\n{lines}'})
        request = slurmgate.Request(controller_dir=repo.path, suite="unit")
        return prepare(slurmgate.Slurm(), request, Invocation(), "key").plan

    return plan


def test_it_reaches_the_plan_unexpanded_and_a_back_end_may_refuse_it(plan_of):
    plan = plan_of(scratch=" ${SLURM_TMPDIR:-/tmp}/$USER ", nodes=1)
    assert plan.scratch == "${SLURM_TMPDIR:-/tmp}/$USER"
    with pytest.raises(InputError, match="cannot honour scratch"):
        options.require_only(plan, ("nodes",))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"scratch": "~/tmp"}, "absolute path"),
        ({"scratch": True}, "scratch"),
        ({"scratch": "/a\nb"}, "absolute path"),
        ({"scratch": "$(mktemp -d)"}, "no shell reads it"),
        ({"scratch": "${A:-$B}"}, "no shell reads it"),
        ({"scratch": "/tmp", "nodes": 2}, "one node"),
        ({"scratch": "/tmp", "sbatch_args": ["-N1-4"]}, "one node"),
    ],
)
def test_what_cannot_work_is_refused(plan_of, keys, words):
    with pytest.raises(InputError, match=words):
        plan_of(**keys)
