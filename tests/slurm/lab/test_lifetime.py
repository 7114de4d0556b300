"""A lab comes up beside others, and leaves nothing behind."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurmgate.lab import Lab, processes, startup
from slurmgate.model.errors import InfrastructureError, InputError
from tests.support.labs import accounts_under, descendants, eventually, ssh, submit

# It leaves its session and its parent, and forgets its environment.
STRAY = "(setsid env -i sh -c 'echo $$ > {0}.tmp; mv {0}.tmp {0}; exec sleep 600' >&- 2>&- &)"


def test_down_ends_jobs_sessions_and_strays_and_nothing_else(open_folder):
    with Lab.up(open_folder / "lab") as lab:
        bystander = subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=lab.environment)
        submit(lab, f"trap '' TERM; {STRAY.format('job')}; srun sleep 600")
        command = (
            f"mkdir -p shut/in; chmod 0 shut; ln -s {open_folder} out; {STRAY.format('login')}"
        )
        session = subprocess.Popen(
            ["ssh", "-qnF", lab.ssh_config, lab.ssh_host, f"{command}; sleep 600"]
        )
        lab.run("sh", "-c", "(sleep 600 >&- 2>&- & echo $! > local)")
        pids = [lab.home / name for name in ("job", "login", "local")]
        eventually(lambda: all(path.exists() for path in pids))
        running = descendants(lab) | {processes.find(int(path.read_text())) for path in pids}
        (open_folder / "mine").touch()
        os.kill(lab.pid("slurmctld"), signal.SIGSTOP)

    assert [process for process in running if process.alive] == []
    assert session.wait() == 255
    assert bystander.poll() is None
    bystander.communicate()
    assert accounts_under(open_folder) == []
    assert os.listdir(open_folder) == ["mine"]
    lab.down()


def test_down_removes_folders_of_any_depth(open_folder):
    nest = "import os\nfor _ in range(1200): os.mkdir('deeper'); os.chdir('deeper')"
    with Lab.up(open_folder / "lab") as lab:
        lab.run("python3", "-c", nest)
    assert os.listdir(open_folder) == []


def test_a_lab_outlives_its_process_and_spares_the_callers_folder(open_folder):
    open_folder.chmod(0o700)
    code = "import os, sys; from slurmgate.lab import Lab; os.umask(0o77); Lab.up(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, open_folder], check=True, capture_output=True)
    with Lab.load(open_folder) as lab:
        assert ssh(lab, "srun echo alive").stdout == "alive\n"
        with pytest.raises(InputError, match="already a lab"):
            Lab.up(open_folder)
        (open_folder / "notes").touch()
    assert os.listdir(open_folder) == ["notes"]
    assert stat.S_IMODE(open_folder.stat().st_mode) == 0o700
    with pytest.raises(InputError, match="no lab in"):
        Lab.load(open_folder)


def test_an_old_handle_leaves_a_newer_lab_alone(open_folder):
    with Lab.up(open_folder) as old:
        pass
    with Lab.up(open_folder) as new:
        old.down()
        assert "is UP" in new.run("scontrol", "ping").stdout


@pytest.mark.parametrize("lost", ["keeper", "folder"])
def test_down_works_after_a_loss(open_folder, lost):
    with Lab.up(open_folder / "lab") as lab:
        running = descendants(lab)
        if lost == "keeper":
            keeper = processes.find(processes.find(lab.pid("munged")).parent)
            keeper.send(signal.SIGKILL)
            eventually(lambda: not keeper.alive)
        else:
            lab.directory.rename(open_folder / "deleted")
    assert [process for process in running if process.alive] == []
    assert accounts_under(open_folder) == []


def test_labs_come_up_and_go_down_at_once():
    with ThreadPoolExecutor(6) as pool:
        starts = [pool.submit(Lab.up) for _ in range(3)]
        labs = [start.result() for start in starts if not start.exception()]
        try:
            assert [start.exception() for start in starts] == [None] * 3
            homes = list(pool.map(lambda lab: ssh(lab, "srun pwd").stdout.strip(), labs))
        finally:
            list(pool.map(Lab.down, labs * 2))
    assert homes == [str(lab.home) for lab in labs]
    assert len({lab.uid for lab in labs}) == (3 if os.geteuid() == 0 else 1)
    assert not any(lab.directory.exists() for lab in labs)


@pytest.mark.parametrize(
    "options",
    [{"slurm_conf": ["NoSuchSetting=1"]}, {"sshd_config": ["NoSuchSetting 1"]}],
    ids=["slurm", "sshd"],
)
def test_a_failed_start_names_the_cause_and_cleans_up(open_folder, options):
    with pytest.raises(InfrastructureError, match="NoSuchSetting"):
        Lab.up(open_folder / "lab", **options)
    assert os.listdir(open_folder) == accounts_under(open_folder) == []


def test_an_interrupted_start_cleans_up(open_folder, monkeypatch):
    running = set()

    def interrupt(*_):
        running.update(descendants(Lab.load(open_folder / "lab")))
        raise KeyboardInterrupt

    monkeypatch.setattr(startup, "_await_nodes", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Lab.up(open_folder / "lab")
    assert len(running) >= 8
    assert [process for process in running if process.alive] == []
    assert os.listdir(open_folder) == accounts_under(open_folder) == []


def test_a_killed_start_can_be_taken_down(open_folder):
    code = (
        "import os, sys; from slurmgate.lab import Lab;"
        "Lab.up(sys.argv[1], progress=lambda text: 'Starting' in text and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code, open_folder / "lab"]).returncode == 9
    Lab.load(open_folder / "lab").down()
    assert os.listdir(open_folder) == accounts_under(open_folder) == []
