"""Which workloads are confined, what is refused, and what preflight says of it."""

import pytest

from slurmgate.config.prepare import needs, prepare
from slurmgate.config.project import Project
from slurmgate.controller.probe_findings import can_confine
from slurmgate.model.clusters import KINDS, Slurm
from slurmgate.model.errors import InputError
from slurmgate.model.request import Invocation, Request
from slurmgate.workspace import jobfiles
from tests.support.repos import Repo

IMAGE = 'image = {name = "/images/a.sif"}'


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return Repo.create(tmp_path_factory.mktemp("confine") / "repo", {"README": "one"})


def request(repo, lines, approved=False):
    repo.commit({"slurmgate.toml": f'[suites.a]\ncommand = "true"\n{lines}\n# {repo.head}'})
    if not approved:
        return Request(controller_dir=repo.path, suite="a")
    repo.git("checkout", "-q", "--detach")
    sha = repo.commit({"README": repo.head})
    repo.git("checkout", "-q", "main")
    return Request(controller_dir=repo.path, source_sha=sha, approved_by="maria")


def planned(repo, lines, approved=False, backend="slurm"):
    return prepare(KINDS[backend](), request(repo, lines, approved), Invocation(), "k").plan


@pytest.mark.parametrize(
    ("lines", "approved", "confined"),
    [
        ("", False, False),
        ("", True, True),
        ("confine = true", False, True),
        ("confine = false", True, False),
    ],
)
def test_only_an_approved_commit_is_confined_by_default(repo, lines, approved, confined):
    spec = jobfiles.job_spec(planned(repo, lines, approved), jobfiles.Launch(), "/f", "nonce", 1)
    assert spec.confine == confined
    assert bool(spec.scope) == (confined or approved)  # so no other job runs what it leaves


@pytest.mark.parametrize(
    ("lines", "backend", "words"),
    [
        (IMAGE, "slurm", "with an image"),
        ("nodes = 2", "slurm", "several nodes"),
        *(("", name, f"The {name} back end") for name in ("runpod", "kubernetes", "xpk")),
    ],
)
def test_what_cannot_be_confined_is_refused_by_name(repo, lines, backend, words):
    with pytest.raises(InputError, match=f"{words}.*confined by default.*confine = false"):
        planned(repo, lines, approved=True, backend=backend)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('confine = "no"', "confine"),
        ('mounts = ["data"]', "/there:/here"),
        (f'mounts = ["/data"]\n{IMAGE}', "in the image's table"),
    ],
)
def test_bad_settings(repo, lines, words):
    with pytest.raises(InputError, match=words):
        planned(repo, lines)


@pytest.mark.parametrize(
    ("lines", "facts", "ok", "words"),
    [
        ("confine = true", {"confines": ""}, True, "can confine"),
        ("confine = true", {"unconfined": "no bwrap"}, False, "would be refused: no bwrap"),
        ("confine = true", {}, False, "no answer"),
        ("", {"unconfined": "no bwrap"}, True, "an approved commit needs it: no bwrap"),
        (IMAGE, {"confines": ""}, True, "an approved commit needs it: A workload with an image"),
    ],
)
def test_what_preflight_makes_of_the_trial(repo, lines, facts, ok, words):
    asked = request(repo, lines)
    check = can_confine(facts, needs(Project.open(asked, Invocation()), Slurm(), asked))
    assert check.ok == ok
    assert words in check.detail
