"""The demo: a sample repository, a lab, and the commands that a CI job would run."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import click

from slurmgate.cli.printing import say
from slurmgate.lab import Lab, LabUnavailableError
from slurmgate.model.errors import InputError
from slurmgate.model.programs import child_environment

_SAMPLE = {
    "slurmgate.toml": """\
[source]
branches = ["main"]

[suites.demo]
command = "sh check.sh"
junit = ["junit.xml"]
""",
    "check.sh": """\
echo "commit $SLURMGATE_JOB_SOURCE_SHA, GPU ${CUDA_VISIBLE_DEVICES:-none}"
sum=$(seq 100 | awk '{ sum += $1 } END { print sum }')
echo "1 + ... + 100 = $sum"
[ "$sum" = 5050 ] || failure='<failure message="wrong sum"/>'
echo "<testsuite><testcase name='sum'>$failure</testcase></testsuite>" > junit.xml
""",
}


def run(output: str | None) -> int:
    evidence = os.path.abspath(output or tempfile.mkdtemp(prefix="slurmgate-demo-"))
    with tempfile.TemporaryDirectory(prefix="slurmgate-demo-") as scratch:
        # Keep the demo apart from any CI job that it runs in, and from the user's own runs.
        foreign = ("SLURMGATE_", "GITHUB_", "GITLAB_", "CI_", "GIT_")
        environment = {k: v for k, v in child_environment().items() if not k.startswith(foreign)}
        environment |= {"XDG_STATE_HOME": f"{scratch}/state", "GIT_CONFIG_GLOBAL": os.devnull}
        repository = Path(scratch, "sample")
        sha = _commit_sample(repository, environment)

        def slurmgate(*arguments: str) -> int:
            click.echo(f"\n$ slurmgate {shlex.join(arguments)}", err=True)
            argv = [sys.executable, "-P", "-m", "slurmgate", *arguments]
            return subprocess.run(argv, cwd=repository, env=environment, check=False).returncode

        say("starting a private Slurm cluster behind a jump host")
        with contextlib.ExitStack() as stack:
            try:
                lab = stack.enter_context(Lab.up(progress=say))
            except LabUnavailableError as error:
                say(f"Slurm cannot run here: {error}")
                say("using the host back end instead: this machine, with no Slurm, SSH or GPU")
                place, gpus = ["--backend", "host", "--remote-root", f"{scratch}/root"], []
            else:
                environment |= {
                    "SLURMGATE_SSH_CONFIG": str(lab.ssh_config),
                    "SLURMGATE_EXPECTED_UID": str(lab.uid),
                }
                place, gpus = [], ["--gpus", "1"]
            suite = ["--controller-sha", sha, "--suite", "demo", *gpus, "--output", evidence]
            code = slurmgate("preflight", *place) or slurmgate("run", *place, *suite)
    click.echo(f"\nThe evidence in {evidence}:", err=True)
    for path in sorted(filter(Path.is_file, Path(evidence).rglob("*"))):
        click.echo(f"  {path.relative_to(evidence)}", err=True)
    return code


def _commit_sample(repository: Path, environment: Mapping[str, str]) -> str:
    def git(*arguments: str) -> str:
        argv = [
            "git",
            "-c",
            "user.name=slurmgate",
            "-c",
            "user.email=demo@slurmgate.invalid",
            *arguments,
        ]
        try:
            return subprocess.check_output(argv, cwd=repository, env=environment, text=True).strip()
        except FileNotFoundError:
            raise InputError("git is not on PATH. Install it.") from None

    repository.mkdir()
    for name, text in _SAMPLE.items():
        (repository / name).write_text(text)
    git("-c", "init.defaultBranch=main", "init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message=Add a check")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    return git("rev-parse", "HEAD")
