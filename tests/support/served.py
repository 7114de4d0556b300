"""A runner whose key on the Slurm lab is behind `slurmgate serve`."""

import functools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import slurmgate
from tests.support.command import Command
from tests.support.repos import run_git
from tests.support.site import Site
from tests.support.ssh_keys import make_key

_PINS = Path(slurmgate.__file__).parents[1] / "requirements/runtime.txt"


@functools.cache
def _install(lab_home, python):
    """Install this slurmgate where the lab's account can read it, and return that Python."""
    venv = lab_home / "slurmgate-venv"
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/python*/site-packages")
    if packages.parent.name == "python{}.{}".format(*sys.version_info):
        _copy_dependencies(packages)  # much faster than pip
    else:
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet"]
        subprocess.run([*pip, "--require-hashes", "--requirement", _PINS], check=True)
    source = Path(slurmgate.__file__).parent
    shutil.copytree(source, packages / "slurmgate")
    for shipped in ("sbatch", "examples"):
        shutil.copytree(source.parent / shipped, packages / "slurmgate" / shipped)
    subprocess.run(["chown", "-hR", str(lab_home.stat().st_uid), venv], check=True)
    return venv / "bin/python"


def _copy_dependencies(packages):
    for name in re.findall(r"(?m)^([\w-]+)==", _PINS.read_text()):
        for file in metadata.files(name):
            if ".." not in file.parts and file.locate().exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), packages / file)


def installed_python(lab):
    """The account may be unable to read the Python that runs these tests."""
    check = "import sys; sys.exit(sys.version_info < (3, 11))"
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        if lab.run("env", python, "-c", check, check=False).returncode == 0:
            return _install(lab.home, python)
    raise AssertionError("The lab's account can run no Python 3.11 or later.")


class ServedSite(Site):
    """`repo` is pushed to `origin` by `configure` and `push`. Commands run in an empty folder."""

    def __init__(self, lab, folder):
        super().__init__(lab, folder)
        self.python = installed_python(lab)
        self.origin, self.state = (self.root.with_suffix(end) for end in (".git", ".state"))
        self.repository = str(self.origin)
        self.empty = folder / "empty"
        self.empty.mkdir()
        self._authorized = lab.directory / "sshd/login_authorized_keys"
        self._ordinary_keys = self._authorized.read_text()
        self.set_variables()
        self.ssh_config = self.add_client("ci")

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._authorized.write_text(self._ordinary_keys)

    @property
    def connection(self):
        route = ["--ssh-config", str(self.ssh_config), "--ssh-host", self.lab.ssh_host]
        return [*route, "--expected-uid", str(self.lab.uid), "--served"]

    def cluster(self, **settings):
        return super().cluster(**{"remote_root": None, "served": True} | settings)

    def spawn(self, *arguments, cwd=None, **options):
        return super().spawn(*arguments, cwd=cwd or self.empty, **options)

    def set_variables(self, **variables):
        path = f"{self.lab.bin_dir}:{self.lab.environment['PATH']}"
        lines = self.lab.environment | {"PATH": path} | variables
        self.state.mkdir(mode=0o700, exist_ok=True)
        (self.state / "serve.env").write_text("".join(f"{n}='{v}'\n" for n, v in lines.items()))
        (self.state / "serve.env").chmod(0o600)
        self._give_to_account(self.state)

    def add_client(self, name, *flags):
        """Authorize a new key behind `serve`, and return the ssh config that uses it."""
        command = [self.python, "-I -m slurmgate serve --branch main --client", name, *flags]
        command += ["--repository", self.repository, "--state", self.state]
        return self.authorize(lambda key: f'restrict,command="{" ".join(map(str, command))}" {key}')

    def authorize(self, line_for):
        path = self.folder / f"key-{secrets.token_hex(4)}"
        key = make_key(path)
        with self._authorized.open("a") as file:
            file.write(line_for(key.public) + "\n")
        config = path.with_suffix(".config")
        text = self.lab.ssh_config.read_text()
        config.write_text(text.replace(str(self.lab.cluster_key), f'"{path}"'))
        return config

    def configure(self, toml, files=None, **options):
        sha = super().configure(f'{toml}\n[slurm]\nremote_root = "{self.root}"\n', files, **options)
        self.push()
        return sha

    def suite(self, script, files=None, **settings):
        """Make `script` the command of the suite `main` on the trusted branch."""
        table = {"command": ["bash", "-c", script], **settings}
        lines = "".join(f"{name} = {_toml(value)}\n" for name, value in table.items())
        return self.configure(f"[suites.main]\n{lines}", files)

    def push(self):
        """Copy the repository to where the account can fetch it. git refuses another's folder."""
        draft = self.origin.with_suffix(".new")
        run_git(self.folder, "clone", "-q", "--mirror", "--no-hardlinks", self.repo.path, draft)
        self._give_to_account(draft)
        shutil.rmtree(self.origin, ignore_errors=True)
        draft.rename(self.origin)

    def start_suite(self, *flags, **options):
        return super().start(None, "--source-sha", self.repo.head, *flags, **options)

    def ssh(self, request, *options, config=None):
        """Start OpenSSH's own client with this request."""
        argv = ["ssh", "-F", config or self.ssh_config, *options, self.lab.ssh_host, request]
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.empty)}
        self._commands.append(Command(argv, self.empty, variables, self.folder))
        return self._commands[-1]

    def jobs(self, key=None):
        jobs = super().jobs()
        return [
            job
            for job in jobs
            if key is None or job["name"].split(".")[0][:-25].endswith(f"-{key}")
        ]

    def requests(self):
        paths = sorted(self.state.glob("requests/*.jsonl"))
        return [json.loads(line) for path in paths for line in path.read_text().splitlines()]

    def _give_to_account(self, path):
        subprocess.run(["chown", "-hR", str(self.lab.uid), path], check=True)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)
