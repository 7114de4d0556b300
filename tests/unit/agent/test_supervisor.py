import os
import signal
from pathlib import Path

import pytest

from slurmgate.agent.job.attempt import NO_FOLDER, NOT_CHOSEN
from tests.support.agents import ODD, alive, blob, until

WAIT = "echo up; exec sleep 600"
WRAPPER = Path(__file__).parents[3] / "sbatch/wrapper.sbatch"


def test_odd_bytes_reach_the_workload_and_its_log(attempt):
    script = f'echo "$V {ODD}"; echo "$W" >&2; touch "{ODD}"; exit 3'
    made = attempt(script, variables={"V": ODD}, work_variables=["W"], artifacts=[ODD, "[z-a]"])
    assert made.finish() == 3
    assert made.log() == os.fsencode(f"{ODD} {ODD}\n{made.work}\n")
    assert made.record().items() >= {"cause": "exited", "code": 3, "files": 1}.items()


def test_one_of_racing_jobs_runs_and_never_twice(attempt):
    made = attempt("echo ran")
    jobs = {job: made.start(job=job) for job in "123"}
    statuses = {job: process.wait() for job, process in jobs.items()}
    winner = made.mark("claim")
    assert statuses == {job: 0 if job == winner else NOT_CHOSEN for job in jobs}
    assert made.finish(job=winner, restarts=1) == NOT_CHOSEN
    assert (made.log(), made.record()["code"]) == (b"ran\n", 0)


def test_each_shard_runs_once_in_its_own_tree(attempt):
    script = 'echo "$SLURMGATE_JOB_SHARD $S" >>mine'
    made = attempt(script, shards=2, secrets={"S": "token"}, artifacts=["mine"])
    twins = [made.start(shard=0), made.start(shard=0)]
    assert sorted(twin.wait() for twin in twins) == [0, NOT_CHOSEN]
    assert made.finish(shard=1) == 0
    assert [(made.folder / f"work-{n}/mine").read_text() for n in "01"] == [
        "0 token\n",
        "1 token\n",
    ]
    assert not (made.folder / "secrets").exists()


def test_a_job_of_an_earlier_run_touches_nothing(attempt):
    made = attempt("echo ran", secrets={"S": "token"})
    before = set(os.listdir(made.folder))
    assert made.finish(nonce="earlier") == NOT_CHOSEN
    assert set(os.listdir(made.folder)) == before


STOPS = {
    "finalize": lambda made: (made.run / "stop").symlink_to("finalize"),
    "fail_fast": lambda made: (made.folder / "stop").symlink_to("fail_fast"),
    "lease": lambda made: os.utime(made.run / "lease", (1, 1)),
}


@pytest.mark.parametrize("cause", STOPS)
def test_a_stopped_run_never_starts(attempt, cause):
    made = attempt("echo ran", secrets={"S": "token"})
    STOPS[cause](made)
    assert made.finish() == NOT_CHOSEN
    assert (made.mark("claim"), made.log()) == ("closed:" + cause, b"")
    assert not (made.folder / "secrets").exists()


@pytest.mark.parametrize("cause", STOPS)
def test_a_stopped_run_does_not_go_on(attempt, cause):
    made = attempt(WAIT)
    job = made.start()
    until(made.log)
    STOPS[cause](made)
    assert (job.wait(), made.record()["cause"]) == (143, cause)


def test_a_detached_run_needs_no_lease(attempt):
    made = attempt("true", lease=None)
    STOPS["lease"](made)
    assert made.finish() == 0


def test_term_is_recorded_first_and_ends_the_whole_tree_but_no_neighbour(attempt):
    neighbour = attempt("echo $$; exec sleep 600")
    neighbour.start()
    made = attempt("""
        child='echo $$; exec sleep 600'
        setsid sh -c "$child" &
        (env -i setsid /bin/sh -c "$child" &)
        sh -c "trap '' TERM; $child" &
        trap 'test -e ../exit-0 && touch recorded; exit 0' TERM
        echo $$; wait
    """)
    job = made.start()
    until(lambda: made.log().count(b"\n") == 4 and neighbour.log())
    pids = made.log().decode().split()
    job.send_signal(signal.SIGTERM)
    assert (job.wait(), made.record()["cause"]) == (143, "signal")
    assert (made.work / "recorded").exists()
    assert not any(map(alive, pids))
    assert alive(int(neighbour.log()))


def test_a_daemon_does_not_outlive_a_passing_workload(attempt):
    made = attempt("env -i setsid sleep 600 & echo $!")
    assert made.finish() == 0
    assert not alive(int(made.log()))


def test_the_log_keeps_its_start_and_its_end(attempt, server):
    made = attempt("seq 1000", log_segment=500)
    assert made.finish() == 0
    printed = b"".join(b"%d\n" % n for n in range(1, 1001))
    kept = {path.name: path.read_bytes() for path in made.folder.glob("log-*")}
    assert kept == {f"log-0.{n}": printed[n * 500 :][:500] for n in (0, 6, 7)}
    assert server("log_size", made.folder, 0, 500) == len(printed)


def test_secrets_are_masked_in_the_log_and_in_reports(attempt):
    name = "r" * 250 + ".xml"
    script = f'printf %s "$S"; printf "pass&lt;é&#39;word" >{name}'
    made = attempt(script, secrets={"S": "pass<é'word\nsecond line"}, junit=["*.xml"])
    assert made.finish() == 0
    assert made.log() == (made.work / name).read_bytes() == b"***"


def test_damaged_instructions_give_no_traceback(attempt, capfd):
    made = attempt("true", secrets={"S": "token"})
    (made.folder / "secrets").write_text("{")
    assert (made.finish(), made.record()["cause"]) == (143, "node_error")
    (made.folder / "job.json").write_text("")
    assert made.finish() == NO_FOLDER
    assert "Traceback" not in capfd.readouterr().err


def test_success_is_not_recorded_for_a_job_the_scheduler_has_ended(attempt):
    made = attempt("true")
    assert (made.finish(confirm=["false"]), made.record()["cause"]) == (143, "signal")


def test_the_wrapper_finds_a_python_and_claims_as_the_whole_array(attempt):
    made = attempt("true", shards=3)
    STOPS["finalize"](made)
    (made.folder / "claim").symlink_to("40")
    slurm = {"SLURM_JOB_ID": "42", "SLURM_ARRAY_JOB_ID": "40", "SLURM_ARRAY_TASK_ID": "2"}
    for folder, status in [(made.folder, NOT_CHOSEN), (made.run / "gone", NO_FOLDER)]:
        argv = ["bash", WRAPPER, folder, made.nonce, "/no/such/python"]
        assert made.spawn(argv, **slurm).wait() == status
    assert made.mark("stop") == "finalize"  # which only the holder of the claim sets


def test_a_full_log_disk_is_the_nodes_fault(attempt):
    made = attempt(WAIT)
    (made.folder / "log-0.0").symlink_to("/dev/full")
    assert (made.finish(), made.record()["cause"]) == (143, "node_error")
    assert made.record()["detail"] == "No space left on device: log"


def test_a_program_with_windows_line_ends_is_told_so(attempt):
    program = blob("check.sh", b"#!/bin/sh\r\ntrue\r\n", b"100755")
    job = attempt("", argv=["./check.sh"], tree=[program])

    assert job.finish() == 127
    assert b"Unix line ends" in job.log()
