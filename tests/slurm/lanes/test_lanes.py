"""Several suites under one key, in the order of their needs, with one verdict."""

import json
import signal

import pytest

import slurmgate
from slurmgate import events
from tests.support.labs import eventually
from tests.support.lanes import BUILD, USE, build_then_test, config, states
from tests.support.outcomes import Hold, evidence, snapshot

PASSED, SKIPPED = ("ended", "passed"), ("skipped", "cancelled")


def names(site):
    return sorted(job["name"].removeprefix(f"slurmgate-{site.key}.") for job in site.jobs())


def test_a_matrix_gets_the_artifacts_of_its_build_and_has_one_seal(site):
    site.configure(
        build_then_test() + config(other={"extends": "test", "shards": 2}, unasked="false")
    )
    run = site.run(None, "--suite", "test", "--suite", "other")

    result = evidence(site.output, "passed")
    assert states(result) == {"build": PASSED, "test": PASSED, "other": PASSED}
    assert site.log(site.output / "suites/test") == "wheel\ntool ran\n"
    assert {"[test] wheel", "[other shard 1] tool ran"} <= set(run.stdout.splitlines())
    assert "| other | passed |" in (site.output / "summary.md").read_text()
    assert not list(site.root.glob("runs/*/*/inputs")) + list(site.root.glob("runs/*/sources"))

    verify = ("verify", site.output, "--allow-unsigned")
    site.cli(*verify, "--suite", "test", "--suite", "build")
    assert "not 'unasked'" in site.cli(*verify, "--suite", "unasked", expect=3).stderr

    before = snapshot(site.output)
    site.run(None, "--suite", "other", "--suite", "test")
    site.finalize("--cancel-if-active")
    assert snapshot(site.output) == before
    assert names(site) == ["build", "other", "other", "test"]

    (site.output / "suites/build/artifacts/dist/w.whl").write_text("other")
    assert "changed: suites/build/artifacts/dist/w.whl" in site.cli(*verify, expect=3).stderr


def test_a_suite_whose_need_failed_never_starts_and_the_others_still_run(site):
    last = config(last={"command": "true", "needs": "test"}, lint="true")
    site.configure(build_then_test(build="exit 3") + last)
    heard = []
    result = slurmgate.run(
        site.cluster(), site.request(suite=["last", "lint"]), on_event=heard.append
    )

    assert (result.outcome, result.exit_code) == ("failed", 3)
    wanted = {"build": ("ended", "failed"), "test": SKIPPED, "last": SKIPPED, "lint": PASSED}
    assert states(evidence(site.output, "failed")) == wanted
    assert names(site) == ["build", "lint"]
    assert [type(e) for e in heard].count(events.Finished) == 1
    refused = site.cli("verify", site.output, "--allow-unsigned", "--suite", "last", expect=3)
    assert "'last' did not run" in refused.stderr

    (listed,) = json.loads(site.cli("list", *site.connection, "--json").stdout)
    assert (listed["run_key"], listed["outcome"], states(listed)) == (site.key, "failed", wanted)
    removed = site.cli("gc", *site.connection, "--older-than", "0s").stdout
    assert [line.split()[-1] for line in removed.splitlines() if " run " in line] == [site.key]
    assert not list((site.root / "runs").iterdir())


def test_a_detached_lane_goes_on_from_a_machine_with_no_checkout_and_an_empty_cache(site, tmp_path):
    hold = Hold(site)
    test = f'cat README; echo "$TOKEN" | rev; echo "$TOKEN"; {USE}'
    site.configure(build_then_test(f"{hold.script}; {BUILD}", test, secrets=["TOKEN"]))
    site.run(None, "--suite", "test", "--detach", env={"TOKEN": "top-secret"})
    assert states(site.result())["test"] == ("waiting", None)

    there = {"home": "elsewhere", "cwd": tmp_path, "output": tmp_path / "there"}
    hold.wait()
    site.resume("--wait", "0s", expect=9, **there)
    going = {"build": ("running", None), "test": ("waiting", None)}
    assert states(site.result(there["output"])) == going
    status = site.cli("status", *site.connection, "--run-key", site.key, "--json")
    assert states(json.loads(status.stdout)) == going

    hold.release()
    eventually(lambda: not site.live_jobs())
    site.cli("gc", *site.connection, "--older-than", "0s")
    assert not list((site.root / "sources").iterdir())
    site.resume("--wait", "0s", expect=9, **there)
    assert states(site.result(there["output"]))["build"] == PASSED
    assert names(site) == ["build", "test"]
    assert not list(site.root.glob("runs/*/secrets-*"))

    site.resume("--wait", "5m", **there)
    assert site.log(there["output"] / "suites/test") == "sample\nterces-pot\n***\nwheel\ntool ran\n"
    site.cli("verify", there["output"], "--allow-unsigned", "--suite", "test")
    assert "[test] wheel" in site.cli("logs", *site.connection, "--run-key", site.key).stdout


