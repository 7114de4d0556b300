"""What a run will need of Slurm, checked without submitting anything."""

import re
from collections.abc import Mapping, Sequence

from attrs import frozen

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.slurm import sbatch, states
from slurmgate.backends.slurm.programs import Programs
from slurmgate.backends.slurm.squeue import SEPARATOR, Queue
from slurmgate.model.plan import Placement, Resources
from slurmgate.model.result import Check
from slurmgate.model.text import printable, suggestion

_OLDEST = (22, 5)  # before it, squeue --states=all leaves out held and signalled jobs
_NEVER = re.compile(r"invalid (account|qos|generic|feature)|configuration is not available", re.I)
_FIX = "Check that slurmctld is up, and SLURM_CONF."


@frozen
class Partition:
    state: str
    time_limit: str
    default: bool


async def check(programs: Programs, queue: Queue, resources: Resources) -> Sequence[Check]:
    for program in ("scancel", "scontrol", "sbatch"):
        answer = await programs.run(program, "--version")
        if answer.status != 0:
            fix = f"Check SLURM_CONF, and that `{program} --version` works for this account."
            return [Check("slurm", False, printable(f"{program} failed: {answer.words}. {fix}"))]
    version = _version(answer.stdout)
    try:
        await queue.live_folders(states.is_live)
    except UnansweredError as error:
        return [version, Check("scheduler", False, f"{error}. {_FIX}")]
    # The header ends the line of a site's banner.
    answer = await programs.run("sinfo", "--all", f"--format={SEPARATOR.join(['%P', '%a', '%l'])}")
    if answer.status != 0:
        detail = printable(f"sinfo failed: {answer.words}. {_FIX}")
        return [version, Check("partitions", False, detail)]
    partitions = parse_partitions(answer.stdout)
    places = [_partition(placement, partitions) for placement in resources.placements]
    tried = await _request(programs, resources) if all(place.ok for place in places) else []
    return [version, *places, *tried]


async def _request(programs: Programs, resources: Resources) -> list[Check]:
    """Try the resources with --test-only. Only a refusal that no run can avoid is a failure."""
    refusals = []
    for placement in resources.placements:
        if (argv := sbatch.trial(resources, placement)) is None:
            return []
        if (answer := await programs.run(*argv)).status == 0:
            return [Check("request", True, "Slurm would accept these resources")]
        refusals.append(answer.words.rstrip("."))
    words = printable("; ".join(dict.fromkeys(refusals)), 600)
    if all(map(_NEVER.search, refusals)):
        fix = "`slurmgate gpus` lists its GPUs, and sacctmgr your accounts."
        return [Check("request", False, f"Slurm would reject it: {words}. {fix}")]
    return [Check("request", True, f"it could not be tried out: {words}")]


def parse_partitions(output: str) -> dict[str, Partition]:
    rows = (line.strip().split(SEPARATOR) for line in output.splitlines())
    return {
        row[0].removesuffix("*"): Partition(row[1], row[2], default=row[0].endswith("*"))
        for row in rows
        if len(row) == 3 and row[1] != "AVAIL"
    }


def _version(output: str) -> Check:
    match = re.search(r"(?m)slurm\S{0,20} ((\d{1,4})\.(\d{1,4})\S{0,40})\s*$", output)
    if not match:
        return Check(
            "slurm", True, printable(f"of a version that could not be read: {output.strip()}", 200)
        )
    if (int(match[2]), int(match[3])) < _OLDEST:
        return Check(
            "slurm",
            False,
            printable(f"version {match[1]} is too old. Ask the site for 22.05 or later."),
        )
    return Check("slurm", True, printable(f"version {match[1]}"))


def _partition(placement: Placement, partitions: Mapping[str, Partition]) -> Check:
    default = next((name for name, partition in partitions.items() if partition.default), None)
    if not (names := placement.partition or default):
        return Check(
            "partition", False, "the cluster has no default. Name one with --preferred-partition."
        )
    found = []
    for name in names.split(","):
        if name not in partitions:
            return Check(
                "partition", False, printable(f"there is no {name}. {suggestion(name, partitions)}")
            )
        state, limit = partitions[name].state, partitions[name].time_limit
        if state != "up":
            return Check(
                "partition",
                False,
                printable(f"{name} is {state}. Choose another, or ask the site."),
            )
        found.append(f"{name} is up, with a time limit of {limit}")
    return Check("partition", True, printable("; ".join(found)))
