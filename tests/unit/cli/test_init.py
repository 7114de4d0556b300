"""init, and the files that it writes."""

import tomllib

import pytest
import yaml

import slurmgate
from slurmgate import shipped
from slurmgate.config.starter import GITHUB, GITLAB, PULL_REQUESTS, initialise
from tests.support.repos import Repo

SHA = "1234567890" * 4


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "my projéct", {"src/a": "a\n"})


def test_it_writes_at_the_root_and_never_overwrites(repo):
    repo.git("branch", "-m", "trunk")
    first = initialise(repo.path / "src", GITHUB, origin=f"acme/gate@{SHA}")
    assert first.written == ("slurmgate.toml", GITHUB.path)
    config, workflow = (repo.path / name for name in first.written)
    assert tomllib.loads(config.read_text())["source"]["branches"] == ["trunk"]
    steps = yaml.safe_load(workflow.read_text())["jobs"]["slurm"]["steps"]
    assert steps[2]["uses"] == f"acme/gate@{SHA}"

    config.write_text("mine")
    workflow.unlink()
    workflow.symlink_to("nowhere")
    assert initialise(repo.path, GITHUB).kept == first.written
    assert config.read_text() == "mine"
    assert not workflow.exists()


def test_a_gitlab_pipeline_of_the_project_gets_a_file_to_include(repo):
    (repo.path / GITLAB.path).write_text("lint: {script: make}\n")
    started = initialise(repo.path, GITLAB)
    assert ".gitlab/slurm.yml" in started.written
    assert "WHERE SLURMGATE COMES FROM" in started.next_steps[0]
    assert "include: .gitlab/slurm.yml" in started.next_steps[1]


@pytest.mark.parametrize("system", [GITHUB, GITLAB])
def test_the_origin_is_named_in_one_place(system):
    assert shipped.example(system.example).count(system.placeholder) == 1


@pytest.mark.parametrize(
    "bad", [{"origin": "acme/gate@main"}, {"origin": f"a b/c@{SHA}"}, {"branch": "a\nb"}]
)
def test_bad_input_writes_nothing(repo, bad):
    with pytest.raises(slurmgate.InputError, match=r"--from|--branch"):
        initialise(repo.path, GITHUB, **bad)
    assert not repo.git("status", "--porcelain")


def test_the_gitlab_timeouts_leave_room_for_after_script():
    job = yaml.safe_load(shipped.example(GITLAB.example))["slurm"]
    parts = [job["variables"][f"RUNNER_{part}_TIMEOUT"] for part in ("SCRIPT", "AFTER_SCRIPT")]
    assert sum(int(part.removesuffix("m")) for part in parts) < int(job["timeout"][:-1])


@pytest.mark.parametrize(("config", "suite"), [(None, "smoke"), ("\ufeff[suites.gpu]\r\n", "gpu")])
def test_the_workflow_for_pull_requests_names_the_projects_suite(repo, config, suite):
    if config:
        repo.commit({"slurmgate.toml": config})
    initialise(repo.path, PULL_REQUESTS, origin=f"acme/gate@{SHA}")
    check, run = yaml.safe_load((repo.path / PULL_REQUESTS.path).read_text())["jobs"].values()
    assert check["steps"][1]["uses"] == run["steps"][1]["uses"] == f"acme/gate@{SHA}"
    assert run["steps"][1]["with"]["suite"] == suite
    assert "secrets" not in str(check) and set(check["permissions"].values()) == {"read"}
    assert not any("ref" in step.get("with", {}) for step in check["steps"] + run["steps"])


def test_a_config_with_no_suite_gets_no_workflow_for_pull_requests(repo):
    repo.commit({"slurmgate.toml": "[slurm]\n"})
    with pytest.raises(slurmgate.InputError, match="no suite"):
        initialise(repo.path, PULL_REQUESTS)
    assert not repo.git("status", "--porcelain")
