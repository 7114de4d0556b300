"""Run commands in the lab's environment."""

import os
import subprocess
from collections.abc import Sequence

from attrs import frozen

from slurmgate.lab.account import SHELL, SYSTEM_PATH, caller
from slurmgate.lab.daemons import MARK
from slurmgate.lab.errors import LabUnavailableError, output_tail
from slurmgate.lab.layout import Layout
from slurmgate.lab.record import Record


@frozen
class Shell:
    layout: Layout
    record: Record

    def slurm_variables(self, *, shims: bool = True) -> dict[str, str]:
        path = f"{self.layout.programs}:{SYSTEM_PATH}"
        return {
            "SLURM_CONF": str(self.layout.slurm_conf),
            "PATH": f"{self.layout.shims}:{path}" if shims else path,
        }

    def login_variables(self) -> dict[str, str]:
        return {
            **self.slurm_variables(),
            "HOME": str(self.layout.home),
            "TMPDIR": str(self.layout.root / "tmp"),
            MARK: self.record.token,
        }

    def run(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        admin: bool = False,
        stdin: str | None = None,
    ) -> subprocess.CompletedProcess[str]:
        account = caller() if admin else self.record.account
        environment = {
            **self.login_variables(),
            **self.slurm_variables(shims=not admin),
            "USER": account.name,
            "LOGNAME": account.name,
            "SHELL": SHELL,
        }
        return subprocess.run(
            argv,
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=self.layout.home,
            env=environment,
            umask=0o022,
            **account.popen_options,
        )

    def require(self, *argv: str | os.PathLike[str], stdin: str | None = None) -> str:
        """Run a set-up command as the administrator and return its output. Raise if it fails."""
        done = self.run(argv, admin=True, stdin=stdin)
        if done.returncode:
            raise LabUnavailableError(
                f"{argv[0]} failed in the lab: {output_tail(done.stderr + done.stdout)}. "
                "Check any config lines that you added."
            )
        return done.stdout
