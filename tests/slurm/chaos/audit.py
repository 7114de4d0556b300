"""Which promises a trial broke, by the workload's own files, Slurm's queue and the kernel.

What slurmgate reported is only ever the claim that is checked, never the evidence for it.
"""

import contextlib
import json
import os
import time
from collections import Counter
from pathlib import Path

from tests.slurm.chaos.faults import ENDING, OUTAGE, SPOILING
from tests.support.site import ENDED

DOUBLE_START, FOREIGN_CANCEL, ORPHAN = "double starts", "foreign cancels", "orphans"
WRONG_TREE, FALSE_PASS, LEAK = "wrong trees", "false passes", "leaked secrets"
EARLY_START = "starts without their need"
LOST, CRASH = "runs lost to a survivable fault", "crashes and hangs"

_GRACE = 45  # for a short lease to lapse, and for Slurm to end a job on a busy machine


def outcomes(trial):
    results = sorted(trial.folder.glob("*/result.json"))
    return {path.parent.name: json.loads(path.read_text())["outcome"] for path in results}


def wait_for_quiet(trial):
    deadline = time.monotonic() + _GRACE
    while _leftovers(trial, trial.site.history()) and time.monotonic() < deadline:
        time.sleep(1)


def violations(trial, history):
    """Each kind that applies, with what was seen."""
    jobs = {job.id: job for job in history}
    return {kind: seen for kind, check in _CHECKS.items() if (seen := check(trial, jobs))}


def _double_start(trial, jobs):
    starts = trial.workload.starts + trial.other_request.starts
    in_attempt = Counter((start.attempt, start.shard) for start in starts)
    in_run = Counter(start.shard for start in starts)
    allowed = 1 + (trial.faults.blow in SPOILING and "retries" in trial.faults)
    if max(in_attempt.values(), default=0) > 1 or max(in_run.values(), default=0) > allowed:
        return f"started as {starts}"
    return None


def _early_start(trial, jobs):
    return "failing need" in trial.faults and trial.workload.starts and "its need had failed"


def _foreign_cancel(trial, jobs):
    if gone := [job for job in trial.neighbours if _state(jobs, job) != "PENDING"]:
        return f"neighbours {gone} are gone"
    cancelled = [s.job for s in trial.workload.starts if _state(jobs, s.job) == "CANCELLED"]
    if cancelled and trial.faults.blow not in (*ENDING, *SPOILING):
        return f"nobody asked to cancel {cancelled}"
    return None


def _orphan(trial, jobs):
    left = _leftovers(trial, jobs.values())
    return left and f"left {left}"


def _wrong_tree(trial, jobs):
    right = trial.commit.tree
    wrong = next((tree for tree in trial.workload.trees if tree != right), None)
    return (
        wrong is not None and f"it lacked {sorted(right - wrong)} and had {sorted(wrong - right)}"
    )


def _false_pass(trial, jobs):
    if 0 not in _codes(trial) and "passed" not in outcomes(trial).values():
        return None
    if trial.faults.blow == OUTAGE:
        return "neither squeue nor sacct told how the job ended"
    if _wrong_tree(trial, jobs):
        return "it ran in a wrong tree"
    starts, exits = trial.workload.starts, trial.workload.exits
    last = [start for start in starts if start.attempt == starts[-1].attempt]
    ends = {start.shard: (exits.get(start.job), _state(jobs, start.job)) for start in last}
    if ends != {str(shard): ("0", "COMPLETED") for shard in range(trial.faults.shards)}:
        return f"by shard, the workload's own exit and its job's state were {ends}"
    return None


def _leak(trial, jobs):
    if "secret" not in trial.faults:
        return None
    places = ["an argument list"] * trial.token_was_in_arguments
    places += ["a command's output" for command in trial.commands if trial.token in command.text]
    runs = trial.root / "runs"
    folders = (trial.folder, runs / trial.key, *runs.glob(f"{trial.key}.*"))
    for path in (path for folder in folders for path in _files(folder)):
        # With no controller left, the secret's own file may stay until finalize or gc.
        if not path.name.startswith("secrets") or trial.faults.blow != "kill, lease":
            with contextlib.suppress(FileNotFoundError):
                content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
                places += [str(path)] * (trial.token.encode() in content)
    return places and f"it is in {places}"


def _lost(trial, jobs):
    codes, right = (
        _codes(trial),
        int("failing workload" in trial.faults or "failing need" in trial.faults),
    )
    if 1 in codes and not right:
        return f"a good commit was said to have failed: the exit codes were {codes}"
    return trial.faults.owes_verdict and codes[-1:] != [right] and f"the exit codes were {codes}"


def _crash(trial, jobs):
    return any("Traceback" in command.stderr for command in trial.commands) and "a traceback"


_CHECKS = {
    DOUBLE_START: _double_start,
    EARLY_START: _early_start,
    FOREIGN_CANCEL: _foreign_cancel,
    ORPHAN: _orphan,
    WRONG_TREE: _wrong_tree,
    FALSE_PASS: _false_pass,
    LEAK: _leak,
    LOST: _lost,
    CRASH: _crash,
}
KINDS = tuple(_CHECKS)


def _codes(trial):
    return [command.process.poll() for command in trial.judges]


def _state(jobs, job):
    return jobs[job].state if job in jobs else None


def _files(top):
    return [Path(folder, name) for folder, _, names in os.walk(top) for name in names]


def _leftovers(trial, history):
    name = f"slurmgate-{trial.key}"
    own = (job for job in history if job.name.partition(".")[0] == name)
    own = (job for job in own if job.id not in trial.neighbours)
    live = [f"job {job.id} {job.state}" for job in own if job.state not in ENDED]
    return live + [f"process {pid}" for pid in trial.workload.processes]
