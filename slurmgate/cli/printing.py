"""What commands print besides a run's events."""

import os
from collections.abc import Mapping

import click

from slurmgate.model import codec
from slurmgate.report import ci
from slurmgate.report.sanitize import inert_json


def print_json(value: object) -> None:
    click.echo(inert_json(codec.dumps(value, indent=2)))


def write_step(outputs: Mapping[str, str], summary: str = "") -> None:
    """On GitHub, add to the step's outputs and to its Markdown summary."""
    for problem in ci.write_step(os.environ, outputs, summary):
        say(f"warning: {problem}")


def say(line: str) -> None:
    click.echo(f"slurmgate: {line}", err=True)
