"""Behind `serve` a request holds no command, so each test's script and flags become a suite."""

import contextlib
import json

import pytest

from tests.support.served import ServedSite

MARKS = [pytest.mark.slurm, pytest.mark.extended]

_LISTS = {"--artifact": "artifacts", "--junit": "junit", "--secret": "secrets"}


class Target(ServedSite):
    gpu_flags = ("--gpus", "1")
    takes_worktree = False

    def start(self, script, *flags, env=None, **options):
        flags, settings, own = list(flags), {}, []
        while flags:
            if (flag := flags.pop(0)) in ("--detach", "--worktree") or flag.startswith("--suite="):
                own.append(flag)
            elif flag in _LISTS:
                settings.setdefault(_LISTS[flag], []).append(flags.pop(0))
            elif flag == "--env":
                settings["env"] = dict([flags.pop(0).split("=", 1)])
            else:
                settings[flag[2:].replace("-", "_")] = flags.pop(0)
        candidate = self.repo.head
        self.set_variables(**self.env | (env or {}))
        if script:
            self.suite(script, **settings)
        else:
            self.push()
        return super().start(None, "--source-sha", candidate, *own, env=env, **options)

    def states(self, *keys):
        asked = (self.cli("status", *self.connection, "--run-key", key, "--json") for key in keys)
        return {run["run_key"]: run["state"] for run in (json.loads(c.stdout) for c in asked)}

    @contextlib.contextmanager
    def occupy(self):
        fillers = self.fill("compute-1")
        yield
        self.lab.run("scancel", *fillers)

    def leftovers(self, key):
        return self.live_jobs(key)


def make(request):
    return Target(request.getfixturevalue("lab"), request.getfixturevalue("tmp_path"))
