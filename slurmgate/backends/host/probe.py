"""Asks a host's nvidia-smi or amd-smi which GPUs are idle."""

import contextlib
from collections.abc import Sequence

import trio
from attrs import evolve

from slurmgate.backends.host import amd, nvidia
from slurmgate.backends.host.devices import select
from slurmgate.backends.host.readings import Reading, judge
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.gpus import Gpu, Vendor
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import AgentClient, RemoteError
from slurmgate.workspace.commands import Completed, run_command

_BETWEEN_SAMPLES = 0.25
_TIMEOUT = 30
_NVIDIA_STATUSES = {9: "the driver is not loaded", 15: "a GPU has fallen off the bus"}
_AMD_PROGRAMS = ("amd-smi", "/opt/rocm/bin/amd-smi")  # ROCm does not add itself to PATH
_ROCMINFO_PROGRAMS = ("rocminfo", "/opt/rocm/bin/rocminfo")


class ProbeError(InfrastructureError):
    """The GPUs could not be read, which is not the same as none being idle."""


class _AbsentError(Exception):
    """The host has no such program."""


async def survey(
    agent: AgentClient,
    *,
    pool: Sequence[str] | None,
    idle_memory: int | None,
    samples: int = 3,
    by_index: bool = False,
) -> tuple[Gpu, ...]:
    """Sample the pool's GPUs, in index order. Raise InputError if one does not exist."""
    tool, first = await _first_sample(agent, by_index)
    taken = [first]
    while True:
        gpus = select(judge(tool.vendor, taken, idle_memory), pool)
        # A further sample can only find fewer idle.
        if len(taken) >= samples or not any(gpu.state == "idle" for gpu in gpus):
            return gpus
        await trio.sleep(_BETWEEN_SAMPLES)
        try:
            taken.append(await tool.sample())
        except _AbsentError as error:
            raise ProbeError(f"{error} vanished during the probe. Try again.") from None


class _Nvidia:
    vendor: Vendor = "nvidia"

    def __init__(self, agent: AgentClient, by_index: bool) -> None:
        self._agent, self._by_index = agent, by_index

    async def sample(self) -> list[Reading]:
        answer = await self._ask(nvidia.GPUS, nvidia.FORMAT)
        lost, only = nvidia.parse_lost(f"{answer.stdout}\n{answer.stderr}"), []
        if lost or answer.status == 15:
            # One lost GPU fails a query of all, so the others are asked for by name.
            listing = await self._ask("-L")
            lost = nvidia.parse_lost(f"{listing.stdout}\n{listing.stderr}") or lost
            if healthy := nvidia.parse_list(listing.stdout):
                only = [f"--id={','.join(healthy)}"]
                answer = await self._ask(nvidia.GPUS, nvidia.FORMAT, *only)
        if not (readings := nvidia.parse_gpus(answer.stdout)):
            raise _failure("nvidia-smi", answer, _NVIDIA_STATUSES.get(answer.status or 0))
        processes = await self._ask(nvidia.PROCESSES, nvidia.FORMAT, *only)
        for each in (answer, processes):
            if each.status != 0:
                raise _failure("nvidia-smi", each, _NVIDIA_STATUSES.get(each.status or 0))
        found = nvidia.with_lost(nvidia.with_processes(readings, processes.stdout), lost)
        if not self._by_index:
            return found
        # CUDA does not count a GPU that has failed, so then its numbers are not nvidia-smi's.
        whole = all(each.uuid for each in found)
        return [evolve(each, device=str(each.index) if whole else "") for each in found]

    async def _ask(self, *arguments: str) -> Completed:
        return await _run(self._agent, "nvidia-smi", *arguments)


class _Amd:
    vendor: Vendor = "amd"

    def __init__(self, agent: AgentClient, program: str, by_index: bool) -> None:
        self._agent, self._program, self._by_index = agent, program, by_index
        self._listed: amd.Entries = {}
        self._static: amd.Entries = {}

    async def sample(self) -> list[Reading]:
        if not self._listed:
            try:
                self._listed = await self._ask("list", "-e")
            except ProbeError:  # -e came with ROCm 6.4
                self._listed = await self._ask("list")
            wanted = amd.has_hip_uuids(self._listed) and not self._by_index
            runtime = await self._rocminfo() if wanted else ""
            self._listed = amd.with_confirmed_uuids(self._listed, runtime)
            with contextlib.suppress(ProbeError):  # it gives only the names
                self._static = await self._ask("static", "--asic")
        metrics = await self._ask("metric", "--usage", "--mem-usage")
        return amd.readings(self._listed, self._static, metrics, await self._ask("process"))

    async def _rocminfo(self) -> str:
        for program in _ROCMINFO_PROGRAMS:
            with contextlib.suppress(_AbsentError, ProbeError):
                return (await _run(self._agent, program)).stdout
        return ""

    async def _ask(self, *arguments: str) -> amd.Entries:
        answer = await _run(self._agent, self._program, *arguments, "--json")
        if answer.status != 0:
            raise _failure("amd-smi", answer)
        try:
            return amd.parse_entries(answer.stdout)
        except ValueError as error:
            raise _failure("amd-smi", answer, f"its answer is unreadable: {error}") from None


async def _first_sample(agent: AgentClient, by_index: bool) -> tuple[_Nvidia | _Amd, list[Reading]]:
    """Find the tool that works. An image may have one vendor's tool and the other's GPUs."""
    tools: list[_Nvidia | _Amd] = [_Nvidia(agent, by_index)]
    tools += [_Amd(agent, program, by_index) for program in _AMD_PROGRAMS]
    failure = None
    for tool in tools:
        try:
            return tool, await tool.sample()
        except _AbsentError:
            continue
        except ProbeError as error:
            failure = failure or error
    raise failure or ProbeError(
        "Neither nvidia-smi nor amd-smi is on the account's PATH. Add its folder; or, if the "
        "GPUs are in another machine, pass --ssh-host."
    )


async def _run(agent: AgentClient, *argv: str) -> Completed:
    try:
        answer = await run_command(agent, argv, timeout=_TIMEOUT)
    except RemoteError as error:
        if error.code == "ENOENT":
            raise _AbsentError(argv[0]) from None
        raise
    if answer.status is None:
        raise ProbeError(f"{argv[0]} did not answer in {_TIMEOUT}s. Check the host's GPU driver.")
    if not answer.complete:
        raise ProbeError(f"{argv[0]} printed more than 1 MiB. Run it on the host to see why.")
    return answer


def _failure(program: str, answer: Completed, cause: str | None = None) -> ProbeError:
    cause = cause or (f"it exited with {answer.status}" if answer.status else "it listed no GPU")
    return ProbeError(
        f"{program} failed, so no GPU can be called idle: {printable(cause, 200)} "
        f"({printable(answer.words, 300)}). Run it on the host, and check the driver."
    )
