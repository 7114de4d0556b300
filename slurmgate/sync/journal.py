"""The journal of one repository's runs. It lies beside them, so every machine sees the same one.

    ROOT/sync/DIGEST/
        lock            held by the agent of a pass
        KEY.open        an Entry; `gc` spares its run
        KEY.ended       the Entry from its end on; a late write of KEY.open cannot undo that
        memory          a Memory

Like all that comes from the cluster, it is data. It can make a pass post a status, but nothing runs
on its word: the forge and the gate are asked again.
"""

import contextlib

import trio

from slurmgate.agent import layout
from slurmgate.agent.journal import MAX_FILE
from slurmgate.model import codec
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.text import printable
from slurmgate.source.names import OBJECT_ID
from slurmgate.sync.values import (
    ERROR,
    FAILURE,
    FORMAT,
    PENDING,
    SUCCESS,
    Entry,
    Memory,
    digest,
)
from slurmgate.workspace.folders import Workspace

_MEMORY = "memory"
_MAX_FILES = 100_000
_LOCK_WAIT = 3.0  # the agent of a killed pass needs a moment to notice


class Journal:
    def __init__(self, workspace: Workspace, repository: str) -> None:
        self._agent, self._repository = workspace.agent, repository
        self.root = workspace.root
        self._folder = f"{workspace.root}/{layout.JOURNALS}/{digest(repository)}"
        self.entries: dict[str, Entry] = {}
        self.memory = Memory()
        self.unreadable: dict[str, str] = {}  # by key: why

    async def lock(self) -> bool:
        give_up = trio.current_time() + _LOCK_WAIT
        while not await self._agent.ask(bool, "lock_journal", self._folder):
            if trio.current_time() > give_up:
                return False
            await trio.sleep(0.2)
        return True

    async def require_lock(self) -> None:
        """A connection that broke has lost the lock, and another pass may have it now."""
        if not await self._agent.ask(bool, "lock_journal", self._folder):
            raise InfrastructureError("Another pass has taken over.")

    async def read(self) -> None:
        texts: dict[str, str] = {}
        page: dict[str, str]
        while page := await self._agent.ask(
            dict[str, str], "read_journal", self._folder, max(texts, default="")
        ):
            if page.keys() & texts.keys() or len(texts) > _MAX_FILES:
                raise InfrastructureError(printable(f"{self._folder} has no end. Remove it."))
            texts |= page
        with contextlib.suppress(ValueError):  # it only saves requests
            memory = codec.loads(texts.get(_MEMORY, "{}"), Memory)
            self.memory = memory if memory.format == FORMAT else Memory()
        for name, text in texts.items():
            key = name.removesuffix(layout.OPEN_ENTRY).removesuffix(layout.ENDED_ENTRY)
            if name == key + (
                layout.ENDED_ENTRY if key + layout.ENDED_ENTRY in texts else layout.OPEN_ENTRY
            ):
                try:
                    self.entries[key] = parse_entry(text, key, self._repository)
                except ValueError as error:
                    why = f"{self._folder}/{name} cannot be read: {error}. Remove it."
                    self.unreadable[key] = printable(why)

    async def write(self, entry: Entry) -> None:
        key = entry.target.key
        if self.entries.get(key) != entry:
            await self._keep(
                key + (layout.ENDED_ENTRY if entry.ended else layout.OPEN_ENTRY), entry
            )
            self.entries[key] = entry

    async def remember(self, memory: Memory) -> None:
        if memory != self.memory and len(codec.dumps(memory)) <= MAX_FILE:
            await self._keep(_MEMORY, memory)
            self.memory = memory

    async def forget(self, key: str) -> None:
        for suffix in (layout.OPEN_ENTRY, layout.ENDED_ENTRY):
            await self._agent.do("remove", f"{self._folder}/{key}{suffix}")
        del self.entries[key]

    async def _keep(self, name: str, value: object) -> None:
        await self.require_lock()
        await self._agent.do("keep", f"{self._folder}/{name}", payload=codec.dumps(value).encode())


def parse_entry(text: str, key: str, repository: str) -> Entry:
    """Raise ValueError unless it is an entry of this key and repository."""
    entry = codec.loads(text, Entry)
    target, states = entry.target, {each.state for each in entry.suites.values()}
    if entry.format != FORMAT:
        raise ValueError(f"it has format {entry.format}; a newer slurmgate may read it")
    if not (
        (target.key, target.repository) == (key, repository)
        and OBJECT_ID.fullmatch(target.sha)
        and OBJECT_ID.fullmatch(entry.config)
        and (target.branch is None) != (target.pull_request is None)
        and states <= {PENDING, SUCCESS, FAILURE, ERROR}
        and entry.suites.keys() >= set(entry.to_run)
    ):
        raise ValueError("it is not an entry of that run")
    return entry
