"""The script of the job that `preflight --submit` runs, and what its output means. Pure."""

import re
import shlex
from collections.abc import Mapping, Sequence

from slurmgate.agent import layout
from slurmgate.config import confinement
from slurmgate.model.plan import Plan
from slurmgate.model.result import Check
from slurmgate.model.text import printable
from slurmgate.model.units import duration_text

QUESTION, ANSWER = "question", "answer"  # files in the job's folder, one written by each side
READY, DONE = "ready", "done"
ANSWER_WAIT = 90  # NFS may hide a new file for 60 s

# The shell's parent is the supervisor, so that is the Python which a run uses on this node.
_SCRIPT = rf"""
set +e
say() {{ printf '\nslurmgate-probe %s=%s\n' "$1" "${{2//$'\n'/; }}"; }}
say node "$HOSTNAME"
python=$(readlink "/proc/$PPID/exe") && version=$("$python" -V 2>&1) &&
    say python "${{version#Python }} at $python"
say module "$(type -t module)"
[[ ${{CUDA_VISIBLE_DEVICES+set}}$ROCR_VISIBLE_DEVICES$ZE_AFFINITY_MASK ]] &&
    say devices "${{CUDA_VISIBLE_DEVICES:-${{ROCR_VISIBLE_DEVICES:-$ZE_AFFINITY_MASK}}}}"
type nvidia-smi >/dev/null 2>&1 && say nvidia-smi "$(timeout 20 nvidia-smi -L 2>&1)"
trial=$("${{python:-python3}}" -I -S ../{layout.AGENT} --try-confinement "${{PWD%/*}}" "$@" 2>&1) &&
    say confines || say unconfined "$trial"
say {READY}
SECONDS=0
until : <. && [ -L {QUESTION} ] && echo yes >{ANSWER} || ((SECONDS > {ANSWER_WAIT})); do
    sleep 0.05
done
say {DONE}
"""

_FACT = re.compile(r"(?m)^slurmgate-probe ([a-z-]+)=(.*)\n")


def script(mounts: Sequence[str]) -> str:
    """`mounts` are for the trial of confinement, which runs nothing but `:` inside."""
    return shlex.join(["set", "--", *mounts]) + _SCRIPT


def read(log: str) -> dict[str, str]:
    """Find the facts among whatever else the site's start-up files print."""
    return {name: printable(value.strip(), 500) for name, value in _FACT.findall(log)}


def node_checks(facts: Mapping[str, str], asked: Plan) -> list[Check]:
    python = facts.get("python", "3.6 or later, at a path that the job could not read")
    return [
        Check("node python", True, python),
        _module(bool(facts.get("module")), asked.workload.setup or ""),
        _gpus(facts, asked.resources.gpus.count if asked.resources.gpus else 0),
    ]


def can_confine(facts: Mapping[str, str], asked: Plan) -> Check:
    """A node that cannot confine fails the check only for a suite that is always confined."""
    problem = confinement.obstacle(asked)
    if not problem and "confines" in facts:
        return Check("confinement", True, "the node can confine a workload")
    problem = problem or f"{facts.get('unconfined') or 'the trial gave no answer'}."
    if asked.workload.confine:
        return Check("confinement", False, f"the job would be refused: {problem}")
    return Check("confinement", True, f"not asked for, but an approved commit needs it: {problem}")


def shared_folder(delay: float | None, disk_wait: float) -> Check:
    """`delay` is for a file to reach the node and another to come back; None if none came."""
    if delay is None:
        detail = (
            f"the node did not answer a new file within {duration_text(ANSWER_WAIT)}. Choose a "
            "--remote-root on another file system."
        )
        return Check("shared folder", False, detail)
    detail = f"a file reached the node, and its answer came back, in {delay:.2f}s"
    if delay > disk_wait:
        detail += f". A run waits only {duration_text(disk_wait)} for files; raise --disk-wait."
    return Check("shared folder", delay <= disk_wait, detail)


def _module(found: bool, setup: str) -> Check:
    if found:
        return Check("module", True, "the job has the `module` command")
    if re.search(r"(?m)^\s*module\s", setup) and not re.search(r"(?m)^\s*(source|\.)\s", setup):
        detail = (
            "the suite's setup calls `module`, which the job lacks. Source its init file first."
        )
        return Check("module", False, detail)
    return Check("module", True, "the job has no `module` command")


def _gpus(facts: Mapping[str, str], wanted: int) -> Check:
    devices, listing = facts.get("devices", ""), facts.get("nvidia-smi")
    named = [name for name in devices.split(",") if name not in ("", "-1", "NoDevFiles")]
    seen = len(named) if "devices" in facts else len(re.findall(r"\bGPU \d+:", listing or ""))
    detail = f"{seen} visible" + f" (devices {devices})" * bool(named)
    detail += "; the node has no nvidia-smi" if listing is None else f"; nvidia-smi says: {listing}"
    if seen < wanted:
        detail = f"{wanted} asked for, but {detail}. Ask the site how a job gets its GPUs."
    return Check("node gpus", seen >= wanted, detail)
