"""What a suite gets from its needs, and what a lane takes on trust from the cluster."""

import asyncio
import json

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.lanes import BUILD, USE, build_then_test, config, states
from tests.support.outcomes import evidence
from tests.support.ssh_keys import make_key

pytestmark = pytest.mark.extended

PASSED = ("ended", "passed")


def build_has_ended(site, *flags):
    site.run(None, "--suite", "test", "--detach", *flags)
    eventually(lambda: not site.live_jobs())


def test_an_artifact_that_changes_after_its_collection_is_not_passed_on(site):
    site.configure(build_then_test())
    build_has_ended(site)
    site.finalize()
    assert states(site.result()) == {"build": PASSED, "test": ("waiting", None)}
    (site.root / f"runs/{site.key}.build/attempt-1/work/dist/w.whl").write_text("WHEEL\n")

    assert "dist/w.whl of build was changed" in site.resume(expect=7).stderr
    assert states(evidence(site.output, "infrastructure", sealed=False))["test"][0] == "unknown"
    assert len(site.jobs()) == 1


def test_inputs_that_are_purged_in_the_queue_spoil_the_attempt_and_resume_retries(site):
    site.configure(build_then_test(retries=1))
    build_has_ended(site)
    site.shim("sbatch", 'exec "$REAL" --hold "$@"')
    site.resume("--wait", "0s", expect=9)
    (site.lab.bin_dir / "sbatch").unlink()
    (site.root / f"runs/{site.key}.test/attempt-1/inputs/build/dist/w.whl").unlink()
    site.lab.run("scontrol", "release", site.live_jobs()[0]["id"], admin=True)

    site.resume("--wait", "3m")
    (first,) = site.result(site.output / "suites/test")["earlier_attempts"]
    assert "artifacts of build were changed or purged" in first["reason"]
    assert site.log(site.output / "suites/test") == "wheel\ntool ran\n"


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_skipped_suite_runs_after_its_needs_retry_unless_the_lane_is_cancelled(site, cancelled):
    site.configure(build_then_test())
    site.shim("sbatch", 'exec "$REAL" --constraint=no-such-feature "$@"')
    site.run(None, "--suite", "test", "--detach", "--retries", "1", expect=7)
    (site.lab.bin_dir / "sbatch").unlink()
    skipped = {"build": ("ended", "infrastructure"), "test": ("skipped", "cancelled")}
    assert states(site.result()) == skipped
    site.resume(expect=7)  # the sealed verdict stands
    assert not site.jobs()

    output = site.folder / "new-output"
    if cancelled:
        site.finalize("--cancel-if-active")
        site.resume(output=output, expect=7)
        assert not site.jobs()
    else:
        site.resume(output=output)
        assert states(site.result(output)) == {"build": PASSED, "test": PASSED}
        assert len(site.jobs()) == 2


def test_an_artifact_that_was_left_out_keeps_the_next_suite_from_starting(site):
    site.configure(build_then_test(f"{BUILD}; ln -s w.whl dist/latest"))
    run = site.run(None, "--suite", "test", expect=7)

    assert "dist/latest of build was left out, since it is a symbolic link" in run.stderr
    wanted = {"build": PASSED, "test": ("skipped", "infrastructure")}
    assert states(evidence(site.output, "infrastructure")) == wanted


def test_a_reused_build_hands_on_its_files_and_other_inputs_cause_a_real_run(site):
    key, stamp = make_key(site.folder / "signing-key"), site.lab.home / f"{site.root.name}.stamp"
    build = {"command": f"{BUILD}; cp {stamp} dist/", "artifacts": ["dist"], "reuse": "1h"}
    test = {"command": USE, "needs": ["build"], "reuse": "1h"}

    def reused(name, text, **fields):
        stamp.write_text(text)
        fields |= {"run_key": name, "output": site.folder / name, "signing_key": key.private}
        result = slurmgate.run(site.cluster(), site.request(**{"suite": "test"} | fields))
        assert result.passed, result.reason
        slurmgate.verify(result.output, public_key=key.public, suite=result.suites[-1].name)
        return [suite.reused_from for suite in result.suites]

    site.configure(config(build=build, test=test, fresh={"extends": "test", "reuse": False}))
    assert reused("first", "a") == [None, None]
    assert reused("second", "a") == ["first.build", "first.test"]
    assert slurmgate.status(site.cluster(), "second").state == "ended"
    assert reused("third", "a", suite="fresh") == ["first.build", None]
    assert site.log(site.folder / "third/suites/fresh") == "wheel\ntool ran\n"

    (site.root / "runs/first.build/attempt-1/work/dist/w.whl").unlink()
    assert reused("fourth", "b") == [None, None]


