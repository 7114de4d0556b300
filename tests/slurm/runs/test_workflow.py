"""The five commands that existing workflows call, word for word."""

import shlex

from tests.support.outcomes import evidence, snapshot

CONNECTION = "--ssh-config {DIR}/config --ssh-host ci-slurm-login --expected-uid {UID}"
SETUP = "setup-ssh --directory {DIR}"
PREFLIGHT = f"preflight {CONNECTION}"
RUN = (
    f"run {CONNECTION} "
    "--controller-sha {CONTROLLER} --source-dir {PATH} --source-sha {SOURCE} "
    "--run-key gh-123-1 --suite aggregate --partition auto --gpus 1 "
    "--preferred-partition compute-1 --fallback-partition compute-0 "
    "--queue-timeout 30m --time-limit 04:00:00 --controller-timeout 285m --output {OUT}"
)
FINALIZE = (
    f"finalize {CONNECTION} "
    "--run-key gh-123-1 --cancel-if-active --deadline-seconds 240 --output {OUT}"
)
CLEANUP = "cleanup-ssh --directory {DIR}"

CONFIG = """
[source]
branches = ["main"]

[suites.aggregate]
command = "./check"
artifacts = ["logs/**"]
junit = ["junit.xml"]
"""
CHECK = """#!/bin/sh
echo "$SLURMGATE_JOB_KEY $SLURMGATE_JOB_SOURCE_SHA $SLURMGATE_JOB_SHARD/$SLURMGATE_JOB_SHARDS"
echo "gpus=$CUDA_VISIBLE_DEVICES uid=$(id -u)"
mkdir -p logs/deep && env > logs/deep/env && touch "$SLURMGATE_JOB_CACHE/writable"
echo '<testsuite><testcase name="a"/>
<testcase name="b"><skipped/></testcase></testsuite>' >junit.xml
"""


def test_the_five_commands(site, lab, tmp_path):
    site.repo.commit({"check": CHECK}, executable=["check"])
    candidate = site.repo.clone(tmp_path / "candidate", depth=1)
    site.configure(CONFIG)
    controller = site.repo.clone(tmp_path / "controller")
    words = {
        "DIR": tmp_path / "ssh",
        "UID": lab.uid,
        "CONTROLLER": controller.head,
        "PATH": candidate.path,
        "SOURCE": candidate.head,
        "OUT": site.output,
    }

    def step(line, **secrets):
        arguments = [word.format(**words) for word in shlex.split(line)]
        env = {"GITHUB_SHA": words["CONTROLLER"], **secrets}
        return site.cli(*arguments, cwd=controller.path, env=env)

    step(SETUP, **lab.ci_secrets)
    assert "FAILED" not in step(PREFLIGHT).stdout
    assert not site.jobs()

    run = step(RUN, RUNNER_TOKEN="only-on-the-runner")
    result = evidence(site.output, "passed")
    (job,) = site.jobs("gh-123-1")
    assert site.log() == f"gh-123-1 {candidate.head} 0/1\ngpus=0 uid={lab.uid}\n"
    assert site.log() in run.stdout
    assert "only-on-the-runner" not in (site.output / "artifacts/logs/deep/env").read_text()
    assert (result["format"], result["run_key"], result["exit_code"]) == (1, "gh-123-1", 0)
    assert result["source"] == {
        "sha": candidate.head,
        "tree": candidate.git("rev-parse", "HEAD^{tree}"),
        "admission": "branch",
        "branch": "main",
    }
    assert result["controller"] == {"sha": controller.head}
    assert result["tests"] == {"total": 2, "failed": 0, "skipped": 1}
    assert [(j["id"], j["partition"], j["state"]) for j in result["jobs"]] == [
        (job["id"], "compute-1", "COMPLETED")
    ]
    assert len(result["host_keys"]) == 2, "the jump host and the login host"
    assert "TimeLimit=04:0" in lab.run("scontrol", "show", "job", job["id"]).stdout

    sealed = snapshot(site.output)
    step(FINALIZE)
    assert snapshot(site.output) == sealed

    step(CLEANUP)
    assert not words["DIR"].exists()
    assert not controller.git("status", "--porcelain")
    assert not candidate.git("status", "--porcelain")
