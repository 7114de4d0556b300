"""The names under a remote root, used by both ends. Together they are run folder format 1.

    sources/              the content-addressed source cache
    images/SHA256         built images
    cache/                the workloads' own, as SLURMGATE_JOB_CACHE
    runs/KEY/
        run.json          the plan, its digest and a nonce
        stop              mark: nothing of this run may start or go on, and why
        collected         mark: a controller has stored the evidence of its end
        lease, clock      touched by the controller and by the job; only their times count
        .staging-*        an attempt that is being prepared (see drafts.py)
        .old-*            what is being removed; also inside an attempt
        attempt-N/        appears whole, and only with a verified tree
            job.json, agent.py, secrets    what the job reads
            manifest      its own SHA-256, then what the tree must hold when the job starts
            claim         mark: the one job that may run, or "closed:" and why none will
            stop          mark: as above, for this attempt
            started-K     mark: shard K has begun, which it can do only once
            note-*        marks of the back end's own, such as each call of sbatch
            note-masked-K mark: no secret is left in shard K's reports, so they may be read
            builder, image    marks: the shard that builds the image, and what came of it
            building      touched by that shard for as long as it builds
            log-K.I       segment I of shard K's masked log
            exit-K        how shard K ended
            alive, keeper.out    with no scheduler: locked while the job lives; its keeper's words
            ended.json    the scheduler's last word, kept for when it has forgotten
            work, work-K  the staged tree, and each shard's copy if there are several

A mark is a symbolic link whose target is a value: it is made atomically, once, and needs no block.
"""

import re
from typing import Iterable, List

FORMAT = 1
CLOSED = "closed:"
VERDICT_NOTE = "verdict"


def run(root: str, key: str) -> str:
    return "{}/runs/{}".format(root, key)


def attempt(run_folder: str, number: int) -> str:
    return "{}/attempt-{}".format(run_folder, number)


def attempt_number(attempt_folder: str) -> int:
    return int(attempt_folder.rpartition("-")[2])


def attempt_numbers(names: Iterable[str]) -> List[int]:
    """The attempts among the names in a run's folder."""
    matches = (re.fullmatch(r"attempt-(\d{1,2})", name) for name in names)
    return sorted(int(match.group(1)) for match in matches if match)


def work(attempt_folder: str, shard: int, shards: int) -> str:
    return attempt_folder + ("/work" if shards == 1 else "/work-{}".format(shard))


def scratch(attempt_folder: str, shard: int) -> str:
    """The /tmp of a shard's container."""
    return "{}/scratch-{}".format(attempt_folder, shard)


def masked(shard: int) -> str:
    """The name of the note that releases a shard's reports."""
    return "masked-{}".format(shard)


def log(attempt_folder: str, shard: int, segment: int) -> str:
    return "{}/log-{}.{}".format(attempt_folder, shard, segment)
