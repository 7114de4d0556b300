"""`scratch` on real Slurm, together with the other settings of a suite."""

import os

import pytest

from tests.support.labs import eventually
from tests.support.outcomes import Hold, evidence, side_file
from tests.support.site_faults import attempt_folder

REPORT = '<testsuite><testcase name="t">{}</testcase></testsuite>'


@pytest.fixture
def disk(site):
    made = side_file(site, "disk")
    site.lab.run("mkdir", made)
    return made


def configure(site, disk, suite="", files=None):
    site.configure(f'[suites.unit]\nscratch = "$HOME/{disk.name}"\n{suite}', files)


def test_shards_of_a_work_tree_with_git_a_cache_a_workdir_and_a_secret(site, disk):
    suite = """
        script = "job.sh"
        shards = 2
        git = true
        workdir = "core"
        caches = ["env"]
        secrets = ["TOKEN"]
        junit = ["r.xml"]
        artifacts = ["out"]
        [caches.env]
        key_files = ["README"]
        build = 'cp README "$SLURMGATE_JOB_CACHE_ENV"'
    """
    script = f"""#!/bin/bash -e
        cd "$SLURM_SUBMIT_DIR"
        srun cat a "$SLURMGATE_JOB_CACHE_ENV/README" > out
        git status --short --untracked-files=no >> out
        echo '{REPORT.format("<system-out>'$TOKEN'</system-out>")}' > r.xml
        [[ $PWD == {disk}/*/work/core ]]
    """
    configure(site, disk, suite, {"core/a": "committed\n", "job.sh": script})
    (site.repo.path / "core/a").write_text("edited\n")

    site.run(None, "--worktree", env={"TOKEN": "hunter22"})

    assert evidence(site.output, "passed")["settings"]["scratch"] == f"$HOME/{disk.name}"
    for shard in ("shard-0", "shard-1"):
        collected = site.output / "artifacts" / shard / "core"
        assert (collected / "out").read_text() == "edited\nsample\n M a\n"
        assert ">***<" in (collected / "r.xml").read_text()
    assert not os.listdir(disk)
    assert not (attempt_folder(site) / "sources").exists()


def test_a_gc_during_the_queue_leaves_the_job_its_source(site, disk):
    configure(site, disk, 'command = "cp red r.xml"', {"red": REPORT.format("<failure/>")})
    (filler,) = site.fill("compute-1")
    site.run(None, "--partition=compute-1", "--junit=r.xml", "--detach", expect=None)
    site.cli("gc", *site.connection, "--older-than=0s")
    assert not os.listdir(site.root / "sources")
    site.lab.run("scancel", filler)

    site.resume(expect=None)

    assert "1 of 1 tests failed" in evidence(site.output, "failed")["reason"]


@pytest.mark.extended
def test_a_cancelled_job_brings_back_what_it_had_written(site, disk):
    configure(site, disk, 'command = "true"\nartifacts = ["so-far"]')
    hold = Hold(site)
    command = site.start(f"echo half > so-far; {hold.script}", "--suite=unit")
    hold.wait()
    command.process.terminate()
    command.wait()

    evidence(site.output, "cancelled")
    assert (site.output / "artifacts/so-far").read_text() == "half\n"
    assert not os.listdir(disk)


@pytest.mark.extended
def test_a_retry_builds_a_new_tree(site, disk):
    configure(site, disk, 'command = "true"\nretries = 1\nartifacts = ["README"]')
    first = "mkdir $SLURMGATE_JOB_CACHE/first && echo spoilt > README && kill $PPID && sleep 600"
    site.run(f"{first}; true", "--suite=unit")

    assert len(evidence(site.output, "passed")["earlier_attempts"]) == 1
    assert (site.output / "artifacts/README").read_text() == "sample\n"
    assert not os.listdir(disk)


@pytest.mark.extended
def test_a_job_whose_supervisor_is_killed_does_not_pass_and_leaves_nothing(site, disk):
    configure(site, disk, 'command = "touch lost; kill -9 $PPID; sleep 600"\nartifacts = ["lost"]')
    assert site.run(None, "--disk-wait=1s", expect=None).code

    assert not os.listdir(site.output / "artifacts")
    eventually(lambda: not os.listdir(disk))


@pytest.mark.extended
def test_a_confined_workload_sees_only_its_own_tree_there(site, disk):
    site.lab.run("touch", disk / "neighbour")
    suite = f'confine = true\nartifacts = ["seen"]\ncommand = "ls {disk} .. > seen; touch /tmp/x"\n'
    configure(site, disk, suite)
    site.run(None)

    seen = (site.output / "artifacts/seen").read_text().split()
    assert "work" in seen
    assert not {"neighbour", "tmp"} & set(seen)
    assert os.listdir(disk) == ["neighbour"]

    configure(site, disk, f'{suite}mounts = ["{disk}"]')
    refused = site.run(None, key="mounted", output=site.folder / "mounted", expect=3)
    assert "holds the `scratch` folder" in refused.text


@pytest.mark.extended
def test_a_lane_passes_artifacts_from_one_scratch_tree_to_the_next(site, disk):
    suites = """
        command = "mkdir dist; echo 'echo built' > dist/tool; chmod +x dist/tool"
        artifacts = ["dist"]
        [suites.after]
        extends = "unit"
        needs = ["unit"]
        command = "$SLURMGATE_JOB_INPUTS/unit/dist/tool; pwd"
        artifacts = []
    """
    configure(site, disk, suites)
    site.run(None, "--suite=after")

    assert f"built\n{disk}/slurmgate-" in site.log(site.output / "suites/after")
    assert not os.listdir(disk)
