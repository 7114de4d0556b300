"""What `--served` makes of an answer that `serve` would never give. A script plays `ssh`."""

import hashlib
import json
import os

import attrs
import pytest

import slurmgate
from slurmgate.agent import frames
from slurmgate.controller import served_answer
from slurmgate.model import codec
from slurmgate.model.result import Outcome, Result, Source, SuiteResult, Tests
from slurmgate.model.serving import READY, Message

SHA = "a" * 40
SOURCE = Source(SHA, "b" * 40, "branch", "main")
PASS = Result(
    run_key="k",
    outcome=Outcome.PASSED,
    reason="",
    backend="slurm",
    suite="unit",
    source=SOURCE,
    complete=True,
)
CLUSTER = slurmgate.Slurm(ssh_host="login", served=True)
END = (Message("end"), b"")


def value(result):
    return Message("value"), json.dumps(result.to_dict()).encode()


def file(name, data=b"text"):
    return Message("file", name, text=hashlib.sha256(data).hexdigest()), data


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a request against these answers, one for each connection."""
    ssh = tmp_path / "ssh"
    ssh.write_text(
        f'#!/bin/bash\ncd {tmp_path}; echo "${{@: -1}}" >> asked; cat answer-$(wc -l < asked)\n'
        "exec >&-; timeout 0.2 cat > /dev/null\n"
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def against(*answers, **fields):
        for number, answer in enumerate(answers, start=1):
            sent = [(Message("hello", text="7"), b""), *answer]
            data = b"".join(frames.encode(codec.plain(each), payload) for each, payload in sent)
            (tmp_path / f"answer-{number}").write_bytes(b"a login's greeting\n" + READY + data)
        asked = {"run_key": "k", "suite": "unit", "source_sha": SHA, "output": tmp_path / "out"}
        return slurmgate.run(CLUSTER, slurmgate.Request(**asked | fields))

    return against


def test_a_true_answer_is_sealed_here_and_its_own_summary_is_not_used(run, tmp_path):
    result = run([value(PASS), file("artifacts/a"), file("summary.md", b"<script>"), END])

    assert slurmgate.verify(result.output, allow_unsigned=True, source_sha=SHA).passed
    assert (tmp_path / "out/artifacts/a").read_text() == "text"
    assert "<script>" not in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize(
    "change",
    [
        {"run_key": "other"},
        {"suite": "other"},
        {"source": None},
        {"source": attrs.evolve(SOURCE, sha="c" * 40)},
        {"source": attrs.evolve(SOURCE, admission="unreviewed")},
        {"source": attrs.evolve(SOURCE, admission="approved", pull_request=3)},
        {"complete": False},
        {"exit_code": 1},
        {"tests": Tests(2, 1, 0)},
        {"format": 2},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_result_that_was_not_asked_for_is_refused(run, tmp_path, change):
    with pytest.raises(slurmgate.RefusedError, match="serve answered with"):
        run([value(attrs.evolve(PASS, **change)), file("artifacts/a"), END])

    assert json.loads((tmp_path / "out/result.json").read_text())["outcome"] == "refused"
    assert not (tmp_path / "out/artifacts/a").exists()


def lane(*suites):
    return attrs.evolve(PASS, suite=None, suites=suites)


UNIT, GPU = (SuiteResult(name=n, state="ended", outcome=Outcome.PASSED) for n in ("unit", "gpu"))


@pytest.mark.parametrize(
    "result",
    [
        PASS,
        lane(),
        lane(UNIT),
        lane(UNIT, attrs.evolve(GPU, outcome=Outcome.FAILED)),
        lane(UNIT, attrs.evolve(GPU, state="unknown")),
    ],
)
def test_a_lane_passes_only_with_a_pass_of_every_suite_that_was_asked_for(run, result):
    with pytest.raises(slurmgate.RefusedError, match="serve answered with"):
        run([value(result), END], suite=["unit", "gpu"])


def test_a_result_for_another_pull_request_is_refused(run):
    source = attrs.evolve(SOURCE, admission="approved", pull_request=3)
    with pytest.raises(slurmgate.RefusedError, match="pull request 4"):
        run([value(attrs.evolve(PASS, source=source)), END], pull_request=4)


@pytest.mark.parametrize(
    "answer",
    [
        [],
        [(Message("value"), b"[")],
        [value(PASS), file("../escaped")],
        [value(PASS), file("/etc/escaped")],
        [value(PASS), file(".bashrc")],
        [value(PASS), file("artifacts/big", bytes(2000))],
        [(Message("log", "; id"), b"text")],
        [(Message("log", "0" * 12, suite="\n::error::"), b"text")],
        [(Message("log", "0" * 12, offset=5), b"text")],
        [(Message("event", "Notice", fields={"message": 1}), b"")],
    ],
)
def test_a_malformed_answer_is_no_pass(run, tmp_path, monkeypatch, answer):
    monkeypatch.setattr(served_answer, "MAX_BYTES", 2000)
    with pytest.raises(slurmgate.InfrastructureError):
        run([*answer, END])

    assert not (tmp_path / "out/attestation.json").exists()
    assert not list(tmp_path.rglob("escaped"))


def test_an_artifact_cannot_leave_the_folder(run, tmp_path):
    names = ["artifacts/../../escaped", "artifacts/.git/config"]

    result = run([value(PASS), *map(file, names), END])

    assert [each.path for each in result.omitted] == names
    assert not list(tmp_path.rglob("escaped")) and not list(tmp_path.rglob("config"))


def test_an_answer_that_is_cut_short_or_changes_is_asked_for_again(run, tmp_path):
    half = (Message("file", "artifacts/a"), b"te")
    other_rest = (attrs.evolve(file("artifacts/a", b"next")[0], offset=2), b"xt")

    whole = [value(PASS), file("artifacts/a", b"next"), END]
    assert run([value(PASS), half], [value(PASS), other_rest, END], whole).passed

    asked = (tmp_path / "asked").read_text().splitlines()
    assert ["--received=2" in each for each in asked] == [False, True, False]
    assert (tmp_path / "out/artifacts/a").read_text() == "next"


def test_every_setting_that_cannot_travel_is_refused_by_name(run, tmp_path):
    travels = {"run_key", "suite", "source_sha", "pull_request", "detach"}
    stays_here = {"output", "signing_key", "forge_token", "controller_dir", "source_dir"}
    for field in attrs.fields(slurmgate.Request):
        if field.name not in travels | stays_here:
            with pytest.raises(slurmgate.InputError, match=field.name.replace("_", "-")):
                run(**{field.name: True if field.default is False else "1"})
    with pytest.raises(slurmgate.InputError, match="--remote-root"):
        slurmgate.status(attrs.evolve(CLUSTER, remote_root="/x"), "k")

    assert not (tmp_path / "asked").exists()
