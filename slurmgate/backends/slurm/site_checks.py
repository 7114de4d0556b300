"""What `preflight` asks of Slurm about the site's own rules."""

import re
from collections.abc import Sequence

from attrs import frozen

from slurmgate.backends.slurm import ledger, rewrites, sbatch
from slurmgate.backends.slurm.ownership import Owner, Tag
from slurmgate.backends.slurm.programs import Programs
from slurmgate.model.observations import ExitRecord
from slurmgate.model.plan import Plan
from slurmgate.model.result import Check
from slurmgate.model.text import printable
from slurmgate.workspace.folders import AttemptFolder


@frozen
class SlurmSiteChecks:
    _programs: Programs

    async def shards(self, count: int) -> Sequence[Check]:
        answer = await self._programs.run("scontrol", "show", "config")
        return [array_size(answer.stdout, count)]

    async def options(self, plan: Plan, folder: AttemptFolder, job_id: str) -> Sequence[Check]:
        answer = await self._programs.run("scontrol", "show", "job", job_id)
        if "JobState" not in (job := rewrites.parse_job(answer.stdout)):
            return [Check("options", True, printable(f"not compared: {answer.words}", 300))]
        # The job may have gone to a fallback, so compare it with the placement that fits it best.
        comment = await _comment(folder, job_id)
        commands = (
            sbatch.command(plan, placement, folder=folder.path, comment=comment, queue_seconds=0)
            for placement in plan.resources.placements
        )
        rewritten = min((rewrites.compare(argv, job) for argv in commands), key=len)
        return rewritten or [Check("options", True, "Slurm shows the job as it was asked for")]

    def node(self, record: ExitRecord) -> Sequence[Check]:
        detail = (
            "works on the node"
            if record.confirmed
            else "does not work on the node. Each job ends a few seconds later for that, and a "
            "preemption can be missed if Slurm forgets the job before a controller has looked"
        )
        return [Check("node squeue", True, detail)]


async def _comment(folder: AttemptFolder, job_id: str) -> str:
    """The comment that slurmgate gave the job. It is empty if no call of sbatch printed this id."""
    run, calls = folder.run, ledger.read(await folder.watch())
    owner = Owner((await folder.agent.connection.hello()).uid, run.workspace.root)
    tags = (Tag(run.record.nonce, folder.number, c.number) for c in calls if c.job_id == job_id)
    return next((owner.comment(run.key, tag) for tag in tags), "")


def array_size(config: str, shards: int) -> Check:
    """Shards are the tasks of one array, whose size both of these settings limit."""
    found = re.findall(r"\b(MaxArraySize|max_array_tasks)\s*=\s*([0-9]{1,10})\b", config)
    if not found:
        return Check("shards", True, "`scontrol show config` does not show the site's MaxArraySize")
    name, limit = min(found, key=lambda setting: int(setting[1]))
    if shards <= int(limit):
        return Check("shards", True, f"{shards} are within the site's {name} of {limit}")
    fix = f"Use at most {limit}" if int(limit) > 1 else "It allows no job arrays, so use no shards"
    detail = f"{shards} are more than the site's {name} of {limit}. {fix}, or ask the site."
    return Check("shards", False, detail)
