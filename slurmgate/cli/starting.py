"""`init` and `pin`: write a project's starter files, and show host keys to check."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slurmgate.cli import options, serving
from slurmgate.model.text import printable

if TYPE_CHECKING:
    from slurmgate.config.starter import CiSystem


@click.command()
@options.option("--gitlab", None, "Write a GitLab job, not a GitHub workflow.", variable=False)
@options.option(
    "--pull-requests", None, "Write the workflow that tests approved pull requests.", variable=False
)
@options.option("--sync", None, "Print cron's lines for sync, and write its workflow.", False)
@options.option("--serve", None, "Print a key's line for authorized_keys.", variable=False)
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
@options.option(
    "--repository", "URL", "What sync or serve fetches. The default is origin.", variable=False
)
@options.mirrored_api
@serving.client()
@serving.suites
@options.option("--public-key", "FILE", "The key to put behind serve.", variable=False)
def init(**flags: Any) -> None:
    """Write a starter slurmgate.toml and CI workflow.

    A file that exists is left as it is.

    \b
    Examples:
      slurmgate init --from "my-org/slurmgate@$SHA"
      slurmgate init --gitlab --branch release
      slurmgate init --sync --repository https://github.com/my-org/app
      slurmgate init --serve --repository https://github.com/my-org/app --public-key ci.pub
    """
    from slurmgate.config import starter

    kind, branch = _kind_of_init(flags), flags["branch"]
    forge = (flags["repository"], flags["api_url"], branch)
    if kind == "serve":
        from slurmgate.serve.setup import prepare

        _print_lines(*prepare(*forge, flags["client"], flags["suites"], flags["public_key"]))
    elif kind == "sync":
        from slurmgate.sync import setup

        _print_lines(*setup.prepare(*forge))
        if starter.is_checkout(Path()):
            _write_files(
                starter.SYNC, flags, "\nOr, to run it from a scheduled workflow:", err=True
            )
    else:
        systems = {"gitlab": starter.GITLAB, "pull_requests": starter.PULL_REQUESTS}
        _write_files(systems.get(kind, starter.GITHUB), flags, "\nNext:", err=False)


def _kind_of_init(flags: dict[str, Any]) -> str:
    kinds = [name for name in ("gitlab", "pull_requests", "sync", "serve") if flags[name]]
    if kinds == ["gitlab", "pull_requests"]:
        raise click.UsageError("--pull-requests is for GitHub. On GitLab, use run --approved-by.")
    if len(kinds) > 1:
        raise click.UsageError("Give only one of --gitlab, --pull-requests, --sync and --serve.")
    kind = kinds[0] if kinds else "github"
    if kind != "serve" and (flags["client"] or flags["suites"] or flags["public_key"]):
        raise click.UsageError("--client, --suite and --public-key are for init --serve.")
    if kind not in ("sync", "serve") and (flags["repository"] or flags["api_url"]):
        raise click.UsageError("--repository and --api-url are for init --sync or --serve.")
    if kind == "serve" and flags["origin"]:
        raise click.UsageError("init --serve writes no workflow. Leave --from out.")
    return kind


def _write_files(system: "CiSystem", flags: dict[str, Any], heading: str, err: bool) -> None:
    from slurmgate.config import starter

    started = starter.initialise(Path(), system, origin=flags["origin"], branch=flags["branch"])
    for name in started.written:
        click.echo(printable(f"Wrote {os.path.relpath(started.root / name)}"), err=err)
    for name in started.kept:
        path = os.path.relpath(started.root / name)
        click.echo(printable(f"Kept {path}, which exists already"), err=err)
    _print_steps(heading, started.next_steps, err)


def _print_lines(lines: str, steps: Sequence[str]) -> None:
    """Only the lines go to standard output, so that they can be added to a file."""
    click.echo(lines)
    _print_steps("\nNext:", steps, err=True)


def _print_steps(heading: str, steps: Sequence[str], err: bool) -> None:
    click.echo(heading, err=err)
    for number, step in enumerate(steps, start=1):
        click.echo(f"  {number}. {step}", err=err)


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
