"""Today's code resumes a run from the folder that the first release left on a cluster."""

import os
import shutil

import attrs

import slurmgate
from tests.support.format_1 import KEY, PUBLIC_KEY, SAMPLE
from tests.support.outcomes import snapshot


def test_the_run_folder_gives_its_verdict_and_evidence(site, lab):
    folder = shutil.copytree(SAMPLE / "run-folder", site.root / "runs" / KEY)
    for stored in list(folder.rglob("*.mark")):
        stored.with_suffix("").symlink_to(stored.read_text())
        stored.unlink()
    for path in (site.root, *site.root.rglob("*")):
        os.lchown(path, lab.uid, -1)
        if path.is_dir():
            path.chmod(0o700)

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
