"""`setup-ssh` and `cleanup-ssh`: write a CI job's SSH secrets to disk, and remove them."""

import os
from pathlib import Path

import click

from slurmgate.cli import options
from slurmgate.model.clusters import PASSPHRASE_VARIABLE

_directory = options.option(
    "--directory", "DIR", "The private folder for the SSH files.", required=True
)


@click.command("setup-ssh")
@_directory
def setup_ssh(directory: str) -> None:
    """Write a pinned SSH route from CI secrets.

    Reads SLURM_SSH_CONFIG, SLURM_SSH_KEY, SLURM_KNOWN_HOSTS and, if a jump host has its own key,
    SLURM_GATEWAY_SSH_KEY. Where a key needs them, it also reads SLURM_SSH_CERTIFICATE and
    SLURM_SSH_KEY_PASSPHRASE.

    \b
    Example:
      slurmgate setup-ssh --directory "$RUNNER_TEMP/ssh"
    """
    from slurmgate.ssh.credentials import write_credentials

    write_credentials(
        Path(directory),
        config=os.environ.get("SLURM_SSH_CONFIG", ""),
        key=os.environ.get("SLURM_SSH_KEY", ""),
        known_hosts=os.environ.get("SLURM_KNOWN_HOSTS", ""),
        gateway_key=os.environ.get("SLURM_GATEWAY_SSH_KEY") or None,
        certificate=os.environ.get("SLURM_SSH_CERTIFICATE", ""),
        passphrase=os.environ.get(PASSPHRASE_VARIABLE),
    )
    click.echo(f"slurmgate: wrote {Path(directory, 'config')}", err=True)


@click.command("cleanup-ssh")
@_directory
def cleanup_ssh(directory: str) -> None:
    """Remove what setup-ssh wrote, and nothing else.

    \b
    Example:
      slurmgate cleanup-ssh --directory "$RUNNER_TEMP/ssh"
    """
    from slurmgate.ssh.credentials import remove_credentials

    remove_credentials(Path(directory))


COMMANDS = (setup_ssh, cleanup_ssh)
