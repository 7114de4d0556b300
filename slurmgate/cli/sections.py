"""Splits the two long lists of `--help` under headings, with the everyday entries first."""

from collections.abc import Mapping

import click

_RUN_FLAGS = {
    "Everyday": "ssh-host suite worktree gpus time-limit partition env junit artifact output "
    "detach dry-run json help",
    "Connection": "backend ssh-config ssh-renew served expected-uid remote-root",
    "Which commit may run": "controller-sha source-dir source-sha source-branch allow-unreviewed "
    "pull-request approved-by repository api-url",
    "Resources": "nodes cpus memory account qos constraint sbatch-arg reuse-image-sha",
    "Queue and deadlines": "preferred-partition fallback-partition fallback-after queue-timeout "
    "controller-timeout lease",
    "Shards and repeats": "run-key no-reuse shards max-parallel fail-fast retries "
    "avoid-failed-nodes",
    "Workload and its reports": "secret min-tests allow-skips keep-tree",
    "Limits on what comes back": "max-files max-file-size max-total-size max-log-size disk-wait",
}
_COMMANDS = {
    "Run": "run resume cancel finalize gc",
    "Look": "status logs list gpus verify",
    "Set up": "init pin setup-ssh cleanup-ssh preflight validate",
    "With no runner, or no shell": "sync serve",
    "Try it here": "demo lab",
}


class Run(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            param.opts[-1].removeprefix("--"): param.get_help_record(ctx)
            for param in self.get_params(ctx)
            if isinstance(param, click.Option)
        }
        _write(formatter, _RUN_FLAGS, {name: row for name, row in records.items() if row})


class Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {name: (name, each.get_short_help_str(90)) for name, each in self.commands.items()}
        _write(formatter, _COMMANDS, rows)


def _write(
    formatter: click.HelpFormatter, sections: Mapping[str, str], rows: dict[str, tuple[str, str]]
) -> None:
    for heading, names in {**sections, "Other": " ".join(rows)}.items():
        if found := [rows.pop(name) for name in names.split() if name in rows]:
            with formatter.section(heading):
                formatter.write_dl(found)
