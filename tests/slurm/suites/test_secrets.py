"""A secret that the job prints is found nowhere afterwards."""

import os
import secrets
import signal
from pathlib import Path

import pytest

from slurmgate.lab import processes
from tests.support.forked import Pause
from tests.support.labs import descendants, eventually
from tests.support.outcomes import Hold, evidence
from tests.support.site import Site

PRINT = """
printf 'split %s' "${TOKEN:0:9}"; sleep 0.2; printf '%s.\\n' "${TOKEN:9}"
echo "$PEM" | sed 's/^/  key: /; s/$/\\r/' >&2
mkdir -p reports
printf '<testsuite><testcase name="t"><failure message="got %s"/></testcase></testsuite>' \
    "${TOKEN//&/\\&amp;}" > reports/junit.xml
chmod a-w reports/junit.xml reports
"""
FLAGS = ("--secret", "TOKEN", "--secret", "PEM", "--junit", "reports/*.xml", "--keep-tree")


class Secrets:
    def __init__(self, site):
        self._site = site
        self._parts = a, b, c, d = [secrets.token_hex(8) for _ in range(4)]
        self.env = {"TOKEN": f"{a}&{b}", "PEM": f"{c}\n{d}\n"}

    def assert_absent(self, where, data):
        assert not [part for part in self._parts if part.encode() in data], where

    def assert_in_no_arguments(self, command):
        ours = processes.families(lambda process: process.pid == command.process.pid)
        for process in [*descendants(self._site.lab), *ours]:
            try:
                self.assert_absent(process, Path(f"/proc/{process.pid}/cmdline").read_bytes())
            except OSError:
                continue

    def assert_nowhere(self):
        """The site's folder has the commands' output, the evidence and the local records."""
        site = self._site
        eventually(lambda: not site.live_jobs())
        for path in [*site.folder.rglob("*"), *site.root.rglob("*")]:
            if path.is_symlink():
                self.assert_absent(path, os.fsencode(path.readlink()))
            elif path.is_file():
                self.assert_absent(path, path.read_bytes())
        shown = site.lab.run("scontrol", "--details", "show", "job").stdout
        assert f"slurmgate-{site.key}" in shown
        self.assert_absent("scontrol", shown.encode())


@pytest.fixture
def hidden(site):
    return Secrets(site)


def test_a_printed_secret_is_found_nowhere(site, hidden):
    hold = Hold(site)
    script = f"{PRINT}srun --label -n2 printenv TOKEN; {hold.script}"
    command = site.start(script, *FLAGS, "--nodes", 2, "--partition", "compute-0", env=hidden.env)
    hold.wait()
    hidden.assert_in_no_arguments(command)
    assert not list(site.root.rglob("secrets"))
    hold.release()
    command.wait(1)
    for line in ("split ***.", "key: ***", "0: ***", "1: ***"):
        assert line in site.log()
    assert "got ***" in command.text
    assert "got ***" in (site.output / "artifacts/reports/junit.xml").read_text()
    hidden.assert_nowhere()


def test_nor_after_a_cancel(site, hidden):
    command = site.start(PRINT + Hold(site).script, *FLAGS, env=hidden.env).wait_for("held")
    command.process.terminate()
    command.wait()
    evidence(site.output, "cancelled", sealed=None)
    assert "split ***." in site.log()
    hidden.assert_nowhere()


@pytest.mark.parametrize("killed", [False, True])
def test_nor_after_a_finalize_from_a_machine_that_never_knew_it(site, hidden, killed):
    script = PRINT + ("kill -KILL $PPID" if killed else "")
    site.run(script, *FLAGS, "--detach", "--disk-wait", "1s", env=hidden.env)
    eventually(lambda: site.jobs() and not site.live_jobs())
    output = site.folder / "later"
    site.finalize(output=output, home="elsewhere", expect=None)
    assert "split ***." in site.log(output)
    assert (output / "artifacts/reports/junit.xml").exists() != killed
    assert ("before the secrets in it were masked" in str(site.result(output))) == killed
    hidden.assert_nowhere()


def test_nor_after_a_run_that_never_started(site, hidden):
    site.fill("compute-1")
    queue = ("--partition", "compute-1", "--queue-timeout", "2s")
    site.run(PRINT, *FLAGS, *queue, env=hidden.env, expect=None)
    assert "split" not in site.log()
    site.lab.run("scancel", "--name=filler")
    hidden.assert_nowhere()


@pytest.mark.parametrize("step", ["publish_attempt", "intent", "answer"])
def test_a_signal_before_the_job_starts_removes_the_secrets_file(lab, tmp_path, step):
    with Site(lab, tmp_path) as site:
        site.fill("compute-1")
        pause, env = Pause("after", step), Secrets(site).env
        run = site.start("true", "--secret", "TOKEN", pause=pause, env=env).wait_for_pause()
        assert list(site.root.rglob("secrets"))

        run.process.send_signal(signal.SIGINT)
        run.go_on().wait(130)

        assert not list(site.root.rglob("secrets"))
