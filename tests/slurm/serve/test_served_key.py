"""What a key behind `serve` can and cannot do, with OpenSSH's own client on the lab."""

import json
import tarfile

import pytest

from tests.support.forges import gitea
from tests.support.labs import eventually
from tests.support.served import ServedSite

TWO_SUITES = '[suites.short]\ncommand = "true"\n[suites.long]\ncommand = "echo begun; sleep 600"\n'


def test_plain_ssh_streams_the_log_exits_with_the_verdict_and_gets_a_tar(served):
    sha = served.suite("echo a line; echo made > file; exit 3", artifacts=["file"])

    run = served.ssh("run --run-key one").wait(1)

    assert run.stdout == "a line\n"
    assert "slurmgate: failed" in run.stderr
    with tarfile.open(served.ssh("evidence --run-key one").wait(0).stdout_file) as archive:
        archive.extractall(served.output, filter="data")
    served.cli("verify", served.output, "--allow-unsigned", "--source-sha", sha, expect=1)
    assert (served.output / "artifacts/file").read_text() == "made\n"
    assert "gives no shell" in served.ssh("id; ls").wait(2).stderr
    logged = served.requests()
    assert [line.get("request", line.get("exit_code")) for line in logged] == [
        *("run --run-key one", 1, "evidence --run-key one", 0, "id; ls", 2)
    ]
    assert logged[0]["client"] == "ci" and logged[0]["peer"].startswith("127.0.0.1 ")
    assert not list(served.state.glob("clients/*/work/*"))


@pytest.mark.extended
def test_the_line_of_init_works_as_it_is_printed(served, lab):
    served.suite("true")
    key = lab.home / f"{served.key}.pub"

    def line_for(public):
        key.write_text(f"{public} a comment\r\n")
        init = [served.python, "-m", "slurmgate", "init", "--serve", "--public-key", key]
        return lab.run("env", *init, "--repository", served.origin).stdout.strip()

    config = served.authorize(line_for)

    assert "FAILED" not in served.ssh("preflight --suite main", config=config).wait(0).stdout
    result = json.loads(served.ssh("run --json", config=config).wait(0).stdout)
    assert (result["outcome"], result["source"]["sha"]) == ("passed", served.repo.head)


@pytest.mark.extended
def test_only_a_reviewed_commit_runs_and_only_with_the_trusted_config(served):
    old = served.suite("echo old config")
    served.suite("echo new config")
    served.repo.git("checkout", "-q", "-b", "topic")
    unreviewed = served.suite("echo unreviewed config")

    refused = served.start(None, "--source-sha", unreviewed).wait(3)

    assert "nor an ancestor" in refused.text and "--allow-unreviewed" not in refused.text
    served.cli("finalize", "--cancel-if-active")
    assert served.result()["outcome"] == "refused"
    assert not served.jobs()
    assert served.ssh(f"run --source-sha {old}").wait(0).stdout == "new config\n"


@pytest.mark.extended
def test_clients_are_kept_from_each_others_runs_and_to_their_limits(served):
    served.configure(TWO_SUITES)
    mine = served.add_client("mine", "--max-active", "1")
    other = served.add_client("other", "--suite", "short")
    racing = {
        key: served.ssh(f"run --suite long --detach --run-key {key}", config=mine) for key in "ab"
    }
    won, lost = sorted(racing, key=lambda key: racing[key].wait().code)
    assert (racing[won].code, racing[lost].code) == (0, 3)
    assert f"may have 1 active at a time, and has: {won}" in racing[lost].stderr
    (job,) = served.live_jobs()
    on_cluster = job["name"].removeprefix("slurmgate-")

    assert "only: short" in served.ssh("run --suite long", config=other).wait(3).stderr
    for key in (won, on_cluster):
        assert "absent" in served.ssh(f"status --run-key {key}", config=other).wait(0).stdout
        assert not served.ssh(f"logs --run-key {key}", config=other).wait(2).stdout
        assert not served.ssh(f"evidence --run-key {key}", config=other).wait(2).stdout
        served.ssh(f"finalize --cancel-if-active --run-key {key}", config=other).wait(0)

    assert [each["id"] for each in served.live_jobs()] == [job["id"]]
    assert "in use" in served.ssh(f"run --suite short --run-key {won}", config=mine).wait(3).stderr
    served.ssh(f"finalize --cancel-if-active --run-key {won}", config=mine).wait(0)
    assert not served.live_jobs()
    served.ssh("run --suite short", config=mine).wait(0)


