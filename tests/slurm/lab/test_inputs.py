"""Folders, config lines and records that the lab must refuse or make sense of."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.lab import Lab, layout, network, slurm, ssh
from slurmgate.model.errors import InputError


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("my lab", "no spaces"),
        ("100%n", "only letters"),
        ("x" * 70, "too long for Slurm's sockets"),
        ("absent/lab", "there is no folder"),
        ("file", "not a folder"),
        (".", "not empty"),
    ],
)
def test_unusable_folders_are_refused_untouched(open_folder, name, complaint):
    (open_folder / "file").touch()
    with pytest.raises(InputError, match=complaint):
        Lab.up(open_folder / name)
    assert os.listdir(open_folder) == ["file"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's lab has an account of its own")
def test_a_folder_beyond_the_accounts_reach_is_refused(open_folder):
    open_folder.chmod(0o700)
    with pytest.raises(InputError, match=f"could not enter {open_folder}"):
        Lab.up(open_folder / "lab")


def test_the_longest_folder_with_accents_works(open_folder):
    stem = f"{open_folder}/é"
    with Lab.up(stem + "x" * (layout.MAX_PATH_BYTES - len(stem.encode()))) as lab:
        assert lab.run("srun", "--gpus=1", "pwd").stdout == f"{lab.home}\n"


def test_an_unusable_temporary_folder_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "my files"))
    assert layout.choose(None).root.parent.samefile("/tmp")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"slurm_conf": ["MinJobAge 2"]}, "Key=value"),
        ({"slurm_conf": ["KillWait=1\r\nslurmctldport=1"]}, "sets slurmctldport itself"),
        ({"slurm_conf": ["#" * 70_000]}, "larger than 64 KiB"),
        ({"sshd_config": ["\tListenAddress=127.0.0.1:1"]}, "chooses where sshd listens"),
        ({"release": "../trixie"}, "not a Debian release"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(open_folder, options, complaint):
    with pytest.raises(InputError, match=complaint):
        Lab.up(open_folder / "lab", **options)
    assert os.listdir(open_folder) == []


@pytest.mark.parametrize(
    ("content", "mode", "complaint"),
    [
        ('{"format": 2}', 0o600, "format 1"),
        ('{"format": 1}', 0o600, "format 1"),
        ("[" * 100_000, 0o600, "format 1"),
        (" " * 2_000_000, 0o600, "larger than"),
        ('{"format": 1}', 0o666, "not yours alone"),
    ],
    ids=["newer", "incomplete", "nested", "huge", "writable"],
)
def test_bad_records_are_refused(tmp_path, content, mode, complaint):
    layout.write(tmp_path / "lab.json", content, mode)
    with pytest.raises(InputError, match=complaint):
        Lab.load(tmp_path)


def test_slurm_changes_replace_settings_and_fields():
    defaults = ["KillWait=2", "NodeName=n1 CPUs=8 Port=1", "NodeName=n2 CPUs=8"]
    changes = ["# why", "killwait = 9 # s", 'NodeName=n1 cpus=1 Reason="on fire"', "Prolog=/p"]
    assert slurm.merge(defaults, slurm.parse(changes)).splitlines() == [
        "killwait=9",
        'NodeName=n1 cpus=1 Port=1 Reason="on fire"',
        "NodeName=n2 CPUs=8",
        "Prolog=/p",
    ]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.from_regex(r'([aB]{1,2} ?= ?([x=,]{1,3}|"[x ]*") ){1,3}|[a=" #]*', fullmatch=True))
)
def test_slurm_lines_are_refused_or_written_as_they_were_read(lines):
    try:
        parsed = slurm.parse(lines)
    except InputError:
        return
    for line in parsed:
        assert slurm.parse(slurm.merge([], [line]).splitlines()) == [line]


def test_sshd_changes_win_and_match_blocks_come_last():
    defaults = ["MaxSessions 100", "SetEnv HOME=/lab", "PidFile none"]
    changes = ["maxsessions=1", "SetEnv A=1", "Match User x", "PidFile other"]
    assert ssh.merge(defaults, changes).splitlines() == [
        "maxsessions=1",
        "PidFile none",
        "SetEnv A=1 HOME=/lab",
        "Match User x",
        "PidFile other",
    ]


def test_a_lab_keeps_its_ports_while_its_daemons_are_stopped(plain_lab, monkeypatch):
    for name in ("sshd-jump", "sshd-login", "slurmd-n1", "slurmd-n2", "slurmd-n3", "slurmctld"):
        plain_lab.stop(name)
    monkeypatch.setattr(network, "_FIRST_PORTS", [plain_lab.jump_port])
    with pytest.raises(network.LabUnavailableError, match="ports in a row"):
        network.reserve()
