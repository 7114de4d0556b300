"""Follows a guide of the manual: its shell blocks, in order, in one shell with an empty home."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.manual import blocks
from tests.support.projects import lend_pytest


def own_ssh(site, *names):
    """Return a folder with an `ssh` that reaches the lab under these host names."""
    # ssh takes the home folder from the password file, so a script gives it the test's config.
    config, ssh = site.folder / "ssh-config", site.folder / "bin" / "ssh"
    alias = rf"(?m)^Host {re.escape(site.lab.ssh_host)}$"
    text, renamed = re.subn(alias, f"Host {' '.join(names)}", site.lab.ssh_config.read_text())
    assert renamed == 1
    config.write_text(text)
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(str(config))} "$@"\n')
    ssh.chmod(0o755)
    return ssh.parent


def install_pytest(lab):
    program = lab.bin_dir / "pytest"
    program.write_text(f'#!/bin/sh\nPYTHONPATH={lend_pytest(lab)} python3 -S -m pytest "$@"\n')
    program.chmod(0o755)


def filled_in(script, replacing):
    for placeholder, value in replacing:
        assert placeholder in script
        script = script.replace(placeholder, str(value))
    assert not re.search(r"https?://(?!127\.0\.0\.1)", script), "it would reach a real address"
    return script


def follow(page, site, *, ssh, replacing=()):
    """Return what was printed. The installation is left to test_install.py."""
    script = "\n".join(block for block in blocks(page, "sh") if "pip install" not in block)
    script = filled_in(script, replacing)
    (home := site.folder / "home").mkdir(exist_ok=True)
    variables = {
        "HOME": str(home),
        "PATH": f"{ssh}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SLURMGATE_REMOTE_ROOT": str(site.root),
    }
    done = subprocess.run(
        ["bash", "-exo", "pipefail", "-c", script],
        cwd=site.repo.path,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert not site.live_jobs()
    return done.stdout
