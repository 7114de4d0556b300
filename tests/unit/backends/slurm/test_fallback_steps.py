from slurmgate.backends.slurm.fallback import Situation, Submit, Wait, Widen, decide, widening_tries
from slurmgate.backends.slurm.ledger import ACCEPTED, REJECTED, UNCLEAR, Submission
from slurmgate.model.observations import Cause, Stage
from slurmgate.model.plan import Placement
from tests.support.plans import job

FIRST = Submission(0, 0, 60, ACCEPTED)


def step(submissions=(FIRST,), jobs=(), **more):
    usual = {
        "placements": (Placement("a"), Placement("b")),
        "fallback_after": 0,
        "since_last_move": 10,
    }
    return decide(Situation(submissions=submissions, jobs=jobs, **usual | more))


def waiting(reason="Resources", partition="a"):
    return job(Stage.WAITING, reason=reason, partition=partition)


def test_a_queued_job_is_widened_once_the_scheduler_and_patience_have_had_their_turn():
    assert step([]) == Submit(0, avoid_nodes=False)
    assert step(jobs=[waiting("None")]) == Wait()
    assert step(jobs=[waiting()], fallback_after=30) == Wait(20)
    assert step(jobs=[waiting()]) == Widen(waiting(), 1, "a,b")
    assert step(jobs=[waiting(partition="a,b")]) == Wait(settled=True)


def test_a_hopeless_partition_is_left_at_once():
    stuck = waiting("PartitionTimeLimit")
    assert step(jobs=[stuck], fallback_after=30) == Widen(stuck, 1, "b")
    assert step(jobs=[stuck], placements=[Placement("a")]).stop.cause == Cause.CANNOT_START


def test_the_reason_of_a_job_that_was_just_moved_is_not_believed_yet():
    moved = {"jobs": [waiting("PartitionTimeLimit", "b")], "widened": frozenset({1})}
    assert step(**moved, since_last_move=1) == Wait(4)
    assert step(**moved).stop.cause == Cause.CANNOT_START


def test_only_a_reason_that_waiting_cannot_cure_ends_the_wait():
    only = [Placement("a")]
    for reason in (
        "QOSMinGRES",
        "QOSMinCpuNotSatisfied",
        "DependencyNeverSatisfied",
        "Reservation nightly was deleted",
        "Job's account not known, so it can't use this partition",
    ):
        assert reason in step(jobs=[waiting(reason)], placements=only).stop.detail
    for reason in ("QOSGrpCPUMinutesLimit", "QOSMaxGRESPerUser", "Dependency"):
        assert step(jobs=[waiting(reason)], placements=only) == Wait(settled=True)


def test_a_job_that_cannot_be_moved_gets_a_second_one():
    second = Submit(1, avoid_nodes=False)
    assert step(jobs=[waiting()], unwidenable=frozenset({1})) == second
    assert step(jobs=[waiting()], placements=[Placement("a"), Placement("b", qos="low")]) == second


def test_rejections_move_on_and_are_all_reported():
    refusals = [Submission(n, n, 0, REJECTED, f"no {n}") for n in range(2)]
    assert step(refusals[:1], [job(Stage.FAILED)]) == Submit(1, avoid_nodes=False)
    assert "a: no 0; b: no 1" in step(refusals).stop.detail


def test_an_unclear_answer_is_waited_for_then_repeated_but_not_forever():
    assert step([Submission(0, 0, 1, UNCLEAR)]) == Wait(4)
    unclear = [Submission(n, 0, 60, UNCLEAR, "timed out") for n in range(6)]
    assert step(unclear[:5]) == Submit(0, avoid_nodes=False)
    assert "6 calls of sbatch: timed out" in step(unclear).stop.detail


def test_a_job_that_somebody_ended_is_not_submitted_again():
    assert step(jobs=[job(Stage.CANCELLED)]).stop.cause == Cause.OUTSIDE
    assert step(jobs=[job(Stage.EXPIRED)]).stop.cause == Cause.QUEUE_TIMEOUT


def test_a_move_is_asked_for_again_only_while_its_refusal_may_pass():
    assert (5 / 6) ** widening_tries("Resource temporarily unavailable for job 71") < 1e-6
    assert widening_tries("Socket timed out on send/recv operation for job 71") == 5
    assert widening_tries("Access/permission denied for job 71") == 1
