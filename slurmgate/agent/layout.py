"""Every name under a remote root, for both the controller and the agent (run folder format 1).

These names are stored, so none may change. A *mark* is a symbolic link whose target is a value:
it is created atomically, can be set only once, and needs no disk block. A *note* is a mark whose
name starts with NOTE. The back ends add notes of their own, such as one for each call of sbatch.
"""

import re
from typing import Iterable, List

FORMAT = 1
LANE_FORMAT = 2  # of a lane's record, so that an earlier release does not take it for a run's

# In the root.
SOURCES = "sources"  # the source cache (see cache.py)
IMAGES = "images"  # built images, each named by its SHA-256
CACHE = "cache"  # for the workloads' own use, as SLURMGATE_JOB_CACHE
BUILT_CACHES = "caches"  # what the builds of [caches.NAME] made (see cachestore.py)
SCOPES = "scopes"  # folders with IMAGES and a CACHE: one a pull request, and for confined runs
PASSES = "passes"  # the signed passes that `reuse` looks for (see model/reuse.py)
FAILURES = "failures"  # the last run that failed, under the same names as PASSES
TIMINGS = "timings"  # how long each suite's tests took (see workspace/timings.py)
JOURNALS = "sync"  # a folder for each repository that `sync` serves (see sync/journal.py)
RUNS = "runs"  # one folder for each run key

# In a journal.
JOURNAL_LOCK = "lock"
OPEN_ENTRY = ".open"  # after a run key
ENDED_ENTRY = ".ended"

# In a run's folder.
RECORD = "run.json"  # the plan, its digest and a nonce
STOP = "stop"  # mark: why nothing may start or continue; an attempt has one too
COLLECTED = "collected"  # mark: a controller has stored the evidence of the run's end
LAST_STATUS = "status.json"  # of a collected run: all that `list` needs, in one small file
LEASE = "lease"  # touched by the controller; only its time counts
CLOCK = "clock"  # touched by the job, to read the file server's time
ATTEMPT = "attempt-"  # + number; appears complete, and only with a verified tree

# A lane's folder is a run's with no attempt. It also has SOURCES, with links to the cache's files.
SUITE_SECRETS = "secrets-"  # + suite; deleted once the suite can have no further attempt

# In an attempt's folder: what the job reads.
INPUTS = "inputs"  # a folder for each suite that this one needs, with copies of its artifacts
SPEC = "job.json"  # the job's instructions (see jobspec.py)
AGENT = "agent.py"
SECRETS = "secrets"  # deleted once every shard has read it
SCRIPT = "script"  # the workload, if it is a script
BUILD_SCRIPT = "build"  # builds the image
JOB_TIMINGS = "timings.json"  # the workload's SLURMGATE_JOB_TIMINGS
MANIFEST = "manifest"  # its own SHA-256, then what the tree must hold when the job starts
WORK = "work"  # the tree, or work-K for each of several shards; with scratch, what was copied back
# With shards or scratch no tree is staged. A SOURCES here has hard links to its segments.

# In an attempt's folder: what is written from then on.
CLAIM = "claim"  # mark: the one job that may run, or CLOSED and why none will
CLOSED = "closed:"
STARTED = "started-"  # + shard; mark: the shard has started, which it can do only once
HAS_SECRETS = "has-secrets-"  # + shard; mark: the shard has read the secrets
SCRATCH = "scratch-"  # + shard; the /tmp of its container, or those of its confined commands
USES_TIMINGS = "uses-timings"  # mark: yes or no, for all shards alike
BASH_ENV = "bash-env-"  # + shard; what its shells read in place of the account's $BASH_ENV
LOG = "log-"  # + shard.segment; the masked log
EXIT = "exit-"  # + shard; how the shard ended
BUILDER = "builder"  # mark: the shard that builds the image
BUILDING = "building"  # touched by that shard while it builds
IMAGE = "image"  # mark: the built image's digest, or why there is none
FAILED_CACHE = "failed-cache-"  # + name; mark: its build's exit status, for the other shards
ALIVE = "alive"  # with no scheduler: locked while the job lives
KEEPER_OUTPUT = "keeper.out"  # with no scheduler: what the keeper printed
ENDED_JOBS = "ended.json"  # the scheduler's last report, kept because the scheduler forgets
PASS_FILES = "pass-files.json"  # with `reuse`: the digests of what a pass brought back
NOTE = "note-"  # + one of the names below, `masked`, or a back end's own

STAGED_NOTE = "staged"  # when the attempt was published
SPAWNED_NOTE = "spawned"  # with no scheduler: the keeper has started
STATUS_NOTE = "status"  # with no scheduler: the supervisor's exit status
VERDICT_NOTE = "verdict"  # the outcome and its reason, for `list`

# Prefixes of temporary names.
DRAFT = ".staging-"  # an attempt that is being prepared (see drafts.py)
NEW = ".new-"  # about to be renamed into place
OLD = ".old-"  # being removed
NEW_IMAGE = ".build-"  # the folder in which an image is being built


def run(root: str, key: str) -> str:
    return "/".join((root, RUNS, key))


def scoped(root: str, scope: str) -> str:
    """Return the folder that holds a job's IMAGES and CACHE, given the `scope` of its JobSpec."""
    return "/".join((root, SCOPES, scope)) if scope else root


def image(root: str, digest: str) -> str:
    return "/".join((root, IMAGES, digest))


def last_failure(root: str, key: str) -> str:
    return root + "/" + FAILURES + "/" + key


def passed(root: str, key: str) -> str:
    return "/".join((root, PASSES, key))


def attempt(run_folder: str, number: int) -> str:
    return numbered(run_folder, ATTEMPT, number)


def attempt_number(attempt_folder: str) -> int:
    return int(attempt_folder.rpartition("-")[2])


def attempt_numbers(names: Iterable[str]) -> List[int]:
    """Return the numbers of the attempts among the names in a run's folder."""
    matches = (re.fullmatch(ATTEMPT + r"(\d{1,2})", name) for name in names)
    return sorted(int(match.group(1)) for match in matches if match)


def numbered(folder: str, prefix: str, number: int) -> str:
    return "{}/{}{}".format(folder, prefix, number)


def work(attempt_folder: str, shard: int, shards: int) -> str:
    """Return the root of the tree in which a shard runs."""
    staged = attempt_folder + "/" + WORK
    return staged if shards == 1 else "{}-{}".format(staged, shard)


def scratch(attempt_folder: str, shard: int) -> str:
    return numbered(attempt_folder, SCRATCH, shard)


def log(attempt_folder: str, shard: int, segment: int) -> str:
    return "{}.{}".format(numbered(attempt_folder, LOG, shard), segment)


def note(attempt_folder: str, name: str) -> str:
    return attempt_folder + "/" + NOTE + name


def masked(shard: int) -> str:
    """Name the note which says that a shard's reports hold no secret, so they may be read."""
    return "masked-{}".format(shard)
