"""Shares a host's GPUs between runs. A GPU is free if it is idle and nobody holds its lock."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence

import trio
from attrs import evolve, frozen

from slurmgate.agent.locks import FREE, HELD
from slurmgate.backends.base import CannotStartError
from slurmgate.backends.host import devices, probe
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.gpus import Gpu
from slurmgate.model.plan import Gpus
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import AgentClient, RemoteError

LOCKED = "locked by a run"


@frozen
class Reservation:
    ticket: str  # the agent keeps the locks under it
    gpus: Sequence[Gpu]


@frozen
class Pool:
    agent: AgentClient
    members: Sequence[str] | None
    idle_memory: int | None
    lock_dir: str
    by_index: bool = False  # how the workload is told its GPUs; locks always go by UUID

    async def survey(self) -> Sequence[Gpu]:
        return (await self._with_locks(await self._probe()))[0]

    async def suitable(self, wanted: Gpus) -> Sequence[Gpu]:
        """Sample the suitable GPUs once. Raise CannotStartError if waiting would not help."""
        found = devices.suitable(await self._probe(samples=1), wanted)
        gpus, faults = await self._with_locks(found)
        if len(gpus) - len(faults) < wanted.count:
            raise CannotStartError.because(
                f"A GPU's lock cannot be used: {faults[0]}. Have it removed, or set another "
                "[host] lock_dir for all who share the host."
            )
        return gpus

    @contextlib.asynccontextmanager
    async def reserve(self, gpus: Sequence[Gpu], count: int) -> AsyncIterator[Reservation | None]:
        """Lock `count` GPUs and check that they are still idle. Yield None if that fails.

        The locks are released on exit, unless a job has taken them over.
        """
        ticket, idle = secrets.token_hex(8), {g.uuid: g for g in gpus if g.state == "idle"}
        if len(idle) < count:
            yield None
            return
        try:
            with self._explaining():
                arguments = (self.lock_dir, list(idle), count, ticket)
                locked: list[str] = await self.agent.ask(list[str], "lock_gpus", *arguments)
            # Somebody who takes no locks may have begun to use one since the first look.
            after = await self._probe() if locked else ()
            chosen = [gpu for gpu in after if gpu.uuid in locked and gpu.state == "idle"]
            chosen = [gpu for gpu in chosen if gpu.device]
            yield Reservation(ticket, chosen) if len(chosen) == count else None
        finally:
            with trio.move_on_after(1) as scope, contextlib.suppress(InfrastructureError):
                scope.shield = True
                await self.agent.do("unlock_gpus", ticket)

    async def _probe(self, samples: int = 3) -> Sequence[Gpu]:
        return await probe.survey(
            self.agent,
            pool=self.members,
            idle_memory=self.idle_memory,
            samples=samples,
            by_index=self.by_index,
        )

    async def _with_locks(self, gpus: Sequence[Gpu]) -> tuple[list[Gpu], list[str]]:
        """Return the GPUs with their locks taken into account, and any lock errors."""
        with self._explaining():
            uuids = [gpu.uuid for gpu in gpus if gpu.uuid]
            locks: dict[str, str] = await self.agent.ask(
                dict[str, str], "inspect_locks", self.lock_dir, uuids
            )
        faults = [printable(lock) for lock in locks.values() if lock not in (FREE, HELD)]
        return [_with_lock(gpu, locks.get(gpu.uuid, FREE)) for gpu in gpus], faults

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn the agent's error into one that names the lock file or folder, and the fix."""
        try:
            yield
        except RemoteError as error:
            what, fix = f"folder {self.lock_dir}", "Make it a real folder of mode 1777"
            if error.path.startswith(f"{self.lock_dir}/"):
                what, fix = f"file {error.path}", "Have it removed"
            raise CannotStartError.because(
                f"The lock {what} cannot be used ({error.code}). {fix}, or set another "
                "[host] lock_dir for all who share the host."
            ) from None


def _with_lock(gpu: Gpu, lock: str) -> Gpu:
    if lock == FREE:
        return gpu
    if lock == HELD:
        return evolve(gpu, state="busy", reason=LOCKED)
    return evolve(gpu, state="unknown", reason=printable(lock))
