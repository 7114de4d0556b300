"""Translates Slurm's job states into stages, and its pending reasons into plain words."""

import re

from attrs import evolve

from slurmgate.agent.job import attempt as statuses
from slurmgate.backends.slurm.squeue import Row
from slurmgate.model.observations import Job, Stage

# Anything else, be it COMPLETING, REQUEUED or a state not yet invented, is not an end.
_STAGES = {
    "PENDING": Stage.WAITING,
    "RESV_DEL_HOLD": Stage.WAITING,
    "CONFIGURING": Stage.WAITING,  # it has nodes, which are not ready
    "RUNNING": Stage.RUNNING,
    "COMPLETED": Stage.COMPLETED,
    "FAILED": Stage.FAILED,
    "OUT_OF_MEMORY": Stage.OUT_OF_MEMORY,
    "TIMEOUT": Stage.TIMED_OUT,
    "CANCELLED": Stage.CANCELLED,
    "NODE_FAIL": Stage.LOST,
    "PREEMPTED": Stage.LOST,
    "BOOT_FAIL": Stage.LOST,
    "DEADLINE": Stage.EXPIRED,
}

# A pattern, what it means, and whether waiting can never help.
_REASONS = (
    ("None$|$", "the scheduler has not looked at it yet", False),
    ("Resources", "it is next, and waits for nodes to free up", False),
    ("Priority", "other jobs are ahead of it", False),
    ("PartitionTimeLimit", "the time limit is above the partition's; lower --time-limit", True),
    ("PartitionNodeLimit", "the partition does not allow that many nodes, or they are down", False),
    # With accounting, Slurm also says this of a time limit above the partition's.
    (
        "PartitionConfig",
        "it asks for more than the partition has or allows; check --time-limit and the resources",
        True,
    ),
    ("BadConstraints", "no node of the partition has what it asks for", True),
    ("Partition(Down|Inactive)", "the partition is closed for now", False),
    (
        "ReqNodeNotAvail|Nodes.required|NodeDown",
        "the nodes it needs are down, drained or reserved",
        False,
    ),
    (
        ".*(not.permitted|account.not.known|Account.?NotAllowed|QOS.?NotAllowed)",
        "this account may not use the partition",
        True,
    ),
    ("Invalid(Account|QOS)", "the account or QOS is not valid; check --account and --qos", False),
    ("(QOS|Assoc)Max.*Per(Job|Node)", "it asks for more than one job may have here", True),
    ("QOSMin", "it asks for less than the QOS requires; check --gpus, --cpus and --memory", True),
    ("MaxMemPerLimit", "it asks for more memory than the partition allows; check --memory", False),
    ("MaxPoweredUpNodes", "the site may power up no more nodes for now", False),
    ("QOS|Assoc|Max", "the account or QOS is at one of its limits", False),
    ("JobHeld|launch.failed", "it is held", False),
    ("JobArrayTaskLimit", "as many shards as allowed are running", False),
    ("DependencyNeverSatisfied", "its --dependency can no longer be met", True),
    ("Dependency", "it waits for another job", False),
    ("BeginTime", "its start time has not come", False),
    ("Reservation.*[dD]eleted", "its reservation was deleted", True),
    ("Constraints", "no node has what it asks for at present", False),
    ("SchedDefer", "the scheduler has put off looking at it", False),
    ("BurstBuffer", "it waits for its burst buffer", False),
    ("Reservation", "it waits for its reservation", False),
    ("Licenses", "it waits for a licence", False),
    ("Prolog|Cleaning", "its nodes are being prepared", False),
)

_UNUSABLE_ROOT = "Choose a --remote-root that the compute nodes mount and can write to."
_WRAPPER_FAILURES = {
    statuses.NO_FOLDER: f"The node does not see the run folder. {_UNUSABLE_ROOT}",
    statuses.NOT_WRITABLE: (
        f"The node could not write to the run folder: it is read-only there, or the disk or quota "
        f"is full. {_UNUSABLE_ROOT}"
    ),
    statuses.NO_PYTHON: "The node has no Python 3.6 or later. Put python3 on the jobs' PATH.",
}
# During a preemption's grace time the job stays RUNNING, and only its steps are signalled.
_PREEMPTED = "It was preempted, and ended during its grace time."
COMPLETING = (
    "it is still COMPLETING, so the site's epilog has not finished or a process cannot be killed"
)
_BY_STATE = {
    "COMPLETING": COMPLETING,
    "CONFIGURING": "its node is booting or being prepared",
    "SUSPENDED": "the scheduler has suspended it",
}
NEVER_RAN = (
    "Most likely the remote root is not mounted or not writable on the node, or its disk is full. "
    + _UNUSABLE_ROOT
)


def stage(state: str) -> Stage:
    return _STAGES.get(state, Stage.UNSURE)


def explain(reason: str) -> str:
    return next((words for pattern, words, _ in _REASONS if re.match(pattern, reason)), "")


def is_hopeless(job: Job) -> bool:
    """Whether it can never start. With several partitions, Slurm's reason is for only one."""
    forever = next(
        (never for pattern, _, never in _REASONS if re.match(pattern, job.reason)), False
    )
    return forever and job.stage is Stage.WAITING and "," not in (job.partition or "")


def is_live(state: str) -> bool:
    return not stage(state).ended


def to_jobs(row: Row, submission: int, shards: int) -> list[Job]:
    """One job for each of the row's array tasks, or one for a row that is no array."""
    job = Job(
        id=row.job,
        token=row.job,
        stage=stage(row.state),
        state=row.state[:40],
        partition=row.partition[:200] or None,
        nodes=row.nodes[:1000] if row.nodes not in ("", "(null)", "n/a") else None,
        reason=row.reason[:200],
        explanation=_explanation(row),
        restarts=row.restarts,
        submission=submission,
    )
    if row.preempted and job.stage in (Stage.COMPLETED, Stage.FAILED):
        job = evolve(job, stage=Stage.LOST, explanation=_PREEMPTED)
    tasks = (task for each in row.tasks for task in each[:shards])
    return [evolve(job, id=f"{row.job}_{task}", shard=task) for task in tasks] or [job]


def _explanation(row: Row) -> str:
    if row.state in _BY_STATE:
        return _BY_STATE[row.state]
    if stage(row.state) is Stage.FAILED:
        return _WRAPPER_FAILURES.get(row.exit_code or 0, "")
    return explain(row.reason) if stage(row.state) is Stage.WAITING else ""
