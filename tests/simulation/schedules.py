"""What happens in one simulated run. A schedule's defaults are a run with no fault in it."""

from attrs import evolve, frozen
from hypothesis import strategies as st


@frozen(kw_only=True)
class Fate:
    """What becomes of one call of sbatch, and of its job."""

    answer: str = "accepted"
    late: float = 3  # how long after a "late" call has timed out its job appears
    queued: float = 1
    runs: float = 60
    codes: tuple[int, ...] = (0,)  # by shard, over and over
    last_word: str | None = None  # the job ends as this, though its exit record is written
    epilog: float = 0.2


@frozen
class Fault:
    """Strikes at a second of the run, or at one of the controllers' calls to the agent."""

    kind: str
    unit: str
    at: float
    lasts: float = 0


@frozen
class Command:
    verb: str  # run, resume, finalize, cancel, or poll for `resume --wait 0s`
    after: float = 0
    elsewhere: bool = False  # on a machine that has no record of the run


@frozen(kw_only=True)
class Schedule:
    lane: str | None = None  # one of LANES
    shards: int = 1
    fail_fast: bool = False
    retries: int = 0
    fallback: str | None = None
    detach: bool = False
    time_limit: float = 180
    queue_timeout: float = 120
    lease: float = 60
    poll_floor: float = 0
    accounting: bool = False
    purge_after: float = 300
    latency: float = 0.01
    neighbours: tuple[str, ...] = ()
    fates: tuple[Fate, ...] = (Fate(),)  # the last stands for all later calls too
    faults: tuple[Fault, ...] = ()
    then: tuple[Command, ...] = ()  # one after another, once the first controller is gone
    seed: int = 0  # for the order in which trio runs tasks that are ready together


# Each suite's needs.
LANES = {
    "pair": {"a": (), "b": ()},
    "chain": {"a": (), "b": ("a",), "c": ("b",)},
    "diamond": {"a": (), "b": ("a",), "c": ("a",), "d": ("b", "c")},
}
ANSWERS = ("accepted", "late", "dropped", "forgotten", "rejected", "rejected_with_job")
CONTROLLER_FAULTS = ("kill", "signal", "lost_request", "lost_reply", "outage")
RACERS = ("racing_cancel", "racing_finalize", "racing_run")
SCHEDULER_FAULTS = ("failing_queries", "freeze", "requeue", "node_failure", "outside_cancel")
NEIGHBOURS = ("longer_key", "shorter_key", "other_user", "other_root", "no_comment")


def _one_of(*values):
    return st.sampled_from(values)


def _some(strategy, most, least=0):
    return st.lists(strategy, min_size=least, max_size=most).map(tuple)


_fates = st.builds(
    Fate,
    answer=_one_of(*["accepted"] * 5, "late", *ANSWERS),
    late=_one_of(0.1, 3, 5.1, 8, 40),
    queued=_one_of(1, 0, 0.3, 6, 20, 119.9, 10_000),
    runs=_one_of(10, 0, 1, 30, 100, 10_000),
    codes=_one_of((0,), (0,), (0,), (3,), (0, 3)),
    last_word=_one_of(None, None, None, None, "CANCELLED", "FAILED", "NODE_FAIL", "TIMEOUT"),
    epilog=_one_of(0.2, 0, 8),
)
_kinds = _one_of("kill", "kill", "racing_cancel", *CONTROLLER_FAULTS, *RACERS, *SCHEDULER_FAULTS)
_lasts = _one_of(1, 12, 60, 200)
_seconds = _one_of(0.5, 1.2, 2, 5, 7, 11.2, 15, 25, 45, 120)
_faults = st.builds(Fault, _kinds, st.just("call"), st.integers(1, 45), _lasts) | st.builds(
    Fault, _kinds, st.just("second"), _seconds, _lasts
)
_commands = st.builds(
    Command, _one_of("run", "resume", "cancel", "finalize"), _one_of(0, 3, 30, 500), st.booleans()
)

schedules = st.builds(
    Schedule,
    shards=_one_of(1, 1, 2, 3),
    fail_fast=st.booleans(),
    retries=_one_of(0, 1, 2),
    fallback=_one_of(None, "partition", "account"),
    detach=_one_of(False, False, False, True),
    poll_floor=_one_of(0, 0, 0, 30),
    accounting=st.booleans(),
    purge_after=_one_of(300, 300, 2),
    latency=_one_of(0.01, 0.2),
    neighbours=_some(_one_of(*NEIGHBOURS), 3),
    fates=_some(_fates, 3, least=1),
    faults=_some(_faults, 4, least=1),
    then=_some(_commands, 2),
    seed=st.integers(0, 7),
)

# A lane makes more calls and takes longer, and most of its jobs must pass for the later to start.
_quick = st.builds(Fate, queued=_one_of(0, 1), runs=_one_of(0, 1, 10))
_lane_faults = st.builds(Fault, _kinds, st.just("call"), st.integers(1, 160), _lasts) | _faults
_lane_commands = st.builds(
    Command,
    _one_of("run", "resume", "poll", "poll", "cancel", "finalize"),
    _one_of(0, 3, 30, 500),
    st.booleans(),
)
lane_schedules = st.builds(
    evolve,
    schedules,
    lane=_one_of(*LANES),
    fates=_some(_quick | _quick | _fates, 5, least=1),
    faults=_some(_lane_faults, 3, least=1),
    then=_some(_lane_commands, 3),
)
