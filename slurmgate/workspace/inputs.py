"""Passes one suite's artifacts on to another's attempt. They are copied on the cluster's disk."""

import hashlib

from attrs import frozen

from slurmgate.agent import layout
from slurmgate.model import codec
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.plan import Input
from slurmgate.model.text import printable
from slurmgate.workspace.agent_client import AgentClient

_FILES_IN_A_CALL = 200  # with the longest paths, still well inside a message
_COPY_TIMEOUT = 3600


@frozen
class InputFile:
    name: str  # under artifacts/ in the evidence, and under the need's folder in the job
    size: int
    sha256: str


@frozen(kw_only=True)
class InputFiles:
    """The artifacts of a need, as its evidence has them, and the attempt that made them."""

    need: str
    files: tuple[InputFile, ...]
    attempt_folder: str
    shards: int

    @property
    def in_plan(self) -> Input:
        """It says what the files are and not where, so the same files give the same plan."""
        digest = hashlib.sha256(codec.canonical(self.files)).hexdigest()
        return Input(self.need, digest, len(self.files), sum(file.size for file in self.files))

    async def copy_into(self, agent: AgentClient, draft: str) -> None:
        wanted = [(self._path(file.name), file.name, file.size, file.sha256) for file in self.files]
        for start in range(0, len(wanted) or 1, _FILES_IN_A_CALL):
            batch = wanted[start : start + _FILES_IN_A_CALL]
            arguments = (draft, self.need, self.attempt_folder, batch)
            wrong: str | None = await agent.ask(
                str | None, "copy_inputs", *arguments, timeout=_COPY_TIMEOUT
            )
            if wrong is not None:
                await agent.do("remove", draft)
                raise InfrastructureError(
                    f"The artifact {printable(wrong, 200)} of {self.need} was changed or removed "
                    "on the cluster after it was collected. To run anew, choose another --run-key."
                )

    def _path(self, name: str) -> str:
        label, path = name.split("/", 1) if self.shards > 1 else ("0", name)
        return f"{layout.work('.', int(label.removeprefix('shard-')), self.shards)}/{path}"
