"""Today's code opens what earlier releases stored.

tests/fixtures/format-1 is what one signed run on the lab left, with its folders under /srv and its
node named n1. Never make it again: a new format gets a new folder beside it. A mark is a symbolic
link, which not every checkout can hold, so NAME.mark is a file with the target of the mark NAME.
markers.json has what each back end would have written on that run's job, pod or cluster.
tests/fixtures/lane-2 is what a signed lane of two suites left in the same way.
"""

import hashlib
import json
import shutil
from types import SimpleNamespace

import pytest

import slurmgate
from slurmgate.backends.kubernetes import ownership as kubernetes
from slurmgate.backends.runpod import ownership as runpod
from slurmgate.backends.runpod.pods import Pod
from slurmgate.backends.slurm import ownership as slurm
from slurmgate.backends.xpk import ownership as xpk
from slurmgate.controller.records import Origin, Records
from slurmgate.model import codec
from slurmgate.model.plan import RunRecord
from tests.support.samples import KEY, LANE_KEY, LANE_PUBLIC_KEY, LANE_SAMPLE, PUBLIC_KEY, SAMPLE

MARKERS = json.loads((SAMPLE / "markers.json").read_text())
COMMIT = "5695fc0d2cc7d4883d80fe17064ac01eb3111355"
DIGEST = "ae11fd5dbb846131214c01aacd14e700247c63a45cca687f8b59e5d9b056b9a5"


def assert_nothing_lost(read, path):
    """A later release may add a field, and may not drop or change one."""

    def within(now, stored):
        if isinstance(stored, dict):
            return {name: within(now[name], value) for name, value in stored.items()}
        if isinstance(stored, list):
            return [within(*pair) for pair in zip(now, stored, strict=True)]
        return now

    stored = json.loads(path.read_text())
    assert within(read, stored) == stored


def test_the_evidence_verifies():
    result = slurmgate.verify(SAMPLE / "evidence", public_key=PUBLIC_KEY, source_sha=COMMIT)

    assert (result.outcome, result.run_key, result.request_sha256) == ("passed", KEY, DIGEST)
    assert_nothing_lost(result.to_dict(), SAMPLE / "evidence/result.json")


def test_it_cannot_show_that_its_suite_ran_as_written():
    suite = json.loads((SAMPLE / "evidence/result.json").read_text())["suite"]
    with pytest.raises(slurmgate.RefusedError, match="an earlier slurmgate"):
        slurmgate.verify(SAMPLE / "evidence", public_key=PUBLIC_KEY, suite=suite)


def test_altered_evidence_does_not(tmp_path):
    copy = shutil.copytree(SAMPLE / "evidence", tmp_path / "evidence")
    (copy / "artifacts/notes.txt").write_text("other\n")
    with pytest.raises(slurmgate.RefusedError, match=r"notes\.txt"):
        slurmgate.verify(copy, public_key=PUBLIC_KEY)


def test_the_local_record_is_found_by_key_and_by_folder(tmp_path):
    records = Records(shutil.copytree(SAMPLE / "records", tmp_path / "records"))
    origin = Origin("/srv/ci/repo", None)
    (path,) = records.folder.glob("runs/*.json")

    record = records.find(KEY, origin, None, None)

    assert_nothing_lost(codec.plain(record), path)
    assert records.current(origin) == record
    assert record.digest == DIGEST
    assert record.cluster == slurmgate.Slurm(
        ssh_config="/srv/lab/ssh/config",
        ssh_host="ci-slurm-login",
        remote_root="/srv/lab/home/root",
    )
    attestation = (SAMPLE / "evidence/attestation.json").read_bytes()
    assert record.seal == hashlib.sha256(attestation).hexdigest()
    records.save(record)
    assert list(records.folder.glob("runs/*")) == [path], "an update replaces the old record"


def test_the_plan_keeps_its_digest():
    path = SAMPLE / "run-folder/run.json"
    record = codec.loads(path.read_bytes(), RunRecord)

    assert record.plan.digest == record.digest == DIGEST
    assert_nothing_lost(codec.plain(record), path)


def test_the_lanes_evidence_verifies():
    folder = LANE_SAMPLE / "evidence"
    result = slurmgate.verify(folder, public_key=LANE_PUBLIC_KEY, suite=["build", "test"])

    assert (result.outcome, result.run_key) == ("passed", LANE_KEY)
    assert_nothing_lost(result.to_dict(), folder / "result.json")


def test_the_lane_keeps_its_digest():
    path = LANE_SAMPLE / "runs" / LANE_KEY / "run.json"
    record = codec.loads(path.read_bytes(), RunRecord)

    assert (record.format, record.lane.digest) == (2, record.digest)
    assert_nothing_lost(codec.plain(record), path)


def test_a_slurm_job_is_still_ours():
    row = SimpleNamespace(
        uid=1000, folder=f"/srv/lab/home/root/runs/{KEY}/attempt-1", **MARKERS["slurm"]
    )
    owner = slurm.Owner(1000, "/srv/lab/home/root")

    assert owner.attempt_of(row, KEY) == 1
    assert owner.tag(row, KEY) == slurm.Tag("0123456789abcdef", 1, 0)


def test_a_pod_is_still_ours_and_has_the_same_keys():
    stored, api_key = MARKERS["runpod"], "sample-api-key"
    pod = Pod(id="p", name=stored["name"], status="RUNNING", created_at=0, marker=stored["marker"])

    marker = runpod.recognise(pod, api_key).marker

    assert (marker.key, marker.digest, marker.attempt) == (KEY, DIGEST, 1)
    assert runpod.host_key(api_key, marker).public == stored["host_key"]
    assert runpod.client_key(api_key, marker).public == stored["client_key"]


def test_a_kubernetes_job_is_still_ours():
    job = kubernetes.recognise(MARKERS["kubernetes"])

    assert (job.key, job.digest, job.attempt) == (KEY, DIGEST, 1)


def test_an_xpk_workload_and_cluster_are_still_ours():
    stored, expected = MARKERS["xpk"], xpk.XpkMarker(KEY, DIGEST[:32], 1, 2_000_000_000)

    assert xpk.in_command(stored["name"], stored["command"]) == expected
    assert xpk.in_labels(stored["name"], stored["labels"]) == expected
