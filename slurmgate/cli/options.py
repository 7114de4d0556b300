"""The flags that commands share. Each has a SLURMGATE_ variable, except the gate's flags."""

import re
from collections.abc import Callable
from typing import Any

import click

from slurmgate.model.clusters import KINDS

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]


class _NotEmpty(click.types.StringParamType):
    """Rejects an empty value, which is usually a CI variable that was never set."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and not value.strip():
            self.fail("it is empty. Give a value, or leave the flag out.", param, ctx)
        return value


def option(
    name: str, metavar: str | None, summary: str, variable: bool = True, **more: Any
) -> Decorator:
    """Define a flag. With no `metavar` it is a switch, whose value is None unless it is given."""
    flag = name.partition("/")[0]
    envvar = "SLURMGATE_" + flag.removeprefix("--").replace("-", "_").upper() if variable else None
    kind: dict[str, Any] = (
        {"metavar": metavar, "type": _NotEmpty()} if metavar else {"is_flag": True, "default": None}
    )
    names = [name, more.pop("dest")] if "dest" in more else [name]
    return click.option(*names, help=summary, envvar=envvar, **{**kind, **more})


def group(*decorators: Decorator) -> Decorator:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


connection = group(
    option(
        "--backend",
        "NAME",
        f"One of {', '.join(KINDS)}. The default is slurm.",
        type=click.Choice(KINDS, case_sensitive=False),
    ),
    option("--ssh-config", "FILE", "Connect by this file's route, keys and pins alone."),
    option("--ssh-host", "HOST", "The login host. Without --ssh-config, your own ssh is used."),
    option("--ssh-renew", "COMMAND", "Run this when the SSH certificate is absent or expiring."),
    option("--expected-uid", "UID", "Refuse any other account."),
    option(
        "--remote-root", "PATH", "slurmgate's folder on the cluster. The default is ~/.slurmgate."
    ),
)

served = option("--served", None, "The key is behind `slurmgate serve`. No checkout is needed.")

gate = group(
    option(
        "--controller-sha",
        "SHA",
        "The commit of this checkout, which config is read from.",
        variable=False,
    ),
    option(
        "--source-dir", "PATH", "The candidate's checkout. The default is this one.", variable=False
    ),
    option(
        "--source-sha",
        "SHA",
        "The commit to run. The default is that checkout's HEAD.",
        variable=False,
    ),
    option("--source-branch", "NAME", "The reviewed branch that it must be on.", variable=False),
    option("--allow-unreviewed", None, "Skip the ancestry check, and record that.", variable=False),
    option("--worktree", None, "Take the files as they are on disk, uncommitted.", variable=False),
    option("--pull-request", "N", "Take its head, if a comment approves that.", variable=False),
    option("--repository", "URL", "The pull request's repository, as cloned.", variable=False),
    option("--api-url", "URL", "The root of that repository's API.", variable=False),
    option("--approved-by", "NAME", "Vouch that NAME approved --source-sha.", variable=False),
)


def _suite_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """Complete a suite's name. Errors are ignored, because a shell completion cannot show them."""
    import tomllib

    try:
        with open("slurmgate.toml", "rb") as file:
            suites = tomllib.loads(file.read(1 << 20).decode("utf-8-sig")).get("suites")
    except (OSError, ValueError, RecursionError):
        return []
    names = suites if isinstance(suites, dict) else ()
    return [name for name in names if name.startswith(typed) and re.fullmatch(r"[\w.-]+", name)]


class _SuiteName(_NotEmpty):
    def split_envvar_value(self, rv: str) -> list[str]:
        """A variable has one name on each line. A name may have blanks in it."""
        return [rv] if "\n" not in rv else [line.strip() for line in rv.split("\n") if line.strip()]


def _one_or_several(
    ctx: click.Context, param: click.Parameter, names: tuple[str, ...]
) -> str | tuple[str, ...] | None:
    return names if len(set(names)) > 1 else next(iter(names), None)


