"""The demo: a sample repository, a lab, and the commands that a CI job would run."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import click
from attrs import frozen
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from slurmgate.cli.printing import say
from slurmgate.lab import Lab, LabUnavailableError
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.programs import child_environment

_SAMPLE = {
    "slurmgate.toml": """\
[source]
branches = ["main"]

[suites.build]
command = "seq 100 > numbers; echo built"
artifacts = ["numbers"]

[suites.fp32]
needs = ["build"]
command = "sh check.sh $SLURMGATE_JOB_INPUTS/build/numbers"
junit = ["junit.xml"]

[suites.fp8]
extends = "fp32"
env = { DIGITS = "2" }  # too few for the sum

[suites.demo]
command = "seq 100 > numbers; sh check.sh numbers"
junit = ["junit.xml"]
""",
    "check.sh": """\
echo "commit $SLURMGATE_JOB_SOURCE_SHA, GPU ${CUDA_VISIBLE_DEVICES:-none}"
sum=$(awk -v format="%.${DIGITS:-7}g" '{ s += $1 } END { print sprintf(format, s) + 0 }' "$1")
echo "1 + ... + 100 = $sum"
[ "$sum" = 5050 ] || failure="<failure message='$sum is not 5050'/>"
echo "<testsuite><testcase name='test_sum'>$failure</testcase></testsuite>" > junit.xml
sleep 2
[ -z "$failure" ]
""",
}
LANE = ("run", "--suite", "fp32", "--suite", "fp8")
_FAILED = 1
_FALLBACK = ("--preferred-partition", "compute-1", "--fallback-partition", "compute-0")


@frozen
class Sample:
    """The sample repository, and a place to run it. With no lab, that is this machine."""

    repository: Path
    sha: str
    environment: Mapping[str, str]
    lab: Lab | None

    @property
    def gpus(self) -> tuple[str, ...]:
        return ("--gpus", "1") if self.lab else ()

    def slurmgate(self, *arguments: str) -> int:
        click.echo(f"$ slurmgate {shlex.join(arguments)}", err=True)
        argv = [sys.executable, "-P", "-m", "slurmgate", *arguments]
        return subprocess.run(
            argv, cwd=self.repository, env=self.environment, check=False
        ).returncode


def run(output: str | None) -> int:
    """Return 0 if each step ended as it should, or else a code that says how it did not."""
    evidence = os.path.abspath(output or tempfile.mkdtemp(prefix="slurmgate-demo-"))
    with open_sample() as sample:
        _heading("1. A lane: one build, and two suites that test it. One of them has a bug.")
        if (code := sample.slurmgate(*LANE, *sample.gpus)) != _FAILED:
            return code or SlurmgateError.exit_code

        if sample.lab:
            _heading("2. A fallback: someone else's job has taken the preferred partition.")
            sample.lab.run("sbatch", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
        else:
            _heading("2. One suite that passes.")
        fallback = (*_FALLBACK, "--fallback-after", "2s") if sample.lab else ()
        if code := sample.slurmgate(
            "run", "--suite", "demo", *sample.gpus, *fallback, "--output", evidence
        ):
            return code

        _heading("3. The evidence is signed, and anyone with the public key can check it.")
        key = ("--public-key", "../signing-key.pub")
        code = sample.slurmgate("verify", evidence, *key, "--source-sha", sample.sha)
    _heading(f"The evidence in {evidence}:")
    for path in sorted(filter(Path.is_file, Path(evidence).rglob("*"))):
        click.echo(f"  {path.relative_to(evidence)}", err=True)
    return code


@contextlib.contextmanager
def open_sample() -> Iterator[Sample]:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurmgate-demo-")))
        # Keep the demo apart from any CI job that it runs in, and from the user's own runs.
        foreign = ("SLURMGATE_", "GITHUB_", "GITLAB_", "CI_", "GIT_")
        environment = {k: v for k, v in child_environment().items() if not k.startswith(foreign)}
        environment |= {"XDG_STATE_HOME": f"{scratch}/state", "GIT_CONFIG_GLOBAL": os.devnull}
        sha = _commit_sample(scratch / "sample", environment)
        environment["SLURMGATE_SIGNING_KEY"] = _new_signing_key(scratch / "signing-key.pub")

        say("starting a private Slurm cluster behind a jump host")
        lab = None
        try:
            lab = stack.enter_context(Lab.up(progress=say))
        except LabUnavailableError as error:
            say(f"Slurm cannot run here: {error}")
            say("using the host back end instead: this machine, with no Slurm, SSH or GPU")
            place = {"BACKEND": "host", "REMOTE_ROOT": f"{scratch}/root"}
        else:
            place = {"SSH_CONFIG": str(lab.ssh_config), "EXPECTED_UID": str(lab.uid)}
        environment |= {f"SLURMGATE_{name}": value for name, value in place.items()}
        yield Sample(scratch / "sample", sha, environment, lab)


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True, err=True)


def _new_signing_key(public: Path) -> str:
    key = Ed25519PrivateKey.generate()
    public.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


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
