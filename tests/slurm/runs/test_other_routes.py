"""The user's own ssh, and Slurm on this machine."""

import os
import shlex
import shutil

from tests.support.outcomes import evidence

RUNNER = {"RUNNER_TOKEN": "only-on-the-runner", "SBATCH_PARTITION": "only-on-the-runner"}


def own_ssh(site, first_lines=""):
    """ssh takes the home folder from the password file, so a script gives it the test's config."""
    config, script = site.folder / "own-config", site.folder / "bin" / "ssh"
    config.write_text(f"{first_lines}\n{site.lab.ssh_config.read_text()}")
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(str(config))} "$@"\n')
    script.chmod(0o755)
    return {"PATH": f"{script.parent}:{os.environ['PATH']}"}


def test_the_users_own_ssh_needs_no_file_and_no_other_flag(site, lab):
    env = own_ssh(site) | RUNNER
    run = site.cli("run", "--ssh-host", lab.ssh_host, "--gpus", "1", "--", "env", env=env)

    assert "CUDA_VISIBLE_DEVICES=0\n" in run.stdout
    assert "only-on-the-runner" not in run.text
    assert "passed" in site.cli("finalize", "--cancel-if-active", env=env).stderr


def test_the_users_own_ssh_checks_the_login_host_whatever_its_config_says(site, lab):
    lax = f"Host {lab.ssh_host}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nHost *"
    flags = ["--ssh-host", lab.ssh_host, "--output", site.output]
    site.cli("run", *flags, "--", "true", env=own_ssh(site, lax), expect=3)
    evidence(site.output, "refused", sealed=None)
    assert not site.jobs()


def test_slurm_on_this_machine_gets_no_variable_of_the_runner_but_a_logins(site, lab):
    """PATH and SLURM_CONF stand in for a login's: they are how Slurm is found."""
    env = lab.environment | RUNNER
    env["PATH"] += f":{os.environ['PATH']}"
    flags = ["--output", site.output, "--env", "ASKED=for this"]
    site.cli("run", *flags, "--", "bash", "-c", "env; srun env", env=env)

    evidence(site.output, "passed")
    assert site.log().count("ASKED=for this\n") == 2
    assert [line for line in site.log().splitlines() if "only-on-the-runner" in line] == []
