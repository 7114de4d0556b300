import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.controller.verdict import is_over, judge, queue_timeout, records_are_due
from slurmgate.model.observations import Cause, ExitRecord, ShardTests, Snapshot, Stage, Stop
from slurmgate.model.plan import Reports
from slurmgate.model.result import Tests
from tests.support.plans import job, plan

CAUSES = ["exited", "refused", "time_limit", "node_error", "signal", "new", *Cause]
CLEAN = ShardTests(tests=Tests(3))
REPORTS = [
    CLEAN,
    ShardTests(),
    ShardTests(tests=Tests(3, 1)),
    ShardTests(tests=Tests(3, 0, 1)),
    ShardTests(tests=Tests(3), problem="Cut short."),
]


def exited(code, confirmed=True):
    return ExitRecord(cause="exited", code=code, confirmed=confirmed)


def claimed(*records, stop=None):
    exits = {number: record for number, record in enumerate(records) if record}
    return Snapshot(
        winner="7", starts=dict.fromkeys(range(len(records)), 0), exits=exits, stop=stop
    )


@pytest.mark.parametrize(
    ("record", "stage", "outcome"),
    [
        (exited(0), Stage.COMPLETED, "passed"),
        (exited(0), Stage.FORGOTTEN, "passed"),
        (exited(0, False), Stage.FORGOTTEN, "unknown"),
        (exited(0), Stage.FAILED, "unknown"),
        (exited(0), Stage.UNSURE, "unknown"),
        (exited(0), Stage.OUT_OF_MEMORY, "failed"),
        (exited(3), Stage.FAILED, "failed"),
        (exited(3), Stage.COMPLETED, "unknown"),
        (exited(3), Stage.LOST, "failed"),
        (exited(143, False), Stage.LOST, "infrastructure"),
        (exited(143, False), Stage.CANCELLED, "cancelled"),
        (exited(143, False), Stage.TIMED_OUT, "timed_out"),
        (None, Stage.COMPLETED, "unknown"),
        (ExitRecord(cause="lease"), Stage.FAILED, "cancelled"),
        (ExitRecord(cause="signal"), Stage.FAILED, "infrastructure"),
        (ExitRecord(cause="refused"), Stage.FAILED, "refused"),
    ],
)
def test_outcomes(record, stage, outcome):
    assert judge(plan(), claimed(record), [job(stage)], {}).outcome == outcome


def test_no_combination_passes_without_a_record_of_zero_and_an_agreeing_scheduler():
    made, passes = plan(), set()
    for seen in itertools.product(CAUSES, (None, 0, 1), (False, True), Stage, (0, 1)):
        cause, code, confirmed, stage, restarts = seen
        snapshot = claimed(ExitRecord(cause=cause, code=code, confirmed=confirmed))
        if judge(made, snapshot, [job(stage, restarts=restarts)], {}).outcome == "passed":
            passes.add(seen)
    assert passes == {
        ("exited", 0, True, Stage.COMPLETED, 0),
        ("exited", 0, False, Stage.COMPLETED, 0),
        ("exited", 0, True, Stage.FORGOTTEN, 0),
    }


def mostly(good, anything):
    """So that runs with just one thing wrong are common."""
    return st.integers(0, 3).flatmap(lambda roll: anything if roll == 3 else st.just(good))


RECORDS = st.none() | st.builds(
    ExitRecord,
    cause=st.sampled_from(CAUSES),
    code=st.sampled_from([None, 0, 1, -9]),
    confirmed=st.booleans(),
)
SHARDS = st.tuples(
    mostly(exited(0), RECORDS),
    mostly(Stage.COMPLETED, st.sampled_from(Stage)),
    mostly("7", st.just("8")),
    mostly(CLEAN, st.sampled_from(REPORTS)),
)


@given(st.lists(SHARDS, min_size=1, max_size=3), st.none() | st.sampled_from(Cause).map(Stop))
def test_a_pass_needs_all_three_witnesses_for_every_shard(shards, stop):
    made = plan(shards=len(shards), reports=Reports(junit=("j.xml",), allow_skips=False))
    jobs = [job(stage, token=token, shard=n) for n, (_, stage, token, _) in enumerate(shards)]
    snapshot = claimed(*(shard[0] for shard in shards), stop=stop)
    verdict = judge(made, snapshot, jobs, {n: shard[3] for n, shard in enumerate(shards)})
    agree = all(
        record
        and (record.cause, record.code, token, report) == ("exited", 0, "7", CLEAN)
        and (stage is Stage.COMPLETED or (stage is Stage.FORGOTTEN and record.confirmed))
        for record, stage, token, report in shards
    )
    assert (verdict.outcome == "passed") == (agree and stop != Stop(Cause.HOST_FAILED))


@pytest.mark.parametrize("stage", [Stage.COMPLETED, Stage.FAILED, Stage.LOST, Stage.TIMED_OUT])
def test_another_hosts_failure_is_a_failure_whatever_became_of_the_first(stage):
    snapshot = claimed(exited(0), stop=Stop(Cause.HOST_FAILED, "Host 1 exited 3."))
    verdict = judge(plan(), snapshot, [job(stage)], {})
    assert (verdict.outcome, verdict.reason) == ("failed", "Host 1 exited 3.")


def test_too_few_tests_fail():
    made = plan(reports=Reports(junit=("j.xml",), min_tests=4))
    verdict = judge(made, claimed(exited(0)), [job(Stage.COMPLETED)], {0: CLEAN})
    assert (verdict.outcome, verdict.reason) == (
        "failed",
        "Only 3 tests ran, and the suite requires 4.",
    )


def test_a_failed_shard_speaks_before_a_lost_one_so_that_it_is_not_retried():
    jobs = [job(Stage.LOST), job(Stage.FAILED, shard=1), job(Stage.FAILED, shard=2)]
    verdict = judge(plan(shards=3), claimed(None, exited(2), exited(1)), jobs, {})
    assert (verdict.outcome, verdict.exit_code) == ("failed", 2)
    assert verdict.reason == "Shard 1: The workload exited 2. Likewise shard 2."


def test_what_is_still_waited_for():
    assert not is_over(claimed(exited(0)), [job(Stage.UNSURE)])
    assert is_over(claimed(None), [job(Stage.WAITING, restarts=1)])
    assert records_are_due(claimed(None), [job(Stage.COMPLETED)])
    assert not records_are_due(claimed(None), [job(Stage.LOST)])


@pytest.mark.parametrize(
    ("partition", "reason", "explanation", "detail"),
    [
        (
            "gpu",
            "Priority",
            "it is behind",
            "It was waiting in gpu: it is behind (Priority).",
        ),
        ("gpu", "None", "nobody has looked", "It was waiting in gpu: nobody has looked."),
        (None, "Unheard", "", "It was waiting: Unheard."),
        (None, "", "", "It was waiting."),
    ],
)
def test_a_queue_timeout_says_what_is_known_of_the_wait(partition, reason, explanation, detail):
    assert queue_timeout(partition, reason, explanation) == Stop(Cause.QUEUE_TIMEOUT, detail)