def test_cancel_from_another_machine_ends_every_suite_of_a_killed_lane_and_no_other_run(
    site, tmp_path
):
    hold, other = Hold(site), Hold(site, "other")
    site.configure(build_then_test(hold.script, secrets=["TOKEN"]) + config(lint="sleep 600"))
    flags, token = ("--suite", "test", "--suite", "lint"), {"TOKEN": "top-secret"}
    neighbour = {"key": f"{site.key}-build", "output": tmp_path / "neighbour"}
    site.run(other.script, "--detach", **neighbour)
    lane = site.start(None, *flags, env=token).wait_for("[lint] submitted")
    hold.wait()
    lane.kill()

    there = {"home": "elsewhere", "cwd": tmp_path, "output": tmp_path / "there"}
    site.finalize("--cancel-if-active", **there)
    cancelled = ("ended", "cancelled")
    result = evidence(there["output"], "cancelled")
    assert states(result) == {"build": cancelled, "lint": cancelled, "test": SKIPPED}
    assert [job["name"] for job in site.live_jobs()] == [f"slurmgate-{site.key}-build"]
    assert not list(site.root.glob("runs/*/secrets-*"))

    site.run(None, *flags, env=token, expect=6)
    assert len(site.jobs()) == 3


def test_a_signal_cancels_the_lane_and_seals_what_it_has(site):
    hold = Hold(site)
    site.configure(
        build_then_test(test=hold.script) + config(last={"command": "true", "needs": "test"})
    )
    lane = site.start(None, "--suite", "last")
    hold.wait()
    lane.process.send_signal(signal.SIGINT)
    lane.wait(130)

    wanted = {"build": PASSED, "test": ("ended", "cancelled"), "last": SKIPPED}
    assert states(evidence(site.output, "cancelled")) == wanted
    assert not site.live_jobs()


@pytest.mark.parametrize("lost", ["", ".a"], ids=["the lane's", "a suite's"])
def test_a_cancel_ends_the_jobs_of_a_lane_although_a_folder_was_purged(site, lost):
    site.configure('[suites.a]\ncommand = "true"\n[suites.b]\nextends = "a"\n')
    fillers = site.fill("compute-1")
    site.run(None, "--suite=a", "--suite=b", "--detach")
    (site.root / "runs" / f"{site.key}{lost}").rename(site.root / "purged")

    site.finalize("--cancel-if-active")

    assert [job["id"] for job in site.live_jobs()] == fillers


@pytest.mark.extended
def test_a_suite_that_resume_starts_for_an_approved_commit_is_confined_and_gets_less(site):
    site.env |= {"DEPLOY": "for-reviewed-commits", "DATA": "for-every-commit"}
    site.configure(
        '[suites.build]\ncommand = "true"\n[suites.test]\nneeds = ["build"]\n'
        'secrets = ["DEPLOY", "DATA"]\napproved_secrets = ["DATA"]\n'
        "command = 'test ! -e ../../run.json && "
        "echo ${DEPLOY:+deploy} ${DATA:+data} $SLURMGATE_JOB_CACHE'\n"
    )
    site.run(
        None, "--suite=test", "--detach", "--approved-by=maria", f"--source-sha={site.repo.head}"
    )
    (held,) = site.root.glob(f"runs/{site.key}/secrets-*")
    assert "for-reviewed-commits" not in held.read_text()

    site.resume(home="another")

    secret, cache = site.log(site.output / "suites/test").splitlines()[-1].split()
    assert secret == "data" and "/scopes/approved-" in cache
