"""From [caches.NAME] to what names a cache."""

import re

import pytest
from attrs import evolve

from slurmgate.backends import options
from slurmgate.config.prepare import prepare
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Image
from slurmgate.model.request import Invocation, Request
from slurmgate.source import identity_of
from slurmgate.source.repository import Repository
from slurmgate.workspace import jobfiles
from tests.support.repos import Repo

TABLE = 'key_files = ["deps/*.txt"]\nbuild = "true"'


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    repo = Repo.create(tmp_path_factory.mktemp("caches") / "repo", {"deps/a.txt": "one"})

    def make(table=TABLE, name="env", suite='caches = ["env"]', **fields):
        config = f'[caches.{name}]\n{table}\n[suites.a]\ncommand = "true"\n{suite}'
        (repo.path / "slurmgate.toml").write_text(config)
        request = Request(controller_dir=repo.path, **fields)
        return prepare(Slurm(), request, Invocation(), "k").plan

    return make


def identity(plan):
    return jobfiles.job_spec(plan, jobfiles.Launch(), "/f", "nonce", 1).caches[0].identity


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"table": 'key_files = ["deps", "*.lock"]\nbuild = "x"'}, "'*.lock', which matches no"),
        ({"table": 'key_files = ["../x"]\nbuild = "x"'}, "stay inside it"),
        ({"table": 'build = "x"'}, "[caches.env] needs key_files"),
        ({"table": "key_files = []"}, "[caches.env] needs build"),
        ({"table": TABLE + "\nkey_file = []"}, "unknown key 'key_file'"),
        ({"table": TABLE + '\nsecrets = ["T"]'}, "Add it to the suite's secrets"),
        ({"name": "envs"}, "[caches.env] does not exist"),
        ({"name": '"../x"', "suite": 'caches = ["../x"]'}, "needs a name of"),
        (
            {"name": f"a-b]\n{TABLE}\n[caches.a_b", "suite": 'caches = ["a-b", "a_b"]'},
            "both be SLURMGATE_JOB_CACHE_A_B",
        ),
    ],
)
def test_a_bad_table_is_refused_with_its_fix(planned, changes, words):
    with pytest.raises(InputError, match=re.escape(words)):
        planned(**changes)


def test_all_that_a_build_is_given_names_the_cache(planned):
    plan = planned()
    work, [cache] = plan.workload, plan.workload.caches
    workloads = [
        work,
        evolve(work, setup="module load python"),
        evolve(work, env={"CC": "gcc"}),
        evolve(work, env={"CC": "clang"}),
        evolve(work, image=Image(runtime="apptainer", name="a")),
        evolve(work, image=Image(runtime="apptainer", name="b")),
        evolve(work, caches=(evolve(cache, build="false"),)),
        evolve(work, caches=(evolve(cache, secrets=("T",)),)),
        evolve(work, caches=(evolve(cache, repository="another"),)),
    ]
    assert len({identity(evolve(plan, workload=each)) for each in workloads}) == len(workloads)
    other = evolve(plan, run_key="other", shards=3, workload=evolve(work, shell="pytest"))
    assert identity(other) == identity(plan)


def test_reviewed_commits_share_no_cache_with_others(planned):
    plan = planned()

    def admitted(how):
        return identity(evolve(plan, source=evolve(plan.source, admission=how)))

    assert admitted("branch") == admitted("controller")
    assert admitted("branch") not in (admitted("unreviewed"), admitted("worktree"))


def test_a_back_end_that_keeps_nothing_refuses_caches_by_name(planned):
    with pytest.raises(InputError, match="cannot honour caches"):
        options.require_only(planned(), ("gpus", "cpus"))


def test_a_repository_is_known_by_its_origin_whatever_the_login(tmp_path):
    def named(url):
        other = '[remote "fork"]\n\turl = https://forge.example/x/fork\n'
        (tmp_path / "config").write_text(f'{other}[remote "origin"]\n\turl = {url}\n')
        return identity_of(Repository(None, tmp_path, tmp_path))

    same = (
        "https://ci:token@forge.example/a/b.git",
        "git@forge.example:a/b",
        "ssh://forge.example/a/b/",
    )
    assert {named(url) for url in same} == {named("https://forge.example/a/b")}
    assert named("https://forge.example/fork/b") != named(same[0])
    assert len({identity_of(Repository(None, tmp_path / n, tmp_path / n)) for n in "ab"}) == 2
