"""The commands that inspect a commit, a cluster or its runs, and `gc`."""

import os
import time
from typing import TYPE_CHECKING, Any

import click

from slurmgate.cli import options
from slurmgate.cli.gpus import gpus
from slurmgate.cli.tables import print_table
from slurmgate.model.text import printable, size_text

if TYPE_CHECKING:
    from slurmgate.model.result import Status


@click.command()
@options.gate
@options.suite
@options.as_json
def validate(as_json: bool, **flags: Any) -> None:
    """Check a commit at the gate, with no cluster and no secrets.

    Only --pull-request uses the network, to ask the forge.

    \b
    Example:
      slurmgate validate --source-dir ../candidate --source-sha $SHA
    """
    from slurmgate.cli import printing, values
    from slurmgate.controller import offline
    from slurmgate.report.ci import write_step

    source = offline.validate(values.request(flags), values.invocation(), values.cluster(flags))
    outputs = {"source-sha": source.sha, "comment-url": source.comment_url or ""}
    for problem in write_step(os.environ, outputs):
        printing.say(f"warning: {problem}")
    if as_json:
        printing.print_json(source)
    else:
        click.echo(
            printable(f"{source.sha} is admitted: {source.admission} {source.branch or ''}".strip())
        )
        if source.comment_url:
            click.echo(printable(f"{source.approver} approved it in {source.comment_url}"))
        if source.left_out:
            click.echo(f"Not staged: {source.left_out}")


@click.command()
@options.connection
@options.served
@options.one_suite
@options.placement
@options.resources
@options.option("--shards", "N", "Check that the site allows this many.")
@options.option("--submit", None, "Also run one tiny job, and report what it finds.")
@options.option("--time-limit", "DURATION", "What that job asks for. The default is a run's.")
@options.option("--queue-timeout", "DURATION", "How long that job may wait. The default is 2m.")
@options.as_json
def preflight(as_json: bool, submit: bool | None, **flags: Any) -> int:
    """Check what a run will need. Only --submit runs a job.

    \b
    Example:
      slurmgate preflight --ssh-host mycluster --submit --gpus 1
    """
    from slurmgate.cli import execute, printing, values

    request = values.request(flags)
    checks = execute.call(
        values.cluster(flags), lambda c: c.preflight(request, submit=bool(submit))
    )
    if as_json:
        printing.print_json([{"name": c.name, "ok": c.ok, "detail": c.detail} for c in checks])
    else:
        print_table([("ok" if c.ok else "FAILED", c.name, c.detail) for c in checks])
    return min((check.exit_code for check in checks if not check.ok), default=0)


@click.command()
@options.connection
@options.served
@options.run_key
@options.as_json
def status(as_json: bool, **flags: Any) -> None:
    """Show a run's state.

    \b
    Example:
      slurmgate status --ssh-host mycluster --run-key nightly-42
    """
    from slurmgate.cli import choosing, execute, printing

    cluster, key = choosing.required_run(flags)
    found = execute.call(cluster, lambda controller: controller.status(key))
    if as_json:
        printing.print_json(found)
        return
    reason = found.reason[:1].upper() + found.reason[1:]
    click.echo(printable(f"{key}: {found.outcome or found.state}. {reason}".strip()))
    if found.suites:
        print_table(
            [
                (f"  {s.name}", s.word, f"job {s.jobs[-1].id}" if s.jobs else "", s.reason)
                for s in found.suites
            ]
        )
        return
    print_table([(f"  job {j.id}", j.state, j.partition or "", j.nodes or "") for j in found.jobs])


@click.command()
@options.connection
@options.served
@options.run_key
@click.option(
    "--follow", "-f", is_flag=True, envvar="SLURMGATE_FOLLOW", help="Go on until the job ends."
)
def logs(follow: bool, **flags: Any) -> None:
    """Print a run's log. Leaving cancels nothing.

    \b
    Example:
      slurmgate logs --follow
    """
    from slurmgate.cli import choosing, execute

    cluster, key = choosing.required_run(flags)
    execute.follow_log(cluster, lambda c, on_event: c.logs(key, on_event=on_event, follow=follow))


@click.command("list")
@options.connection
@options.as_json
def list_runs(as_json: bool, **flags: Any) -> None:
    """List this account's runs.

    \b
    Example:
      slurmgate list --ssh-host mycluster
    """
    from slurmgate.cli import execute, printing, values

    runs = execute.call(values.configured_cluster(flags), lambda controller: controller.list())
    if as_json:
        printing.print_json(runs)
    else:
        print_table([("RUN", "STATE", "CREATED (UTC)", "COMMIT", "SUITE", "JOB"), *map(_row, runs)])


@click.command()
@options.connection
@options.option(
    "--older-than", "DURATION", "Keep what was used more recently. The default is 7d.", default="7d"
)
@options.option("--dry-run", None, "Only show what would go.")
@options.as_json
def gc(as_json: bool, older_than: str, dry_run: bool, **flags: Any) -> None:
    """Remove old runs, cached sources, images and leaked resources.

    It is safe beside running jobs, and removes only what slurmgate made.

    \b
    Example:
      slurmgate gc --ssh-host mycluster --older-than 2d --dry-run
    """
    from slurmgate.cli import execute, printing, values

    cluster = values.configured_cluster(flags)
    removals = execute.call(cluster, lambda c: c.gc(older_than=older_than, dry_run=bool(dry_run)))
    verb = "would remove" if dry_run else "removed"
    if as_json:
        printing.print_json(removals)
    else:
        rows = [
            (verb, r.kind, r.name, "" if r.size is None else size_text(r.size)) for r in removals
        ]
        print_table(rows or [("Nothing is old enough to remove.",)])


def _row(run: "Status") -> tuple[str, ...]:
    created = time.gmtime(min(max(run.created_at or 0, 0), 2**33))
    return (
        run.run_key,
        run.outcome or run.state,
        time.strftime("%Y-%m-%d %H:%M", created) if run.created_at else "",
        run.source.sha[:12] if run.source else "",
        run.suite or ",".join(each.name for each in run.suites),
        run.jobs[-1].id if run.jobs else "",
    )


COMMANDS = (validate, preflight, status, logs, list_runs, gpus, gc)
