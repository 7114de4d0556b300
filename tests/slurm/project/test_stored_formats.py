"""Today's code resumes from the folders that earlier releases left on a cluster."""

import os
import shutil

import attrs

import slurmgate
from tests.support.outcomes import snapshot
from tests.support.samples import KEY, LANE_KEY, LANE_PUBLIC_KEY, LANE_SAMPLE, PUBLIC_KEY, SAMPLE


def restore(site, sample, name):
    folder = shutil.copytree(sample, site.root / name)
    for stored in list(folder.rglob("*.mark")):
        stored.with_suffix("").symlink_to(stored.read_text())
        stored.unlink()
    for path in (site.root, *site.root.rglob("*")):
        os.lchown(path, site.lab.uid, -1)
        if path.is_dir():
            path.chmod(0o700)


def test_the_run_folder_gives_its_verdict_and_evidence(site):
    restore(site, SAMPLE / "run-folder", f"runs/{KEY}")

    result = slurmgate.resume(site.cluster(), KEY, output=site.output)

    then = slurmgate.verify(SAMPLE / "evidence", public_key=PUBLIC_KEY)
    assert (result.outcome, result.complete) == ("passed", True)
    for name in ("reason", "exit_code", "suite", "source", "request_sha256", "tests"):
        assert getattr(result, name) == getattr(then, name)
    unstated = dict.fromkeys(("queued_at", "started_at", "ended_at", "gpus"))  # in the sample
    assert tuple(attrs.evolve(job, **unstated) for job in result.jobs) == then.jobs
    assert site.log() == "hello from the sample\n"
    assert snapshot(site.output / "artifacts") == snapshot(SAMPLE / "evidence/artifacts")
    assert not site.jobs()


def test_the_lanes_folders_give_its_verdict_and_evidence(site):
    restore(site, LANE_SAMPLE / "runs", "runs")

    result = slurmgate.resume(site.cluster(), LANE_KEY, output=site.output)

    then = slurmgate.verify(LANE_SAMPLE / "evidence", public_key=LANE_PUBLIC_KEY)
    assert (result.outcome, result.complete) == ("passed", True)
    assert (result.request_sha256, result.source) == (then.request_sha256, then.source)
    assert [(each.name, each.outcome) for each in result.suites] == [
        ("build", "passed"),
        ("test", "passed"),
    ]
    assert site.log(site.output / "suites/test") == "built\n"
    assert (site.output / "suites/build/artifacts/notes.txt").read_text() == "built\n"
    assert not site.jobs()
