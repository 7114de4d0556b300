"""`init` and `pin`: write a project's starter files, and show host keys to check."""

import os
from pathlib import Path
from typing import Any

import click

from slurmgate.cli import options, serving
from slurmgate.model.text import printable


@click.command()
@options.option("--gitlab", None, "Write a GitLab job, not a GitHub workflow.", variable=False)
@options.option(
    "--pull-requests", None, "Write the workflow that tests approved pull requests.", variable=False
)
@options.option(
    "--from",
    "REPOSITORY@SHA",
    "Where CI gets slurmgate: OWNER/NAME on GitHub, an https address on GitLab.",
    variable=False,
    dest="origin",
)
@options.option(
    "--branch", "NAME", "The reviewed branch. The default is the repository's own.", variable=False
)
@serving.for_init
def init(
    gitlab: bool | None,
    pull_requests: bool | None,
    origin: str | None,
    branch: str | None,
    **served: Any,
) -> None:
    """Write a starter slurmgate.toml and CI workflow.

    A file that exists is left as it is.

    \b
    Examples:
      slurmgate init --from "my-org/slurmgate@$SHA"
      slurmgate init --gitlab --branch release
      slurmgate init --serve --repository https://git.example.org/org/app --public-key ci.pub
    """
    from slurmgate.config import starter

    if serving.initialise(branch, gitlab or origin or pull_requests, **served):
        return
    if gitlab and pull_requests:
        raise click.UsageError("--pull-requests is for GitHub. On GitLab, use run --approved-by.")
    github = starter.PULL_REQUESTS if pull_requests else starter.GITHUB
    system = starter.GITLAB if gitlab else github
    started = starter.initialise(Path(), system, origin=origin, branch=branch)
    for name in started.written:
        click.echo(printable(f"Wrote {os.path.relpath(started.root / name)}"))
    for name in started.kept:
        click.echo(printable(f"Kept {os.path.relpath(started.root / name)}, which exists already"))
    click.echo("\nNext:")
    for number, step in enumerate(started.next_steps, start=1):
        click.echo(f"  {number}. {step}")


@click.command()
@click.argument("host")
@options.option("--ssh-config", "FILE", "Follow this file's route to HOST.")
def pin(host: str, ssh_config: str | None) -> None:
    """Show each hop's host keys, for you to check.

    HOST is host[:port], or an alias of --ssh-config or of SLURM_SSH_CONFIG. Nothing is stored or
    trusted: a host behind a jump is reached only once that jump is pinned.

    \b
    Examples:
      slurmgate pin login.example.org:2222
      slurmgate pin --ssh-config ci/ssh_config ci-slurm-login
    """
    import trio

    from slurmgate.ssh.keyscan import ScanResult, find_targets, scan

    def show(seen: ScanResult) -> None:
        for key in seen.keys:
            click.echo(f"# {seen.name} {key.kind} {key.fingerprint} ({seen.status(key)})")
            if key not in seen.pins.revoked:
                click.echo(f"{seen.name} {key.line}")

    trio.run(scan, find_targets(host, Path(ssh_config) if ssh_config else None, os.environ), show)
    click.echo(
        "slurmgate: nothing was stored. Before you pin a line, check its fingerprint by another "
        "route, such as the site's own pages or its staff.",
        err=True,
    )


COMMANDS = (init, pin)
