"""When a login shell is asked for its modules, and what is taken from it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.agent.job import modules
from slurmgate.agent.manifest import ManifestEntry

FILES = {
    "ci/outer.sh": '. "$(dirname "$0")/inner"',
    "ci/inner": "module load cuda",
    "loop.sh": "./loop.sh",
    "tool.py": "# this module loads data",
}
FOLDERS = st.lists(st.sampled_from("abcdefg"), min_size=1, unique=True)


@pytest.mark.parametrize(
    ("command", "used"),
    [
        ("module load cuda", True),
        ("module -q purge", True),
        ("cd x && ml cuda", True),
        (". $MODULESHOME/init/bash", True),
        ("bash ci/outer.sh", True),
        (". {outside}", True),
        ("pytest tests/ml -q", False),
        ("python tool.py", False),
        ("./loop.sh </dev/zero /dev/stdin ~nobody-here/x", False),
    ],
)
def test_a_use_of_modules_is_followed_through_shell_files(tmp_path, command, used):
    (tmp_path / "ci").mkdir()
    for name, text in {**FILES, "site.sh": "module use /x"}.items():
        (tmp_path / name).write_text(text)
    entries = [ManifestEntry(b"100644", name.encode(), "", 0, None, None) for name in FILES]
    words = ["bash", "-c", command.format(outside=tmp_path / "site.sh")]
    assert modules.are_used(words, str(tmp_path), entries) == used


def test_a_login_adds_to_the_job_and_replaces_nothing():
    job = {"PATH": "/venv:/usr/bin:/slurm", "MODULEPATH": "/site", "A": "job"}
    login = {"PATH": "/gcc:/usr/bin:/games", "MODULEPATH": "/mine", "A": "login", "B": "login"}
    login |= {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_CLUSTERS": "other", "PWD": "/"}
    assert modules.merged(job, login) == {
        "PATH": "/venv:/gcc:/usr/bin:/slurm:/games",
        "MODULEPATH": "/mine:/site",
        "A": "job",
        "B": "login",
    }


@given(FOLDERS, FOLDERS)
def test_a_merged_path_has_every_folder_once_and_the_jobs_in_their_order(job, login):
    path = modules.merged({"PATH": ":".join(job)}, {"PATH": ":".join(login)})["PATH"].split(":")
    assert sorted(path) == sorted({*job, *login})
    assert [folder for folder in path if folder in job] == job