def test_inputs_come_from_a_scratch_folder_and_reach_a_confined_suite_read_only(site):
    build = {"command": BUILD, "artifacts": ["dist"], "scratch": "/tmp"}
    test = f'{USE}; ! touch "$SLURMGATE_JOB_INPUTS/build/more" 2>/dev/null'
    site.configure(config(build=build, test={"command": test, "needs": "build", "confine": True}))

    async def run():
        async with slurmgate.aio.connect(site.cluster()) as controller:
            return await (await controller.start(site.request(suite="test"))).wait()

    assert states(asyncio.run(run()).to_dict()) == {"build": PASSED, "test": PASSED}
    assert site.log(site.output / "suites/test").endswith("wheel\ntool ran\n")


def test_another_machine_signs_a_lane_only_as_its_key_admitted_it(site, tmp_path):
    key = make_key(site.folder / "signing-key")
    site.env["SLURMGATE_SIGNING_KEY"] = key.private
    site.configure(build_then_test())
    build_has_ended(site, "--env", "MODE=quick")
    site.resume(home="another", cwd=tmp_path, output=tmp_path / "second")
    assert slurmgate.verify(tmp_path / "second", public_key=key.public).passed
    with pytest.raises(slurmgate.RefusedError, match="overrode its env"):
        slurmgate.verify(tmp_path / "second", public_key=key.public, suite="test")

    path = site.root / "runs" / site.key / "run.json"
    record = json.loads(path.read_text())
    for suite in record["lane"]["suites"]:
        suite["plan"]["provenance"]["overrides"] = []
    path.write_text(json.dumps(record))
    third = site.resume(home="a-third", cwd=tmp_path, output=tmp_path / "third")
    assert "The evidence is not signed" in third.stderr
    with pytest.raises(slurmgate.RefusedError, match="is not signed"):
        slurmgate.verify(tmp_path / "third", public_key=key.public)


def test_sealed_evidence_that_was_put_in_a_suites_folder_counts_for_nothing(site, tmp_path):
    broken = site.lab.home / f"{site.root.name}.broken"
    site.configure(build_then_test(f"test ! -e {broken}; {BUILD}"))
    site.run(None, "--suite", "test", home="first", output=tmp_path / "first")
    site.cli("gc", *site.connection, "--older-than", "0s", home="first")
    site.output.mkdir()
    (tmp_path / "first/suites").rename(site.output / "suites")
    broken.touch()

    build_has_ended(site)
    site.resume(expect=1)
    assert states(site.result()) == {"build": ("ended", "failed"), "test": ("skipped", "cancelled")}


@pytest.mark.parametrize("damage", ["unreadable", "a suite removed"])
def test_a_damaged_record_keeps_no_job_alive_and_gives_no_verdict(site, damage):
    site.configure(config(one="sleep 600", two="sleep 600"))
    site.run(None, "--suite", "one", "--suite", "two", "--detach")
    path = site.root / "runs" / site.key / "run.json"
    record = json.loads(path.read_text())
    del record["lane"]["suites"][0]
    path.write_text("{" if damage == "unreadable" else json.dumps(record))

    code = 7 if damage == "unreadable" else 3
    site.resume("--wait", "0s", expect=code)
    site.finalize("--cancel-if-active", expect=code)
    assert not site.live_jobs()


def test_a_key_is_either_one_lanes_or_one_runs(site, tmp_path):
    site.configure(config(one="true", two="true", three="true"))
    site.run(None, "--suite", "one", "--suite", "two", "--detach")
    site.run(None, "--suite", "one", output=tmp_path / "single", expect=3)
    site.run(None, "--suite", "one", "--suite", "three", output=tmp_path / "other", expect=3)
    site.finalize("--cancel-if-active", output=tmp_path / "other", expect=3)
    site.finalize("--cancel-if-active", key=f"{site.key}.one", output=tmp_path / "one", expect=2)
    site.resume()
    assert len(site.jobs()) == 2
