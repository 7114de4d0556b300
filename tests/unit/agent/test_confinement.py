"""What a sandbox would show, worked out without starting one."""

import os

import pytest

from slurmgate.agent.job import confinement, modules
from slurmgate.agent.manifest import ManifestEntry


@pytest.fixture
def check(tmp_path):
    """Checks mounts that are written relative to a folder with a home, a root and some data."""
    top = tmp_path.resolve()
    for name in ("home/.ssh", "home/.local/state/slurmgate/mirrors", "home/conda", "data/sub"):
        (top / name).mkdir(parents=True)
    (top / "project/root/runs").mkdir(parents=True)
    (top / "data/link").symlink_to(top / "home/conda")
    guarded = confinement._guarded_folders(f"{top}/project/root", [f"{top}/home"])

    def checked(*written):
        whole = [f"{top}/{each}" for each in written]
        return confinement._suite_mounts(whole, guarded, [*guarded, f"{top}/home"])

    return checked


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["missing"], "this node has no"),
        (["home"], "overlaps"),
        (["data/.."], "overlaps"),
        (["data:/"], "overlaps"),
        (["home/.ssh:/keys:ro"], "overlaps"),
        (["home/.local:/local:ro"], "overlaps"),
        (["home/.local/state/slurmgate/mirrors:/mirrors:ro"], "overlaps"),
        (["project"], "overlaps"),
        (["project/root/runs"], "overlaps"),
        (["data/link:/x:ro"], "the account's link"),
        (["data/link/../conda:/x:ro"], "the account's link"),
        (["data", "data/sub:/x:ro"], "lies in the writable"),
        (["data:/x", "home/conda:/x/y:ro"], "lies in the writable"),
    ],
)
def test_a_mount_that_would_break_the_promise_is_refused(check, written, words):
    with pytest.raises(confinement.CannotConfineError, match=f"{words}.*confine = false"):
        check(*written)


def test_a_folder_of_the_home_and_one_inside_a_read_only_mount_are_allowed(check):
    found = check("data/sub:/data/sub", "data:/data:ro", "home/conda:/conda:ro")
    assert [(each.target, each.writable) for each in found] == [
        ("/conda", False),
        ("/data", False),
        ("/data/sub", True),
    ]


def test_settings_that_only_this_account_can_read_are_covered(tmp_path):
    for name, mode in {"open": 0o755, "closed": 0o700}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    for name, mode in {"open/token": 0o640, "open/hosts": 0o644, "closed/file": 0o644}.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    (tmp_path / "link").symlink_to("closed")

    assert confinement._covers_for_private_files(str(tmp_path)) == [
        *("--tmpfs", f"{tmp_path}/closed"),
        *("--ro-bind", os.devnull, f"{tmp_path}/open/token"),
    ]


def test_a_search_path_shows_no_folder_that_the_account_can_change(tmp_path):
    shown = confinement._system_folders({"PATH": f"{tmp_path}:relative:/:/tmp"}, [])
    assert not {str(tmp_path), "relative", "/", "/tmp"} & {each.target for each in shown}


def test_a_node_without_bubblewrap_names_the_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(confinement.CannotConfineError, match=r"Install bubblewrap.*confine = f"):
        confinement.Sandbox(str(tmp_path), str(tmp_path), [], {})


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("name", ["link.sh", "names.sh"])
def test_the_search_for_modules_leaves_only_a_trusted_tree(tmp_path, name, trusted):
    outside, work = tmp_path / "outside.sh", tmp_path / "work"
    outside.write_text("module load cuda")
    work.mkdir()
    (work / "link.sh").symlink_to(outside)
    (work / "names.sh").write_text(f". {outside}")
    tree = [
        ManifestEntry(b"120000", b"link.sh", "", 0, None, None),
        ManifestEntry(b"100644", b"names.sh", "", 0, None, None),
    ]
    assert modules.are_used(["bash", name], str(work), tree, trusted) == trusted
