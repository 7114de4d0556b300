"""Runs a program through the agent, from an argument list."""

import re
from collections.abc import Mapping, Sequence

import trio
from attrs import frozen

from slurmgate.workspace.agent_client import AgentClient, ProcessLimit

# What bash, zsh, dash, busybox, tcsh, Python and Slurm print at the limit on processes.
_CANNOT_FORK = re.compile(
    r"fork( failed)?: (resource temporarily unavailable|cannot allocate memory)|can(not|'t) fork"
    r"|^no more processes|BlockingIOError: \[Errno 11\]|pthread_create.*temporarily unavailable",
    re.IGNORECASE | re.MULTILINE,
)
_PAUSE_AFTER_DOUBT = 10.0


@frozen
class Completed:
    status: int | None  # None if it was killed for taking too long
    stdout: str
    stderr: str
    complete: bool = True  # False if stdout was cut at the agent's limit

    @property
    def words(self) -> str:
        """The last lines of its output, for quoting in a message."""
        lines = [line.strip() for line in (self.stderr or self.stdout).splitlines() if line.strip()]
        return "; ".join(lines[-4:]) or f"exit status {self.status}"


async def run_command(
    agent: AgentClient,
    argv: Sequence[str],
    *,
    variables: Mapping[str, str] | None = None,
    cleared: Sequence[str] = (),
    timeout: float = 60,
    repeat: bool = True,
    unwanted: str | None = None,
) -> Completed:
    """Run a program, waiting out a limit on processes. A missing one is RemoteError ENOENT.

    A site's wrapper that could not fork may have done its work first. So without `repeat` its
    answer is returned, after a pause that keeps the caller from using up its own tries.
    """
    arguments = (argv, variables or {}, cleared, timeout, unwanted)
    process_limit = ProcessLimit()
    while True:
        completed: Completed = await agent.ask(
            Completed, "run_command", *arguments, timeout=timeout + 30, repeat=repeat
        )
        answered = completed.status == 0 and completed.stdout
        if answered or not _CANNOT_FORK.search(completed.stderr):
            return completed
        if not repeat:
            await trio.sleep(_PAUSE_AFTER_DOUBT)
            return completed
        await process_limit.wait(completed.words)
