"""Runs the chosen benchmarks on one lab, and prints their rows as a Markdown table."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import click

from slurmgate.lab import Lab
from tests.support.runner import Runner

ROWS = (
    *("small_tree", "large_tree", "worktree", "confinement", "job_end", "served", "imports"),
    *("scheduler", "many_runs", "lane", "nfs_calls", "memory", "growth"),
    *("cached_env", "same_tree", "even_shards", "long_list"),
)
_VERDICTS = {True: "yes", False: "NO", None: ""}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(ROWS))
def main(names):
    """Measure these rows, or all of them. Exits 1 if a target is missed."""
    Runner.forks = False  # a user's command pays for its imports, in time and in memory
    missed = False
    click.echo("| Measure | Value | Target | Met |\n|---|---|---|---|")
    with Lab.up() as lab:
        for name in names or ROWS:
            load = os.getloadavg()[0]
            with tempfile.TemporaryDirectory(prefix="slurmgate-bench-") as folder:
                os.environ["XDG_STATE_HOME"] = f"{folder}/state"  # for the records of API runs
                rows = importlib.import_module(f"benchmarks.{name}").measure(lab, Path(folder))
            for row in rows:
                click.echo(f"| {row.measure} | {row.value} | {row.target} | {_VERDICTS[row.met]} |")
                missed |= row.met is False
            click.echo(
                f"{name}: load average {load:.1f} before and {os.getloadavg()[0]:.1f} after, "
                f"on {os.cpu_count()} cores",
                err=True,
            )
    sys.exit(missed)


main(prog_name="scripts/bench")
