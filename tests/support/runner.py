"""A CI runner with a repository, which uses slurmgate as a person or a workflow would."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import slurmgate
from tests.support.labs import eventually
from tests.support.repos import Repo

SLURMGATE = [sys.executable, "-P", "-m", "slurmgate"]


class Command:
    """A slurmgate process. Its two streams go to files, so they can be read while it runs."""

    def __init__(self, argv, cwd, env, folder):
        self._out, self._err = (folder / f"{secrets.token_hex(4)}.{n}" for n in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout_file(self):
        return self._out

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def text(self):
        return self.stdout + self.stderr

    def wait_for(self, words):
        def seen():
            alive = self.process.poll() is None
            assert alive or words in self.text, self.text
            return words in self.text

        eventually(seen)
        return self

    def wait(self, expect=None):
        self.code = self.process.wait(200)
        assert "Traceback" not in self.stderr, self.stderr
        assert expect is None or self.code == expect, f"exit {self.code}\n{self.text[-4000:]}"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Runner:
    """A subclass gives `connection`, the flags that reach its back end."""

    shell = "bash"
    takes_worktree = True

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

    def spawn(self, *arguments, home="home", cwd=None, env=None):
        """Start slurmgate with exactly these arguments. Another `home` is another machine."""
        (self.folder / home).mkdir(exist_ok=True)
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder / home), "LANG": "C.UTF-8"}
        variables |= {k: v for k, v in os.environ.items() if k.startswith("COVERAGE_")}
        argv = [*SLURMGATE, *map(str, arguments)]
        self._commands.append(
            Command(argv, cwd or self.repo.path, variables | self.env | (env or {}), self.folder)
        )
        return self._commands[-1]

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
