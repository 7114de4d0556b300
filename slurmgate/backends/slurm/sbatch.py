"""The sbatch command line, and what its answer does and does not prove. Pure."""

import math
import re
from collections.abc import Mapping, Sequence

from attrs import frozen

from slurmgate.agent.job.warning import CARRIER
from slurmgate.backends.slurm.ownership import job_name
from slurmgate.model import warning_signal
from slurmgate.model.plan import Placement, Plan, Resources
from slurmgate.workspace.commands import Completed

WRAPPER = "wrapper.sbatch"

DEADLINE_SLACK = 60  # an attached controller's own queue timeout should come first
# --parsable is not asked for, since a bare number cannot be told from a banner's. A site's wrapper
# may print one all the same.
_JOB_ID = re.compile(r"Submitted batch job ([0-9]{1,10})\b")
_BARE_ID = re.compile(r"(?m)^([0-9]{1,10})(?:;\S+)?\s*$")
# A banner may have begun the line, and a site's wrapper may have renamed the program.
_COMPLAINT = re.compile(r"sbatch[\w.-]*: (?:error: )?(.*\S)")
_PASSING_LIMIT = re.compile(
    r"(Max|Grp)Submit|too many (\w+ ){0,2}jobs|try again later|rate.limit", re.IGNORECASE
)
_BAD_OPTION = re.compile(
    r"(unrecognized|invalid) option|option .* (is ambiguous|requires an arg|doesn't allow an arg)"
    r"|invalid --[\w-]+ (specification|argument)|invalid numeric value",
    re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"timed? ?out|unable to contact|zero bytes|connection|communication|temporarily|try again|"
    r"standby|munge|unexpected message|protocol authentication|i/o error",
    re.IGNORECASE,
)


def output_file(folder: str, job: str) -> str:
    return f"{folder}/slurm-{job}.out"


def command(
    plan: Plan,
    placement: Placement,
    *,
    folder: str,
    comment: str,
    queue_seconds: float,
    avoided_nodes: Sequence[str] = (),
) -> list[str]:
    """The sbatch command, but for the wrapper's arguments. Our options come last, so they win."""
    resources = plan.resources
    minutes = math.ceil(plan.time_limit / 60)
    # The latest end, with the shards one after another. A job that cannot make it is dropped.
    deadline = math.ceil((max(queue_seconds, 0) + DEADLINE_SLACK) / 60) + minutes * plan.shards
    excluded = [
        w.removeprefix("--exclude=") for w in resources.sbatch_args if w.startswith("--exclude=")
    ]
    throttle = f"%{plan.max_parallel}" if plan.max_parallel else ""
    options = {
        **_asked(resources, placement),
        **({"nodes": 1} if plan.scratch else {}),  # else Slurm may spread its tasks
        "exclude": avoided_nodes and ",".join([*excluded[-1:], *avoided_nodes]),
        "array": plan.shards > 1 and f"0-{plan.shards - 1}{throttle}",
        "time": minutes,
        "signal": _carried_warning(plan, minutes),
        "deadline": f"now+{deadline}minutes",
        "job-name": job_name(plan.run_key, resources.job_name_prefix),
        "comment": not any(w.startswith("--comment=") for w in resources.sbatch_args) and comment,
        "chdir": folder,
        "output": output_file(folder.replace("%", "%%"), "%A" if plan.shards > 1 else "%j"),
        "open-mode": "append",
        "export": "ALL",  # the login's environment, without which an inner srun breaks
    }
    return [
        "sbatch",
        *resources.sbatch_args,
        *_flags(options),
        "--no-requeue",
        f"{folder}/{WRAPPER}",
    ]


def trial(resources: Resources, placement: Placement) -> list[str] | None:
    """The --test-only command for a request. None if it asks for no more than a partition."""
    asked = _asked(resources, placement)
    if not resources.sbatch_args and not _flags(asked | {"partition": None}):
        return None
    return ["sbatch", *resources.sbatch_args, *_flags(asked), "--test-only", "--wrap=true"]


