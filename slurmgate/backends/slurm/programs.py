"""Runs Slurm's commands so that nothing in the account's environment changes what they do."""

import contextlib
from collections.abc import Collection, Sequence

import trio

from slurmgate.model.errors import InfrastructureError
from slurmgate.model.events import Notice
from slurmgate.workspace.agent_client import AgentClient, RemoteError
from slurmgate.workspace.channel import caller
from slurmgate.workspace.commands import Completed, run_command

# These hide jobs, redirect a submission or turn a cancel into nothing, all with exit status 0.
_CLEARED = (
    *("SBATCH_", "SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_", "SCONTROL_"),
    *("SLURM_CLUSTERS", "SLURM_TIME_FORMAT", "SLURM_EXPORT_ENV", "SLURM_JOB", "SLURM_ARRAY_"),
    *("SLURM_HINT", "SLURM_HOSTFILE"),
)
_CHOOSE_A_CLUSTER = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")
_FROM_PROFILE = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
_LOGIN_SHELLS = (  # echo ends the line of a profile's greeting
    ("bash", "-l", "-c", "echo; exec env"),
    # tcsh takes -l only as its sole argument.
    ("sh", "-c", 'echo "echo; env" | exec "${SHELL:-sh}" -l'),
)


class NotInstalledError(InfrastructureError):
    """The command was not found, so it did nothing."""


class Programs:
    def __init__(self, agent: AgentClient, bin_dir: str | None, cluster: str | None = None) -> None:
        self._agent, self._bin_dir = agent, bin_dir
        self._cluster_option = (f"--clusters={cluster}",) if cluster else ()
        self._variables: dict[str, str] = {}
        self._searching = trio.Lock()
        self._warned = False

    async def run(
        self, *argv: str, repeat: bool = True, unwanted: str | None = None, **variables: str
    ) -> Completed:
        async def if_found() -> Completed | None:
            try:
                return await run_command(
                    self._agent,
                    (argv[0], *self._cluster_option, *argv[1:]),
                    variables={**self._variables, **variables},
                    cleared=_CLEARED,
                    repeat=repeat,
                    unwanted=unwanted,
                )
            except RemoteError as error:
                if error.code != "ENOENT":
                    raise
                return None

        self._warn_of((await self._agent.connection.hello()).cluster_variables)
        if self._bin_dir and not self._variables:
            await self._search()
        if completed := await if_found():
            return completed
        await self._search()
        if completed := await if_found():
            return completed
        raise NotInstalledError(
            f"Slurm's {argv[0]} is not on the account's PATH, even in a login shell. Name its "
            "folder as bin_dir under [slurm] in slurmgate.toml; or, if the cluster is another "
            "machine, pass --ssh-host."
        )

    def _warn_of(self, names: Collection[str]) -> None:
        """Say once that the account's choice of a cluster is ignored, unless one is configured."""
        ignored = [name for name in _CHOOSE_A_CLUSTER if name in names]
        if ignored and not self._cluster_option and not self._warned:
            self._warned = True
            message = (
                f"Ignoring {' and '.join(ignored)} in the account's environment, and using the "
                "login node's own cluster. To choose one, set `cluster` under [slurm] in "
                "slurmgate.toml."
            )
            caller().notify(Notice(message, warning=True))

    async def _search(self) -> None:
        """Jobs inherit the PATH that is found here, so that they find srun and squeue too."""
        async with self._searching:
            if self._variables:
                return
            if self._bin_dir:
                path = (await self._environment(("env",))).get("PATH", "/usr/bin:/bin")
                self._variables = {"PATH": f"{self._bin_dir}:{path}"}
                return
            for shell in _LOGIN_SHELLS:
                with contextlib.suppress(RemoteError):
                    variables = await self._environment(shell)
                    await run_command(self._agent, ("squeue", "--version"), variables=variables)
                    self._variables = variables
                    return

    async def _environment(self, argv: Sequence[str]) -> dict[str, str]:
        lines = (await run_command(self._agent, argv, timeout=20)).stdout.splitlines()
        pairs = [line.partition("=") for line in lines]
        self._warn_of([name for name, _, value in pairs if value])
        return {name: value for name, _, value in pairs if name in _FROM_PROFILE}
