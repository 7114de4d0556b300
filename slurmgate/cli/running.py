"""The commands that start, follow and end a run."""

from typing import Any

import click

from slurmgate.cli import options, sections

_STILL_GOING = 9


@click.command(cls=sections.Run, context_settings={"allow_interspersed_args": False})
@options.connection
@options.served
@options.gate
@options.option(
    "--run-key", "KEY", "Names the run; the same key attaches to it. The default is unique."
)
@options.suite
@options.placement
@options.resources
@options.workload
@options.waits
@options.limits
@options.output
@options.option("--dry-run", None, "Show what would be submitted, and connect to nothing.")
@options.as_json
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(as_json: bool, dry_run: bool, **flags: Any) -> int:
    """Run a commit and exit with its verdict.

    \b
    Examples:
      slurmgate run --ssh-host mycluster --gpus 1 -- pytest -q
      slurmgate run --ssh-host mycluster --suite aggregate --shards 4 --output evidence
    """
    from slurmgate.cli import execute, printing, values
    from slurmgate.controller import verdict

    cluster, request = values.cluster(flags), values.request(flags)
    if dry_run:
        if flags["served"]:
            raise click.UsageError("--served cannot honour --dry-run. Leave one of them out.")
        import trio

        from slurmgate.controller import offline

        text = trio.run(offline.dry_run, cluster, request, values.invocation())
        printing.print_json({"dry_run": text}) if as_json else click.echo(text, nl=False)
        return 0
    result = execute.follow_run(
        cluster, lambda c, on_event: c.run(request, on_event=on_event), as_json
    )
    return 0 if verdict.is_detached(result) else result.outcome.exit_code


@click.command()
@options.connection
@options.served
@options.run_key
@options.controller_timeout
@options.option("--wait", "DURATION", "Exit 9 if the run is still going then. Never cancel it.")
@options.output
@options.as_json
def resume(as_json: bool, controller_timeout: str | None, wait: str | None, **flags: Any) -> int:
    """Attach to a run again and exit with its verdict.

    \b
    Example:
      slurmgate resume --ssh-host mycluster --run-key nightly-42
    """
    from slurmgate.cli import choosing, execute, values

    cluster, key = choosing.required_run(flags)
    result = execute.follow_run(
        cluster,
        lambda controller, on_event: controller.resume(
            key,
            output=flags["output"],
            controller_timeout=controller_timeout,
            wait=wait,
            signing_key=values.signing_key(),
            on_event=on_event,
        ),
        as_json,
    )
    return _STILL_GOING if result.still_going else result.outcome.exit_code


_deadline = options.option(
    "--deadline-seconds",
    "N",
    "Be done by then. The default is 240.",
    type=click.FloatRange(1, 86400),
    default=240,
)


@click.command()
@options.connection
@options.served
@options.run_key
@options.option("--cancel-if-active", None, "Cancel the run, and keep it from ever starting.")
@_deadline
@options.output
@options.as_json
def finalize(as_json: bool, cancel_if_active: bool, deadline_seconds: float, **flags: Any) -> None:
    """Collect a run's evidence, and cancel it if asked.

    Exits 0 when that is done, whatever the job's outcome, and 7 when it could not be confirmed.

    \b
    Example:
      slurmgate finalize --cancel-if-active
    """
    _finalize(as_json, cancel_if_active, deadline_seconds, flags)


@click.command()
@options.connection
@options.served
@options.run_key
@_deadline
@options.output
@options.as_json
def cancel(as_json: bool, deadline_seconds: float, **flags: Any) -> None:
    """Cancel a run and collect its evidence.

    This is `finalize --cancel-if-active`.

    \b
    Example:
      slurmgate cancel --run-key nightly-42
    """
    _finalize(as_json, True, deadline_seconds, flags)


def _finalize(
    as_json: bool, cancel_if_active: bool, deadline_seconds: float, flags: dict[str, Any]
) -> None:
    from slurmgate.cli import choosing, execute, values
    from slurmgate.controller.active_run import CANCEL_GRACE

    if (found := choosing.existing_run(flags, to_end_it=True)) is None:
        click.echo(
            "slurmgate: no run was started from this folder. Name another with --run-key.", err=True
        )
        return
    cluster, key = found
    execute.follow_run(
        cluster,
        lambda controller, on_event: controller.finalize(
            key,
            cancel_if_active=bool(cancel_if_active),
            deadline_seconds=deadline_seconds,
            output=flags["output"],
            signing_key=values.signing_key(),
            on_event=on_event,
        ),
        as_json,
        grace=CANCEL_GRACE if cancel_if_active else 0,
        show_log=False,
    )


COMMANDS = (run, resume, finalize, cancel)
