from slurmgate.model.errors import InfrastructureError
from slurmgate.model.text import printable


class LabUnavailableError(InfrastructureError):
    """This machine cannot host the lab. The message says what to install or change."""


def output_tail(output: str) -> str:
    """Return the end of a program's output as one line, for an error message."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return printable(" | ".join(lines[-4:])) or "no output"
