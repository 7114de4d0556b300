"""The manual's commands run on the lab."""

import os
import re
import shlex
import shutil

import pytest

from tests.support.manual import calls, samples
from tests.support.projects import lend_pytest


@pytest.mark.parametrize("script", samples("sh", having="mycluster"))
def test_the_commands_for_mycluster_run_on_the_lab(script, site, lab):
    # ssh takes the home folder from the password file, so a script gives it the test's config.
    config, ssh = site.folder / "ssh-config", site.folder / "bin" / "ssh"
    alias = rf"(?m)^Host {re.escape(lab.ssh_host)}$"
    text, renamed = re.subn(alias, "Host mycluster", lab.ssh_config.read_text())
    assert renamed == 1
    config.write_text(text)
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(str(config))} "$@"\n')
    ssh.chmod(0o755)
    if "pytest" in script:
        site.repo.commit({"test_sum.py": "def test_sum():\n    assert 1 + 1 == 2\n"})
        program = lab.bin_dir / "pytest"
        program.write_text(f'#!/bin/sh\nPYTHONPATH={lend_pytest(lab)} python3 -S -m pytest "$@"\n')
        program.chmod(0o755)
    site.env = {"PATH": f"{ssh.parent}:{os.environ['PATH']}"}
    site.env["SLURMGATE_REMOTE_ROOT"] = str(site.root)

    # The others are for another machine, or for this one's own GPUs.
    lines = [each for each in calls(script) if "mycluster" in each or "--backend" not in each]
    assert lines
    for arguments in lines:
        site.cli(*arguments)
    assert not site.live_jobs()
