"""What a suite asks for is what Slurm allocates, and what a dry run says."""

import re
import shlex
import shutil
import socket
import subprocess

import pytest

from tests.support.site import Site
from tests.support.site_faults import run

SHOW_JOB = "scontrol --oneliner show job $SLURM_JOB_ID"
TEAM_SCRIPT = f"""#!/bin/bash
#SBATCH -J nightly -o nightly.out
#SBATCH -p compute-0
#SBATCH -N 2 --ntasks-per-node=2  # one for each GPU
#SBATCH --gres=gpu:a100:2
#SBATCH --mem 300M
#SBATCH -t 7
cd "$SLURM_SUBMIT_DIR"
#SBATCH --constraint=too-late-to-count
{SHOW_JOB}
greet "$(cat README)"
srun bash -c 'echo "task $SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(cat README)"'
"""


def allocated(site, **expected):
    fields = dict(re.findall(r"(\w+)=(\S*)", site.log()))
    assert {name: fields.get(name) for name in expected} == expected


def test_resources_and_setup_reach_a_job_on_two_nodes(site):
    site.configure(f"""
        [suites.wide]
        setup = ['greet() {{ echo "hello $1"; }}', "export TOOLKIT=12"]
        command = '''{SHOW_JOB}; greet you
            srun bash -c 'echo "task $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $TOOLKIT"' '''
        partition = "compute-0"
        nodes = 2
        cpus = 3
        memory = "1G"
        gpus = "a100:1"
        constraint = "a100"
        sbatch_args = ["--nice=5", "--mem-per-cpu=1"]
    """)
    result = run(site, None)

    assert result.passed, site.log()
    allocated(site, NumNodes="2", MinCPUsNode="3", MinMemoryNode="1G", Features="a100", Nice="5")
    assert "gpu:a100:1" in site.log()
    assert {"hello you", "task n2 0 12", "task n3 0 12"} <= set(site.log().splitlines())


def test_a_teams_script_is_the_controller_commits(site):
    suite = """[suites.team]\nscript = "ci/job.sbatch"\nsetup = 'greet() { echo "hello $1"; }'"""
    site.configure(suite, {"ci/job.sbatch": TEAM_SCRIPT.replace("\n", "\r\n")})
    trusted = site.repo.head
    site.repo.commit({"ci/job.sbatch": "#!/bin/sh\n#SBATCH -t 1\nexit 3\n", "README": "newer\n"})
    candidate = site.repo.head
    checkout = site.folder / "controller"
    site.repo.git("worktree", "add", "--detach", str(checkout), trusted)
    commits = {"controller_sha": trusted, "source_sha": candidate, "allow_unreviewed": True}
    result = run(site, None, controller_dir=checkout, source_dir=site.repo.path, **commits)

    assert result.passed, site.log()
    allocated(site, NumTasks="4", MinMemoryNode="300M", TimeLimit="00:07:00", Features="(null)")
    allocated(site, JobName=f"slurmgate-{site.key}")
    assert "hello newer" in site.log()
    assert sorted(re.findall(r"(?m)^task .*", site.log())) == [
        f"task {task} {node} 0,1 newer" for task, node in enumerate(["n2", "n2", "n3", "n3"])
    ]


