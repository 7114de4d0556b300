"""`verify`: check an evidence folder offline."""

import json
from typing import BinaryIO

import click

from slurmgate.cli import options
from slurmgate.model.text import printable
from slurmgate.report.sanitize import inert_json

_MAX_KEY = 64 << 10


@click.command()
@click.argument("output", metavar="OUT")
@options.option(
    "--public-key", "FILE", "The Ed25519 key that must have signed it.", type=click.File("rb")
)
@options.option(
    "--allow-unsigned", None, "Check only the digests, which anyone can forge.", variable=False
)
@options.option("--source-sha", "SHA", "The commit that it must be about.", variable=False)
@options.suite_option("A suite whose own command must have run. Repeatable.", variable=False)
@options.option(
    "--allow-unreviewed", None, "Accept a commit that skipped the gate.", variable=False
)
@options.option(
    "--allow-approved", None, "Accept an approved commit of a pull request.", variable=False
)
@options.as_json
def verify(
    output: str,
    public_key: BinaryIO | None,
    allow_unsigned: bool | None,
    source_sha: str | None,
    suite: str | tuple[str, ...] | None,
    allow_unreviewed: bool | None,
    allow_approved: bool | None,
    as_json: bool,
) -> int:
    """Check an evidence folder offline, and exit with its verdict.

    Exits 3 if it was altered, is wrongly signed, or is about another commit or suite.

    \b
    Example:
      slurmgate verify evidence --public-key signing-key.pub --source-sha "$(git rev-parse HEAD)"
    """
    from slurmgate.evidence import verification

    result = verification.verify(
        output,
        public_key=public_key.read(_MAX_KEY) if public_key else None,
        allow_unsigned=bool(allow_unsigned),
        source_sha=source_sha,
        suite=suite,
        allow_unreviewed=bool(allow_unreviewed),
        allow_approved=bool(allow_approved),
    )
    if as_json:
        click.echo(inert_json(json.dumps(result.to_dict(), indent=2)))
    else:
        commit = result.source.sha if result.source else "no commit"
        if result.source and result.source.admission == "worktree":
            commit = f"the work tree {result.source.tree} on top of {commit}"
        how = "signed and intact" if public_key else "intact, with no signature checked"
        run = result.run_key + (f", reusing {result.reused_from}" if result.reused_from else "")
        click.echo(printable(f"{result.outcome}: {commit}, run {run}. It is {how}."))
    return result.outcome.exit_code


COMMANDS = (verify,)
