"""Commands, flags, variables and exit codes are public, so a change to one shows in commands.txt.

After a deliberate change, run this file as a script.
"""

from pathlib import Path

import click
import pytest

import slurmgate
from slurmgate import cli
from slurmgate.lab import LabUnavailableError
from slurmgate.model import errors

GOLDEN = Path(__file__).with_name("commands.txt")
ENDINGS = {
    "a mistake in the flags": (click.UsageError("wrong"), 2),
    "a bug": (ZeroDivisionError(), 70),
    "an interrupt": (KeyboardInterrupt(), 130),
    "a closed output": (BrokenPipeError(), 141),
}


def describe_parameter(parameter):
    if isinstance(parameter, click.Argument):
        return parameter.human_readable_name + ("..." if parameter.nargs == -1 else "")
    words = [", ".join(parameter.opts + parameter.secondary_opts)]
    if isinstance(parameter.type, click.Choice):
        words.append("|".join(parameter.type.choices))
    elif not parameter.is_flag:
        words.append(parameter.metavar or "VALUE")
    repeatable = parameter.multiple and not parameter.callback  # which refuses a second value
    words += ["required"] * parameter.required + ["repeatable"] * repeatable
    if type(parameter.default) in (str, int, float):
        words.append(f"default={parameter.default}")
    if parameter.envvar:
        words.append(f"${parameter.envvar}")
    return " ".join(words)


def describe_command(name, command):
    yield name
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    flags = sorted((p for p in command.params if p not in arguments), key=lambda p: p.opts)
    yield from (f"    {describe_parameter(parameter)}" for parameter in arguments + flags)
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from describe_command(f"{name} {word}", inner)


def command_line():
    kinds = [kind for kind in vars(errors).values() if hasattr(kind, "exit_code")]
    codes = [(outcome.exit_code, f"the outcome {outcome}") for outcome in slurmgate.Outcome]
    codes += [(kind.exit_code, kind.__name__) for kind in (*kinds, LabUnavailableError)]
    codes += [(code, name) for name, (_, code) in ENDINGS.items()]
    lines = [*describe_command("slurmgate", cli.commands), "exit codes"]
    return "\n".join(lines + [f"    {code} {name}" for code, name in sorted(codes)]) + "\n"


def test_the_command_line_is_as_recorded():
    assert command_line() == GOLDEN.read_text()


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_command_that_breaks_off_exits_as_recorded(ending, monkeypatch):
    error, code = ENDINGS[ending]

    def fail(**options):
        raise error

    monkeypatch.setattr(cli.commands, "main", fail)
    # What main does to its own process must not be done to the test's.
    for module, name in ((cli.gc, "set_threshold"), (cli.gc, "freeze"), (cli.streams, "guard")):
        monkeypatch.setattr(module, name, lambda *arguments: None)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as raised:
        patch.setattr(cli.os, "dup2", lambda opened, _: cli.os.close(opened))
        cli.main()
    assert raised.value.code == code


if __name__ == "__main__":
    GOLDEN.write_text(command_line())