def _only_one(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> str | None:
    """Reject several --suite flags. click would use only the last, and all would seem to pass."""
    if len(set(names)) > 1:
        raise click.BadParameter("it is given more than once. Use one command for each suite.")
    return names[0] if names else None


def suite_option(summary: str, variable: bool = True, repeatable: bool = True) -> Decorator:
    return option(
        "--suite",
        "NAME",
        summary,
        variable,
        type=_SuiteName(),
        multiple=True,
        callback=_one_or_several if repeatable else _only_one,
        shell_complete=_suite_names,
    )


suite = suite_option("A suite of slurmgate.toml. Repeatable.")
one_suite = suite_option("A suite of slurmgate.toml.", repeatable=False)

placement = group(
    option("--partition", "NAME", "This partition alone, or auto, the default, for fallback."),
    option("--preferred-partition", "NAME", "Where auto starts. The default is the cluster's."),
    option("--fallback-partition", "NAME", "Where auto goes next. Repeatable.", multiple=True),
    option("--reuse-image-sha", "HEX64", "Run in this stored image, and build none."),
)

resources = group(
    option("--gpus", "[TYPE:]N", "GPUs on each node."),
    option("--nodes", "N", "Nodes to allocate."),
    option("--cpus", "N", "CPUs for each task."),
    option("--memory", "SIZE", "Memory on each node, such as 64G."),
    option("--account", "NAME", "The Slurm account to charge."),
    option("--qos", "NAME", "The Slurm QOS."),
    option("--constraint", "TEXT", "Features that the nodes must have."),
    option("--sbatch-arg", "OPTION", "Add to the suite's sbatch_args. Repeatable.", multiple=True),
)

workload = group(
    option("--shards", "N", "Run N copies, as one job array."),
    option("--max-parallel", "N", "How many shards may run at once."),
    option("--fail-fast/--no-fail-fast", None, "Stop the other shards when one fails."),
    option("--retries", "N", "Try again after an infrastructure failure, and no other."),
    option(
        "--avoid-failed-nodes/--no-avoid-failed-nodes",
        None,
        "Keep a retry off the nodes that failed.",
    ),
    option("--env", "NAME=VALUE", "Set a variable in the job. Repeatable.", multiple=True),
    option(
        "--secret", "NAME", "Pass on this variable, masked in the log. Repeatable.", multiple=True
    ),
    option("--artifact", "GLOB", "Bring these files back. Repeatable.", multiple=True),
    option("--junit", "GLOB", "JUnit reports that must exist and pass. Repeatable.", multiple=True),
    option("--min-tests", "N", "Fail if fewer tests ran."),
    option(
        "--allow-skips/--no-allow-skips",
        None,
        "Whether skipped tests may pass. They may by default.",
    ),
    option("--keep-tree/--no-keep-tree", None, "Leave the tree on the cluster afterwards."),
    option("--no-reuse", None, "Run the job even if an earlier pass could stand for it."),
)

controller_timeout = option(
    "--controller-timeout", "DURATION", "Cancel the run after this long in all."
)

waits = group(
    option(
        "--time-limit", "DURATION", "For the workload, such as 90m or 04:00:00. The default is 1h."
    ),
    option("--queue-timeout", "DURATION", "Give up if it has not started. The default is 30m."),
    option(
        "--fallback-after", "DURATION", "Wait this long before each fallback. The default is 0."
    ),
    controller_timeout,
    option(
        "--lease",
        "DURATION",
        "The job ends this long after its controller dies. The default is 10m.",
    ),
    option("--detach", None, "Submit, take no lease, and exit."),
)

limits = group(
    option("--max-files", "N", "Artifacts to bring back. The default is 10000."),
    option("--max-file-size", "SIZE", "For one artifact. The default is 2G."),
    option("--max-total-size", "SIZE", "For all artifacts. The default is 8G."),
    option("--max-log-size", "SIZE", "A longer log keeps its head and tail. The default is 128M."),
    option(
        "--disk-wait", "DURATION", "For files that a shared disk shows late. The default is 20s."
    ),
)

run_key = option("--run-key", "KEY", "The run. The default is the one started from this folder.")
output = option("--output", "DIR", "The evidence folder. The default is outside every checkout.")
as_json = option(
    "--json", None, "Print JSON, and nothing else, on standard output.", dest="as_json"
)

# For sync and serve.
mirrored_api = option("--api-url", "URL", "The root of that repository's API.", variable=False)
trusted_branch = option("--branch", "NAME", "The trusted branch.", variable=False, required=True)
max_active = option(
    "--max-active",
    "N",
    "How many runs there may be at once. The default is 8.",
    variable=False,
    type=click.IntRange(1, 1000),
    default=8,
)
