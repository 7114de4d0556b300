"""A CI runner with a repository, which uses slurmgate as a person or a workflow would."""

import json
import os
import secrets
from pathlib import Path

import slurmgate
from tests.support.command import SLURMGATE, Command
from tests.support.forked import Forked
from tests.support.repos import Repo


class Runner:
    """A subclass gives `connection`, the flags that reach its back end.

    Most of a short command's CPU time is imports, so commands are forked from a process that has
    done them. With `forks` off, each starts a new Python, as a user's does.
    """

    shell = "bash"
    takes_worktree = True
    forks = True

    def __init__(self, folder):
        self.folder = folder
        self.repo = Repo.create(folder / "repo", {"README": "sample\n"})
        self.output = folder / "out"
        self.key = f"k{secrets.token_hex(4)}"
        self.env = {}
        self._commands = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for command in self._commands:
            command.kill()

    def request(self, command=None, **fields):
        defaults = {"controller_dir": self.repo.path, "run_key": self.key, "output": self.output}
        return slurmgate.Request(command=command, **defaults | fields)

    def spawn(self, *arguments, home="home", cwd=None, env=None, pause=None):
        """Start slurmgate with exactly these arguments. Another `home` is another machine."""
        (self.folder / home).mkdir(exist_ok=True)
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder / home), "LANG": "C.UTF-8"}
        variables |= {k: v for k, v in os.environ.items() if k.startswith("COVERAGE_")}
        variables |= {name: str(value) for name, value in (self.env | (env or {})).items()}
        words, cwd = [str(argument) for argument in arguments], cwd or self.repo.path
        if self.forks:
            command = Forked(words, cwd, variables, self.folder, pause)
        else:
            assert not pause, "only a forked command can be paused"
            command = Command([*SLURMGATE, *words], cwd, variables, self.folder)
        self._commands.append(command)
        return command

    def cli(self, *arguments, expect=0, **options):
        return self.spawn(*arguments, **options).wait(expect)

    def start(self, script, *flags, key=None, output=None, **options):
        """Start `run` with a shell script, or with None for a suite."""
        named = ["--run-key", key or self.key, "--output", output or self.output]
        command = ["--", self.shell, "-c", script] if script else []
        return self.spawn("run", *self.connection, *named, *flags, *command, **options)

    def run(self, script, *flags, expect=0, **options):
        return self.start(script, *flags, **options).wait(expect)

    def finalize(self, *flags, key=None, output=None, **options):
        named = ["--run-key", key or self.key, "--output", output or self.output]
        return self.cli("finalize", *self.connection, *named, *flags, **options)

    def resume(self, *flags, key=None, output=None, **options):
        named = ["--run-key", key or self.key, "--output", output or self.output]
        return self.cli("resume", *self.connection, *named, *flags, **options)

    def states(self, *keys):
        """The state of every run that is listed. `keys` is for a runner that may not list."""
        listed = json.loads(self.cli("list", *self.connection, "--json").stdout)
        return {run["run_key"]: run["state"] for run in listed}

    def configure(self, toml, files=None, **options):
        return self.repo.commit({"slurmgate.toml": toml, **(files or {})}, **options)

    def add_suites(self, toml, files=None):
        """Configure, but keep what the config has, such as the back end's own table."""
        own = self.repo.path / "slurmgate.toml"
        return self.configure((own.read_text() if own.exists() else "") + toml, files)

    def result(self, output=None):
        return json.loads(Path(output or self.output, "result.json").read_text())

    def log(self, output=None):
        return Path(output or self.output, "job.log").read_text(errors="replace")
