"""Caches on a real Slurm: built once, and never a way for one commit to run another's code."""

import os
import signal

import pytest

from tests.support.caches import CONFIG, builds, start_both_commits
from tests.support.labs import eventually
from tests.support.outcomes import Hold, evidence, side_file


def test_a_cache_is_built_then_found_then_removed(site):
    site.configure(CONFIG.format(before=":"), {"deps.txt": "one\n", "code.sh": "true\n"})
    site.run(None, "--shards=2")
    [first] = site.result()["caches"]
    assert (first["name"], first["built"]) == ("env", True)
    assert "**Caches:** env (built)" in (site.output / "summary.md").read_text()
    evidence(site.output, "passed")

    site.repo.commit({"code.sh": 'echo x >>"$SLURMGATE_JOB_CACHE_ENV/deps.txt"\n'})
    site.run(None, key="second", output=site.folder / "second", expect=1)
    assert site.result(site.folder / "second")["caches"] == [first | {"built": False}]
    assert "Permission denied" in site.log(site.folder / "second")

    assert "env-" in site.cli("gc", *site.connection, "--older-than=0s").text
    assert not os.listdir(site.root / "caches")


def test_a_failed_build_fails_the_run_and_is_named(site):
    site.configure(CONFIG.format(before="exit 3"), {"deps.txt": "one\n", "code.sh": "true\n"})
    site.run(None, expect=1)
    assert site.result()["reason"] == "The build of the cache env exited 3."


@pytest.mark.extended
def test_a_build_starts_at_the_root_and_gets_no_git_folder(site):
    config = """
        [caches.env]
        key_files = ["*"]
        build = 'find . -type f | sort >"$SLURMGATE_JOB_CACHE_ENV/found"'
        [suites.unit]
        caches = ["env"]
        git = true
        workdir = "core"
        exclude = ["README"]
        setup = ". ./setup.sh"
        command = 'cat "$SLURMGATE_JOB_CACHE_ENV/found"'
    """
    site.configure(config, {"core/setup.sh": "true\n"})
    site.run(None)
    assert site.log().endswith(")\n./core/setup.sh\n./slurmgate.toml\n")
    assert "The build of $SLURMGATE_JOB_CACHE_ENV" in site.run(None, "--dry-run").stdout


@pytest.mark.extended
@pytest.mark.parametrize("blow", ["none", "build", "scancel", "supervisor"])
def test_ten_runs_of_two_commits_share_one_build_whoever_is_killed(site, blow):
    hold, tries = Hold(site), side_file(site, "tries")
    before = f"echo $$ $PPID $SLURM_JOB_ID >>{tries}; {hold.script}"
    runs = start_both_commits(site, before, 10)
    hold.wait()
    eventually(lambda: any("waiting for another job" in run.command.text for run in runs))
    pid, supervisor, job = tries.read_text().split()
    if blow == "build":
        os.kill(int(pid), signal.SIGKILL)
    elif blow != "none":
        [victim] = [run for run in runs if job in [j["id"] for j in site.jobs(run.key)]]
        if blow == "scancel":
            site.lab.run("scancel", job)
        else:
            os.kill(int(supervisor), signal.SIGKILL)
        assert victim.command.wait().code not in (0, 1)
        runs.remove(victim)
    hold.release()

    for run in runs:
        run.command.wait(run.expected)
    assert builds(site, runs) == 1
    assert len(tries.read_text().splitlines()) == (1 if blow == "none" else 2)