@pytest.mark.extended
def test_a_lane_that_was_left_between_suites_frees_its_place_and_needs_one_to_go_on(served):
    served.configure(TWO_SUITES + '[suites.next]\ncommand = "true"\nneeds = ["short"]\n')
    served.ssh_config = served.add_client("one", "--max-active", "1")
    served.ssh("run --suite next --detach --run-key left").wait(0)

    # Its first connection counts as attached until it has ended, and its job until Slurm says so.
    eventually(lambda: not served.ssh("run --suite long --detach --run-key other").wait().code)

    assert "may have 1 active" in served.ssh("resume --run-key left").wait(3).stderr
    served.ssh("finalize --cancel-if-active --run-key other").wait(0)
    served.ssh("resume --run-key left").wait(0)
    assert served.requests()[-1]["source_sha"] == served.repo.head


@pytest.mark.extended
def test_a_hang_up_cancels_nothing_and_the_lease_ends_the_job(served):
    # The controller is busy with the log when its files are removed.
    served.suite("while echo begun; do sleep 0.002; done", lease="20s")

    served.ssh("run --run-key left").wait_for("begun").kill()

    eventually(lambda: served.requests()[-1].get("error") == "The connection was lost.")
    eventually(lambda: not list(served.state.glob("clients/*/work/*")))
    assert served.live_jobs()
    eventually(lambda: not served.live_jobs())
    assert "lease lapsed" in served.ssh("resume --run-key left").wait(6).stderr


@pytest.mark.extended
def test_no_variable_of_the_client_counts_even_if_sshd_accepts_all(make_lab, tmp_path):
    with make_lab(sshd_config=["AcceptEnv *"]) as lab, ServedSite(lab, tmp_path) as served:
        served.suite('echo "${SENT:-unset} $SLURM_JOB_PARTITION $TOKEN"', secrets=["TOKEN"])
        elsewhere = lab.home / "elsewhere"
        sent = dict.fromkeys(["SENT", "TOKEN", "SBATCH_PARTITION", "SLURMGATE_SUITE"], "compute-0")
        places = ["SLURMGATE_REMOTE_ROOT", "SLURMGATE_STATE", "XDG_STATE_HOME", "GITHUB_OUTPUT"]
        sent |= dict.fromkeys([*places, "TMPDIR", "GIT_DIR", "PYTHONHOME"], elsewhere)
        sent |= {"GITHUB_ACTIONS": "true", "_SLURMGATE_COMPLETE": "bash_source"}
        option = "-oSetEnv=" + " ".join(f"{name}={value}" for name, value in sent.items())
        assert (
            served.ssh("echo $SENT", option, config=lab.ssh_config).wait(0).stdout == "compute-0\n"
        )

        assert "TOKEN has no value" in served.ssh("run", option).wait(2).stderr
        served.set_variables(TOKEN="the-accounts-own")
        assert served.ssh("run", option).wait(0).stdout == "unset compute-1 ***\n"
        assert not elsewhere.exists()


@pytest.mark.extended
def test_a_pull_request_runs_once_its_head_is_approved(served):
    served.suite("cat README")
    with gitea.running() as forge:
        project = forge.project(served.repo, private=True)
        served.repository = project.url
        served.ssh_config = served.add_client("ci", "--api-url", project.api_url)
        served.set_variables(**project.env)
        pull = project.propose({"README": "proposed\n", "slurmgate.toml": "not even TOML"})
        asked = ("--pull-request", pull.number)

        project.approve(pull, by="visitor")
        served.run(None, *asked, expect=3)
        assert not served.jobs()
        project.approve(pull)
        served.run(None, *asked)

        source = served.result()["source"]
        assert (source["admission"], source["approver"]) == ("approved", "writer")
        assert (source["sha"], served.log().split()[-1]) == (pull.head, "proposed")
        assert served.result()["workload"]["confine"]
        served.ssh(f"run --source-sha {pull.head}").wait(3)  # though the mirror now has it

        project.update(pull, {"README": "changed\n"})
        served.ssh(f"run --pull-request {pull.number}").wait(3)
        project.approve(pull)
        repeat = f"run --pull-request {pull.number} --run-key {served.key}"
        assert "in use" in served.ssh(repeat).wait(3).stderr  # the old head's pass is no answer
        assert "may have a new head" in served.run(None, *asked, expect=2).text
        again = served.ssh(f"{repeat} --source-sha {source['sha']}").wait(0)
        assert (again.stdout.split()[-1], len(served.jobs())) == ("proposed", 1)
