"""What a lab offers while it is up."""

import json
import os
import signal
import subprocess
import sys

import pytest

from slurmgate.lab import Lab, network
from slurmgate.model.errors import InfrastructureError, InputError
from tests.support.labs import descendants, eventually, job_state, ssh, submit


def test_nodes_and_partitions(plain_lab):
    assert ssh(plain_lab, "sinfo -h -N -o '%N %P %c %G %f'").stdout.splitlines() == [
        "n1 compute-1* 8 gpu:h100:2 h100",
        "n2 compute-0 8 gpu:a100:2 a100",
        "n3 compute-0 8 gpu:a100:2 a100",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--gpus=1", ["n1 0"]),
        ("--gres=gpu:h100:2", ["n1 0,1"]),
        ("-p compute-0 -N2 -C a100 --gres=gpu:1", ["n2 0", "n3 0"]),
    ],
)
def test_srun_gets_gpus(plain_lab, options, expected):
    report = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"
    done = plain_lab.run("srun", *options.split(), "sh", "-c", report)
    assert sorted(done.stdout.splitlines()) == expected


def test_logins_and_jobs_are_unprivileged_and_at_home(plain_lab):
    lab = plain_lab
    report = "python3 -c 'import os; print(os.getuid(), os.getcwd(), os.environ[\"HOME\"])'"
    lines = ssh(lab, f"{report}; srun {report}").stdout.splitlines()
    assert lab.uid != 0
    assert lines == [f"{lab.uid} {lab.home} {lab.home}"] * 2
    assert lab.home.is_relative_to(lab.directory)


def test_each_server_accepts_only_its_own_key(plain_lab, tmp_path):
    lab, config = plain_lab, tmp_path / "config"
    assert ssh(lab, "id -un", host="ci-slurm-direct").stdout.strip() == lab.user
    for key, other, host in (
        (lab.gateway_key, lab.cluster_key, lab.ssh_host),
        (lab.cluster_key, lab.gateway_key, "ci-slurm-direct"),
    ):
        config.write_text(lab.ssh_config.read_text().replace(str(key), str(other)))
        refusal = ssh(lab, "true", host=host, config=config, check=False)
        assert "Permission denied (publickey)" in refusal.stderr


def test_the_jump_host_runs_no_commands(plain_lab):
    done = ssh(plain_lab, "echo ran", host="ci-slurm-jump", check=False)
    assert (done.returncode, done.stdout) == (255, "")


def test_a_shim_reaches_logins_and_jobs_but_not_the_administrator(plain_lab):
    lab, shim = plain_lab, plain_lab.bin_dir / "sdiag"
    shim.write_text(f'#!/bin/sh\necho shim\nexec {lab.program("sdiag")} "$@"\n')
    shim.chmod(0o755)
    try:
        real = lab.run("sdiag", "-V", admin=True).stdout
        assert real.startswith("slurm")
        assert ssh(lab, "sdiag -V; srun sdiag -V").stdout == f"shim\n{real}" * 2
    finally:
        shim.unlink()


def test_the_environment_is_enough_for_local_commands(plain_lab):
    assert set(plain_lab.environment) == {"SLURM_CONF", "PATH"}
    answer = subprocess.check_output(["scontrol", "ping"], env=plain_lab.environment, text=True)
    assert "is UP" in answer


def test_ci_secrets_describe_the_route(plain_lab):
    lab, secrets = plain_lab, plain_lab.ci_secrets
    host = {"hostname": "127.0.0.1", "user": lab.user}
    assert json.loads(secrets["SLURM_SSH_CONFIG"]) == {
        "login": {**host, "port": lab.login_port},
        "jumps": [{**host, "port": lab.jump_port, "identity": "gateway"}],
    }
    assert secrets["SLURM_SSH_KEY"] == lab.cluster_key.read_text()
    assert secrets["SLURM_GATEWAY_SSH_KEY"] == lab.gateway_key.read_text()
    assert [line.split()[0] for line in secrets["SLURM_KNOWN_HOSTS"].splitlines()] == [
        f"[127.0.0.1]:{lab.jump_port}",
        f"[127.0.0.1]:{lab.login_port}",
    ]


def test_run_passes_input_and_reports_failure(plain_lab, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "leaked")
    assert "leaked" not in plain_lab.run("env").stdout
    assert plain_lab.run("cat", input="héllo").stdout == "héllo"
    assert plain_lab.run("id", "-u", admin=True).stdout == f"{os.geteuid()}\n"
    assert plain_lab.run("false", check=False).returncode == 1
    with pytest.raises(subprocess.CalledProcessError) as failure:
        plain_lab.run("sbatch", "-p", "nowhere", "--wrap", "true")
    assert "Invalid partition" in failure.value.stderr


def test_every_listener_is_on_loopback_while_srun_runs(plain_lab):
    lab = plain_lab
    job = submit(lab, "srun sh -c 'touch listening; sleep 600'")
    eventually((lab.home / "listening").exists)
    ours = [each for each in network.listeners() if 0 <= each.port - lab.jump_port < 128]
    network.require_loopback(network.Ports(lab.jump_port), [p.pid for p in descendants(lab)])
    lab.run("scancel", job)
    assert len(ours) > 6  # two sshd, slurmctld, three slurmd, and then srun
    assert {str(each.address) for each in ours} == {"127.0.0.1"}


def test_a_frozen_controller_restarts_with_its_jobs(plain_lab):
    lab = plain_lab
    job, before = submit(lab, "true", "--hold"), lab.pid("slurmctld")
    os.kill(before, signal.SIGSTOP)
    lab.stop("slurmctld")
    with pytest.raises(InfrastructureError, match="not running"):
        lab.pid("slurmctld")
    lab.start("slurmctld")
    assert lab.pid("slurmctld") != before
    assert job_state(lab, job) == "PENDING"
    lab.run("scontrol", "release", job)
    eventually(lambda: job_state(lab, job) == "COMPLETED")


def test_another_process_can_restart_a_daemon(plain_lab):
    lab = plain_lab
    lab.stop("sshd-login")
    assert ssh(lab, "true", check=False).returncode == 255
    code = "import sys; from slurmgate.lab import Lab; Lab.load(sys.argv[1]).start('sshd-login')"
    subprocess.run([sys.executable, "-c", code, lab.directory], check=True)
    pid = lab.pid("sshd-login")
    lab.start("sshd-login")
    assert lab.pid("sshd-login") == pid
    assert ssh(lab, "echo back").stdout == "back\n"


def test_unknown_names_list_the_known(plain_lab):
    with pytest.raises(InputError, match="slurmd-n1"):
        plain_lab.stop("slurmd")
    with pytest.raises(InputError, match="Did you mean 'sbatch'"):
        plain_lab.program("sbach")


def test_config_lines_override_the_defaults():
    slurm_conf = ["minjobage=2", "PartitionName=compute-0 MaxTime=5", "PartitionName=x Nodes=n3"]
    with Lab.up(slurm_conf=slurm_conf, sshd_config=["SetEnv SITE=odd", "MaxSessions 1"]) as lab:
        assert "MinJobAge = 2 sec" in " ".join(lab.run("scontrol", "show", "config").stdout.split())
        assert ssh(lab, "echo $SITE; sinfo -h -o '%R %l %N' | sort").stdout.splitlines() == [
            "odd",
            "compute-0 5:00 n[2-3]",
            "compute-1 infinite n1",
            "x infinite n3",
        ]
