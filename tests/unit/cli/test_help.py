"""The long lists of --help come under headings, and lose nothing on the way."""

import re

from click.testing import CliRunner

from slurmgate.cli import commands


def shown(*arguments):
    text = CliRunner().invoke(commands, [*arguments, "--help"]).output
    return re.findall(r"(?m)^(\w.*):$", text), re.findall(r"(?m)^  (?:-h, )?([\w-]+)", text)


def test_every_flag_of_run_is_shown_once_and_the_everyday_ones_come_first():
    headings, words = shown("run")
    flags = [word for word in words if word.startswith("--")]
    options = [p for p in commands.commands["run"].params if p.param_type_name == "option"]
    assert sorted(flags) == sorted(["--help", *(p.opts[0] for p in options if not p.hidden)])
    assert (headings[0], flags[:2]) == ("Everyday", ["--ssh-host", "--suite"])


def test_every_command_is_shown_and_run_comes_first():
    names = [word for word in shown()[1] if word in commands.commands]
    assert (names[0], sorted(names)) == ("run", sorted(commands.commands))
