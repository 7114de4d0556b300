"""One login node for two clusters on one slurmdbd: every command goes to the one that is named."""

import json

import pytest

from tests.support.labs import eventually, job_state
from tests.support.second_cluster import second_cluster
from tests.support.site import ENDED, Site

pytestmark = pytest.mark.extended

WHERE = "echo on $SLURM_CLUSTER_NAME in $SLURM_JOB_PARTITION"
AS_A_SETTING = '[slurm]\ncluster = "far"\n'
AS_AN_OPTION = '[slurm]\nsbatch_args = ["--clusters=far"]\n'
IN_A_SUITE = '[suites.s]\ncommand = "true"\nsbatch_args = ["--clusters=far"]\n'
IN_A_SCRIPT = '[suites.s]\nscript = "job.sh"\n'

for_the_whole_site = pytest.mark.parametrize(
    "config", [AS_A_SETTING, AS_AN_OPTION], ids=["setting", "option"]
)
for_a_run = pytest.mark.parametrize("config", [AS_A_SETTING, IN_A_SUITE], ids=["setting", "suite"])


@pytest.fixture(scope="module")
def far(make_lab):
    with make_lab(accounting=True) as lab, second_cluster(lab) as cluster:
        yield cluster


@pytest.fixture
def site(far, tmp_path):
    with Site(far.lab, tmp_path) as made:
        yield made
    if live := [job for job, state in far.jobs().items() if state not in ENDED]:
        far.run("scancel", *live, admin=True)
        eventually(lambda: set(far.jobs().values()) <= set(ENDED))


def configure(site, config):
    """Returns the flags that select it."""
    site.configure(config, {"job.sh": f"#!/bin/bash\n#SBATCH -M far\n{WHERE}\n"})
    return ["--suite", "s"] if "suites" in config else []


def ask(site, *arguments, **options):
    return json.loads(site.cli(*arguments, *site.connection, "--json", **options).stdout)


def start_beside_a_twin(site, far, flags):
    """Detach a run on the far cluster. The near one has a job of the same id, name and folder."""
    job = far.next_id_of_both()
    site.run("sleep 600", "--detach", *flags)
    eventually(lambda: far.jobs().get(job) == "RUNNING")
    shown = far.run("squeue", "-h", "-j", job, "-o", "%j\n%k\n%Z").splitlines()
    same = map("--{}={}".format, ("job-name", "comment", "chdir"), shown)
    twin = site.lab.run("sbatch", "--parsable", "--hold", *same, "--wrap=true")
    assert twin.stdout.strip() == job
    return job


@for_a_run
def test_a_run(site, far, config):
    site.run(f"{WHERE}; srun printenv SLURMD_NODENAME", "--gpus=l4:1", *configure(site, config))

    assert "on far in far-1\nf1\n" in site.log()
    (job,) = site.result()["jobs"]
    assert (job["state"], far.jobs()[job["id"]]) == ("COMPLETED", "COMPLETED")
    assert not site.jobs()


def test_a_script_that_names_the_cluster(site):
    site.run(None, *configure(site, IN_A_SCRIPT))
    assert "on far in far-1" in site.log()


def test_a_failure_is_not_taken_from_a_passed_job_of_the_same_id(site, far):
    job = far.next_id_of_both()
    site.lab.run("sbatch", "--output=/dev/null", "--wrap=true")
    eventually(lambda: job_state(site.lab, job) == "COMPLETED")

    site.run("exit 3", *configure(site, AS_A_SETTING), expect=1)

    assert [(each["id"], each["state"]) for each in site.result()["jobs"]] == [(job, "FAILED")]


@for_a_run
def test_a_fallback(site, far, config):
    filler = far.run("sbatch", "--parsable", "--exclusive", "-o/dev/null", "--wrap=sleep 600")
    eventually(lambda: far.jobs()[filler.strip()] == "RUNNING")

    places = ["--preferred-partition=far-1", "--fallback-partition=far-0"]
    site.run(WHERE, *places, *configure(site, config))

    assert "on far in far-0" in site.log()
    assert not site.jobs()


@for_a_run
def test_another_machine_with_no_config_sees_the_run_and_cancels_only_its_job(site, far, config):
    job = start_beside_a_twin(site, far, configure(site, config))
    elsewhere = {"home": "other-home", "cwd": site.folder}

    status = ask(site, "status", "--run-key", site.key, **elsewhere)
    assert [(each["id"], each["state"]) for each in status["jobs"]] == [(job, "RUNNING")]
    assert [run["state"] for run in ask(site, "list", **elsewhere)] == ["running"]
    removed = ask(site, "gc", "--older-than=0", **elsewhere)
    assert "run" not in [each["kind"] for each in removed]

    site.finalize("--cancel-if-active", output=site.folder / "other-out", **elsewhere)

    assert far.jobs()[job] == "CANCELLED"
    assert job_state(site.lab, job) == "PENDING"
    assert site.result(site.folder / "other-out")["outcome"] == "cancelled"


@for_a_run
def test_gc_removes_a_run_once_it_has_ended(site, config):
    site.run("true", *configure(site, config))
    removed = ask(site, "gc", "--older-than=0")
    assert ("run", site.key) in [(each["kind"], each["name"]) for each in removed]


@for_the_whole_site
def test_gpus(site, config):
    configure(site, config)
    report = ask(site, "gpus")
    found = [(each["partition"], each["type"], each["idle"]) for each in report["partitions"]]
    assert found == [("far-0", "l4", 3), ("far-1", "l4", 3)]


@for_a_run
def test_preflight(site, far, config):
    flags, before = configure(site, config), far.jobs()

    found = ask(site, "preflight", "--submit", "--gpus=l4:3", "--shards=2", *flags)

    details = {check["name"]: check["detail"] for check in found}
    assert details["partition"].startswith("far-1 is up")
    assert details["options"] == "Slurm shows the job as it was asked for"
    assert details["node squeue"] == "works on the node"
    assert [state for job, state in far.jobs().items() if job not in before] == ["COMPLETED"]
    assert not site.jobs()


def test_a_cluster_that_does_not_exist(site):
    site.configure('[slurm]\ncluster = "nowhere"\n')
    assert "nowhere" in site.cli("preflight", *site.connection, expect=7).stdout
    assert not site.jobs()
