"""Finding programs, and the cache of fetched ones."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurmgate.lab import Lab, LabUnavailableError, cache, debian, programs


def locate():
    return programs.locate(accounting=False, release=None, nss_wrapper=False, progress=print)


def test_an_entry_is_built_once_and_seen_only_when_complete(tmp_path):
    builds = []

    def build(scratch, final):
        builds.append(final.exists())
        (scratch / "tree").mkdir()
        (scratch / "tree/program").write_text("whole")
        return scratch / "tree"

    def read(_):
        return (cache.entry(tmp_path, "entry", build) / "program").read_text()

    (tmp_path / "entry.partial/tree").mkdir(parents=True)  # from a builder that was killed
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(8))) == ["whole"] * 8
    assert builds == [False]


def test_a_failed_build_leaves_no_entry(tmp_path):
    def build(scratch, final):
        (scratch / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry(tmp_path, "entry", build)
    assert os.listdir(tmp_path) == ["entry.lock"]


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "entry").mkdir()
    tmp_path.chmod(0o777)
    with pytest.raises(LabUnavailableError, match="another user could change"):
        cache.entry(tmp_path, "entry", None)


def test_fetched_programs_are_not_set_uid_or_writable_by_others():
    if (plugins := locate().plugin_dir) is None:
        pytest.skip("Slurm is installed")
    files = [path for path in plugins.parents[3].rglob("*") if not path.is_symlink()]
    assert len(files) > 100
    assert [path for path in files if path.stat().st_mode & 0o6022] == []


def test_installed_programs_are_used_without_fetching(tmp_path, monkeypatch):
    for name, path in locate().paths.items():
        (tmp_path / name).symlink_to(path)
    monkeypatch.setattr(programs, "SYSTEM_PATH", str(tmp_path))
    monkeypatch.delattr(debian, "fetch")
    found = locate()
    assert {path.parent for path in found.paths.values()} == {tmp_path}
    assert found.plugin_dir is None


def test_without_slurm_or_apt_it_says_what_to_install(open_folder, monkeypatch):
    for module in (programs, debian):
        monkeypatch.setattr(module, "SYSTEM_PATH", str(open_folder))
    with pytest.raises(LabUnavailableError, match=r"no apt-get.*Install munge .*slurmctld"):
        Lab.up(open_folder / "lab")
    assert os.listdir(open_folder) == []