def _carried_warning(plan: Plan, minutes: int) -> str | None:
    """The --signal that warns the supervisor in the workload's place. See LimitWarning."""
    warning = warning_signal.among(plan.resources.sbatch_args)
    if warning is None:
        return None
    # Slurm counts back from its own limit, which is rounded up. With 0 it sends no warning.
    seconds = warning.seconds and warning.seconds + int(minutes * 60 - plan.time_limit)
    return f"B:{CARRIER}@{min(seconds, warning_signal.MOST_SECONDS)}"


def export(resources: Resources) -> list[str]:
    """The items of the plan's --export, which the supervisor obeys in sbatch's place."""
    values = [
        w.removeprefix("--export=") for w in resources.sbatch_args if w.startswith("--export=")
    ]
    return values[-1].split(",") if values else []


def warning_relay(warning: warning_signal.WarningSignal | None) -> tuple[str, ...]:
    if warning is None or warning.to_script:
        return ()
    return ("bash", WRAPPER, "--signal-steps", warning.signal)


def overtime(plan: Plan) -> tuple[str, ...]:
    """The command that asks Slurm for the time left, if the limit is Slurm's: whole minutes."""
    return () if plan.time_limit % 60 else ("bash", "-p", WRAPPER, "--seconds-left")


def _asked(resources: Resources, placement: Placement) -> dict[str, object]:
    return {
        "partition": placement.partition,
        "account": placement.account,
        "qos": placement.qos,
        "constraint": resources.constraint,
        "nodes": resources.nodes,
        "cpus-per-task": resources.cpus,
        "mem": resources.memory and f"{math.ceil(resources.memory / 2**20)}M",
        "gres": _gres(resources),
    }


def _flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value]


def _gres(resources: Resources) -> str | None:
    """--gres counts per node and, unlike --gpus, works with every select plugin."""
    gpus = resources.gpus
    if not gpus or not gpus.count:
        return None
    others = [w.removeprefix("--gres=") for w in resources.sbatch_args if w.startswith("--gres=")]
    return ",".join([f"gpu:{gpus}", *others[-1:]])


@frozen
class Accepted:
    job_id: str | None  # only a hint: a job is known by its uid, name and folder


@frozen
class Rejected:
    words: str


@frozen
class Unclear:
    """The job may exist, or may yet come to."""

    words: str


Answer = Accepted | Rejected | Unclear


def read_answer(answer: Completed) -> Answer:
    if answer.status == 0:
        ids = set(_JOB_ID.findall(answer.stdout) or _BARE_ID.findall(answer.stdout))
        return Accepted(ids.pop() if len(ids) == 1 else None)
    lines = _COMPLAINT.findall(answer.stderr)
    if not lines:  # a site's wrapper may refuse in its own words, on either stream
        lines = [
            line.strip() for line in (answer.stderr or answer.stdout).splitlines() if line.strip()
        ]
    words = "; ".join(lines[-4:])
    # A site's warnings may come after Slurm's own last word, as well as before it.
    final = [line for line in lines if "submission failed" in line] or lines
    killed = answer.status is None or answer.status < 0 or 128 < answer.status < 255
    printed_id = _JOB_ID.search(answer.stdout)
    if not words or killed or printed_id or (is_passing(final[-1]) and not is_limit(final[-1])):
        return Unclear(words or answer.words)
    return Rejected(words)


def is_limit(refusal: str) -> bool:
    """Whether the refusal is for a limit on the number of jobs, which passes as others end."""
    return bool(_PASSING_LIMIT.search(refusal))


def is_about_time_limit(refusal: str) -> bool:
    return "Requested time limit is invalid" in refusal


def with_time_min(argv: Sequence[str]) -> list[str]:
    """The same command for a site whose filter raises the time limit past the job's --deadline.

    With --time-min, Slurm shortens the limit to fit. It is no default, since a filter that lowers
    the limit below it gets the job rejected.
    """
    minutes = [word.removeprefix("--time=") for word in argv if word.startswith("--time=")][-1]
    return [*argv[:-1], f"--time-min={minutes}", argv[-1]]


def is_bad_option(refusal: str) -> bool:
    """Whether sbatch could not read an option, so that no partition and no retry can help."""
    return bool(_BAD_OPTION.search(refusal))


def is_passing(error: str) -> bool:
    """Whether the error means that slurmctld could not be reached, and not that it refused."""
    return bool(_NO_ANSWER.search(error))
