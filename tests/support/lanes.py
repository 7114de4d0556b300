"""A lane's config and commands, for the tests of each back end."""

import json

BUILD = "mkdir -p dist/bin; echo wheel > dist/w.whl; printf 'echo tool ran' > dist/bin/tool; "
BUILD += "chmod +x dist/bin/tool"
USE = 'cat "$SLURMGATE_JOB_INPUTS/build/dist/w.whl"; "$SLURMGATE_JOB_INPUTS/build/dist/bin/tool"'


def config(**suites):
    """Write each suite as a table. A string stands for a suite with only that command."""
    lines = []
    for name, suite in suites.items():
        table = {"command": suite} if isinstance(suite, str) else suite
        lines += [f"[suites.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
    return "\n".join(lines) + "\n"


def build_then_test(build=BUILD, test=USE, **more):
    return config(
        build={"command": build, "artifacts": ["dist"]},
        test={"command": test, "needs": ["build"], **more},
    )


def states(result):
    """Each suite's state and outcome, from result.json or `status --json`."""
    return {each["name"]: (each["state"], each["outcome"]) for each in result["suites"]}
