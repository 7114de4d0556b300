"""`verify` refuses evidence that contradicts itself, also where it checks no signature."""

import base64
import hashlib
import json
import os
import shutil

import pytest

import slurmgate
from tests.support.samples import LANE_PUBLIC_KEY, LANE_SAMPLE, SAMPLE


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE / "evidence", tmp_path / "evidence")


def change_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def change_statement(folder, change):
    envelope = folder / "attestation.json"
    statement = json.loads(base64.b64decode(json.loads(envelope.read_text())["payload"]))
    change(statement)
    change_json(envelope, payload=base64.b64encode(json.dumps(statement).encode()).decode())


def seal_again(folder):
    def renew_digests(statement):
        for subject in statement["subject"]:
            data = (folder / subject["name"]).read_bytes()
            subject["digest"]["sha256"] = hashlib.sha256(data).hexdigest()

    change_statement(folder, renew_digests)


def assert_refused(folder, words):
    with pytest.raises(slurmgate.RefusedError, match=words):
        slurmgate.verify(folder, allow_unsigned=True)


def test_sealing_again_changes_nothing_by_itself(folder):
    seal_again(folder)
    assert slurmgate.verify(folder, allow_unsigned=True).passed


@pytest.mark.parametrize(
    "fields", [{"payloadType": "text/plain"}, {"payload": "?"}, {"payload": "e30="}, {"payload": 1}]
)
def test_a_malformed_envelope(folder, fields):
    change_json(folder / "attestation.json", **fields)
    assert_refused(folder, "is malformed")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"predicateType": "other"}, "not a statement about a slurmgate run"),
        ({"subject": []}, "does not cover result.json"),
        ({"predicate": []}, "is malformed"),
    ],
)
def test_a_statement_about_something_else(folder, fields, words):
    change_statement(folder, lambda statement: statement.update(fields))
    assert_refused(folder, words)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"outcome": "failed"}, "disagree"),
        ({"run_key": "another"}, "disagree"),
        ({"format": 99}, "a newer slurmgate"),
        ({"outcome": "splendid"}, "cannot be read"),
    ],
)
def test_a_result_that_the_statement_does_not_bear_out(folder, fields, words):
    change_json(folder / "result.json", **fields)
    seal_again(folder)
    assert_refused(folder, words)


def test_a_pipe_in_place_of_a_file_is_not_waited_for(folder):
    (folder / "job.log").unlink()
    os.mkfifo(folder / "job.log")
    assert_refused(folder, "changed: job.log")


def test_a_link_to_the_right_bytes_is_not_followed(folder, tmp_path):
    (folder / "job.log").symlink_to((folder / "job.log").rename(tmp_path / "elsewhere"))
    assert_refused(folder, "changed: job.log")


def test_a_lane_does_not_stand_for_a_suite_that_it_lacks():
    with pytest.raises(slurmgate.RefusedError, match="is for build, test, not 'lint'"):
        slurmgate.verify(LANE_SAMPLE / "evidence", public_key=LANE_PUBLIC_KEY, suite="lint")