def test_a_dry_run_shows_what_sbatch_then_gets(site):
    suite = """
        [suites.team]
        script = "job.sbatch"
        secrets = ["TOKEN"]
        gpus = "h100:1"
        constraint = "h100|a100"
        preferred_partition = "absent"
        fallbacks = ["compute-1"]
        shards = 2
        queue_timeout = "1799s"
    """
    site.configure(suite, {"job.sbatch": "#!/bin/sh\n#SBATCH -c2 --gpus=2 -t 3\ntrue\n"})
    site.shim("sbatch", 'echo "${@@Q}" >> $STATE; cp "${@: -4:1}" $STATE.sh; exec $REAL "$@"')
    secret = {"TOKEN": "not-for-the-screen"}
    with socket.create_server(("127.0.0.1", 0)) as login:
        port, pins = login.getsockname()[1], site.folder / "pins"
        pins.write_text(
            site.lab.known_hosts.read_text().replace(f":{site.lab.login_port} ", f":{port} ")
        )
        site.ssh_config = site.folder / "watched"
        site.ssh_config.write_text(
            f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {site.lab.user}\n"
            f"IdentityFile {site.lab.cluster_key}\nUserKnownHostsFile {pins}\n"
        )
        shown = site.run(None, "--dry-run", env=secret).text
        login.setblocking(False)
        with pytest.raises(BlockingIOError):
            login.accept()
    assert secret["TOKEN"] not in shown
    assert not site.output.exists()

    site.ssh_config = site.lab.ssh_config
    result = run(site, None, secret=secret)

    assert result.passed, result.reason
    assert site.root.with_suffix(".sbatch.sh").read_text().rstrip() in shown
    promised = re.findall(r"(?m)^sbatch (.*)", shown.replace("\\\n", ""))
    calls = site.root.with_suffix(".sbatch").read_text().splitlines()
    assert len(calls) == 2
    for promise, call in zip(promised, calls, strict=True):
        for word, given in zip(shlex.split(promise), shlex.split(call), strict=True):
            # The deadline counts from the moment of submission.
            pattern = re.sub(r"ROOT_DIGEST|NONCE|PYTHON|\d+(?=minutes)", "[^:]+", re.escape(word))
            assert re.fullmatch(pattern, given)


@pytest.mark.extended
def test_fallbacks_are_tried_in_order_with_their_own_account_and_qos(make_lab, tmp_path):
    with make_lab(accounting=True) as lab, Site(lab, tmp_path) as site:
        site.configure("""
            [slurm]
            account = "ci"
            qos = "normal"
            preferred_partition = "compute-1"
            fallbacks = [
                {partition = "compute-0", account = "closed"},
                {partition = "compute-0", qos = "low"},
            ]
        """)
        assert run(site, SHOW_JOB, run_key="free").passed
        allocated(site, Partition="compute-1", Account="ci", QOS="normal")

        site.fill("compute-1")
        site.output = tmp_path / "full"
        result = run(site, SHOW_JOB)

        assert result.passed, result.reason
        allocated(site, Partition="compute-0", Account="ci", QOS="low")
        assert "Invalid account" in (site.output / "events.jsonl").read_text()
        assert not site.live_jobs(site.key)


@pytest.mark.extended
@pytest.mark.skipif(not all(map(shutil.which, ["apt-get", "tclsh"])), reason="needs apt and Tcl")
def test_real_environment_modules(site):
    subprocess.run(["apt-get", "download", "environment-modules"], cwd=site.folder, check=True)
    unpacked = site.root.with_suffix(".modules")
    subprocess.run(["dpkg", "-x", *site.folder.glob("*.deb"), unpacked], check=True)
    program = next(unpacked.glob("usr/lib/*/modulecmd.tcl"))
    suite = f"""
        [suites.team]
        script = "job.sbatch"
        setup = '''eval "$(tclsh {program} bash autoinit)"
            module use "$PWD/modules"
            module load cuda'''
    """
    files = {f"modules/{n}/1": f"#%Module\nsetenv {n.upper()} /opt/{n}\n" for n in ("cuda", "nccl")}
    site.configure(suite, {"job.sbatch": "module load nccl\nsrun printenv CUDA NCCL\n", **files})

    assert run(site, None).passed, site.log()
    assert "/opt/cuda\n/opt/nccl\n" in site.log()


def test_a_dry_run_refuses_an_unpinned_host_in_plain_words(site):
    site.ssh_config = site.folder / "unpinned"
    site.ssh_config.write_text(f"Host *\nHostName 127.0.0.1\nPort {site.lab.login_port}\n")
    assert "No host key is pinned" in site.run("true", "--dry-run", expect=3).stderr
