"""A captured work tree is what is on disk, and `git add --all` is the judge of its id."""

import gc
import os
import random
import shutil
import tempfile

import pytest

from slurmgate.model.errors import InfrastructureError, InputError, RefusedError
from slurmgate.source import admit_worktree, first_difference, list_tree, open_controller
from slurmgate.source.survey import Survey
from tests.support.repos import Repo
from tests.unit.source.helpers import admitted, files_of, loose_file

FILES = {"a": "one", "a.b": "two", "src/main": "three", "src/deep/x": "four", "docs/y": "five"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "home" / "git").mkdir(parents=True)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "home"


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "my projèct", FILES)


def write(repo, files):
    for name, text in files.items():
        (repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        (repo.path / name).write_bytes(text.encode())


def captured(repo, **options):
    checkout = open_controller(repo.path, None, None)
    return admit_worktree(checkout, unreviewed_pipeline=False, **options)


def staged(repo, **options):
    files = files_of(list_tree(captured(repo, **options)))
    return {os.fsdecode(path): content.decode() for path, content in files.items()}


def dirt(repo):
    return first_difference(open_controller(repo.path, None, None).repository)


def agrees_with_git(repo):
    source = captured(repo)
    files_of(list_tree(source))  # every object is there, and matches its id
    repo.git("add", "--all")
    assert source.tree == repo.git("write-tree") == captured(repo).tree


def test_a_clean_tree_is_its_commits_and_no_file_is_read(repo, monkeypatch):
    for name in FILES:
        os.utime(repo.path / name, (1, 1))
    assert dirt(repo) is None
    repo.git("update-index", "--refresh")
    monkeypatch.delattr(Survey, "pieces")

    source = captured(repo)

    assert (source.sha, source.tree) == (repo.head, admitted(repo).tree)
    assert (source.admission, dirt(repo)) == ("worktree", None)


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_give_the_tree_that_git_would(tmp_path, seed):
    rng = random.Random(seed)
    many = {f"many/{number}": "" for number in range(200)}
    repo = Repo.create(tmp_path / "repo", FILES | many, algorithm=("sha1", "sha256")[seed % 2])
    repo.git("update-index", "--index-version", "4" if seed % 4 > 1 else "2")
    if seed % 3 == 0:
        repo.git("config", "splitIndex.maxPercentChange", "100")
        repo.git("update-index", "--split-index")
    for _ in range(3):
        for name in rng.sample([*FILES, "src", "src/deep", "many", "many/70", "new/é\n", "a/b"], 3):
            path = repo.path / name
            for above in reversed(path.relative_to(repo.path).parents[:-1]):
                if (folder := repo.path / above).is_symlink() or not folder.is_dir():
                    remove(folder)
                    folder.mkdir()
            remove(path)
            if (kind := rng.choice(["gone", "link", 0o644, 0o755])) == "link":
                path.symlink_to("docs")
            elif kind != "gone":
                path.write_text(rng.choice([*FILES.values(), ""]))
                path.chmod(kind)
        assert bool(dirt(repo)) == bool(repo.git("--no-optional-locks", "status", "--porcelain"))
        agrees_with_git(repo)


def test_an_edit_that_hides_from_git_is_seen(repo):
    repo.git("update-index", "--assume-unchanged", "a")
    repo.git("update-index", "--skip-worktree", "a.b")
    before = (repo.path / "src/main").stat()
    edits = {"a": "ONE", "a.b": "TWO", "src/main": "THREE"}
    write(repo, edits)
    os.utime(repo.path / "src/main", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert staged(repo) == FILES | edits


def test_what_git_ignores_stays_behind_unless_it_is_tracked(repo, home):
    (home / "git" / "ignore").write_text("usual\n")
    write(repo, {".git/info/exclude": "local\n.gitignore\na\n", "src/.gitignore": "*.o\n"})
    write(repo, {"usual": "", "local": "", "src/main.o": ""})
    os.mkfifo(repo.path / "pipe")
    assert (staged(repo), dirt(repo)) == (FILES, None)

    (home / ".gitconfig").write_text("[core]\nexcludesFile = ~/mine\n")
    (home / "mine").write_text(".env\n")
    write(repo, {".env": "KEY=1"})
    assert (staged(repo), dirt(repo)) == (FILES | {"usual": ""}, b"usual")


def test_the_output_folder_is_left_out(repo):
    write(repo, {"out/result.json": "", "outer": ""})

    assert staged(repo, left_out=[repo.path / "out", repo.path]) == FILES | {"outer": ""}


def test_a_file_system_with_no_modes_keeps_the_committed_ones(repo):
    repo.git("config", "core.fileMode", "false")
    (repo.path / "a").chmod(0o755)

    assert (captured(repo).tree, dirt(repo)) == (admitted(repo).tree, None)


def test_line_endings_are_those_on_disk_and_are_no_edit(repo):
    repo.commit({".gitattributes": "*.bat eol=crlf\n", "run.bat": "one\r\ntwo\r\n"})
    assert (staged(repo)["run.bat"], dirt(repo)) == ("one\r\ntwo\r\n", None)

    os.utime(repo.path / "run.bat", (1, 1))
    assert (staged(repo)["run.bat"], dirt(repo)) == ("one\r\ntwo\r\n", None)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_repository_with_no_commit_yet(tmp_path, algorithm):
    repo = Repo(tmp_path / "new")
    write(repo, FILES)
    repo.git("init", "-q", f"--object-format={algorithm}")

    agrees_with_git(repo)
    assert set(captured(repo).sha) == {"0"}
    with pytest.raises(InputError, match="--worktree"):
        admitted(repo)


def test_a_merge_with_conflicts(repo):
    repo.git("switch", "-qc", "other")
    repo.commit({"a": "theirs", "added": "new", "a.b": None})
    repo.git("switch", "-q", "main")
    repo.commit({"a": "ours"})
    with pytest.raises(AssertionError):
        repo.git("merge", "other")

    assert "<<<<<<<" in staged(repo)["a"]
    assert dirt(repo)
    agrees_with_git(repo)


def test_a_linked_worktree_has_its_own_head_and_index(repo, tmp_path):
    repo.git("worktree", "add", "-q", tmp_path / "linked")
    linked = Repo(tmp_path / "linked")
    linked.commit({"more": "committed"})
    write(repo, {"a": "elsewhere"})
    assert dirt(linked) is None
    write(linked, {"a.b": "here"})

    assert staged(linked) == FILES | {"more": "committed", "a.b": "here"}


@pytest.mark.parametrize("how", ["--sparse-index", "--no-sparse-index", "--no-cone"])
def test_what_a_sparse_checkout_leaves_out_is_not_deleted(repo, how):
    repo.commit({".gitignore": "*.o\n"})
    repo.git("sparse-checkout", "set", how, "docs")
    assert not (repo.path / "src").exists()
    write(repo, {"docs/built.o": ""})
    assert dirt(repo) is None
    edits = {"docs/y": "edited", "src/new": "untracked"}
    write(repo, edits)

    assert staged(repo) == FILES | edits | {".gitignore": "*.o\n"}


def test_a_file_whose_blob_is_missing_comes_from_the_disk(repo):
    inner = Repo.create(repo.path / "lib", {"inner": "inner"})
    repo.git("add", "lib")
    repo.commit({})
    expected = staged(repo)
    for checkout, name in ((inner, "inner"), (repo, "a")):
        loose_file(checkout, checkout.git("rev-parse", f"HEAD:{name}")).unlink()
        assert staged(repo) == expected


def test_an_excluded_folder_of_a_partial_clone_need_not_be_anywhere(repo):
    repo.git("sparse-checkout", "set", "--sparse-index", "docs")
    loose_file(repo, repo.git("rev-parse", "HEAD:src/main")).unlink()
    write(repo, {"a": "edited"})

    files = files_of(list_tree(captured(repo), ["src"]))

    assert files == {b"a": b"edited", b"a.b": b"two", b"docs/y": b"five"}


def test_too_many_untracked_files_are_refused(repo, monkeypatch):
    monkeypatch.setattr("slurmgate.source.worktree.MAX_UNTRACKED", 1)
    write(repo, {"data/1": "", "data/2": ""})

    with pytest.raises(RefusedError, match="untracked files, such as 'data/2'"):
        captured(repo)


def test_edits_inside_submodules_and_nested_repositories(repo, tmp_path):
    library = Repo.create(tmp_path / "lib", {"outer": "outer"})
    library.add_submodule("deep", Repo.create(tmp_path / "deep", {"inner": "inner"}))
    repo.add_submodule("lib", library)
    before = staged(repo)
    assert (captured(repo).tree, dirt(repo)) == (admitted(repo).tree, None)

    edits = {"lib/deep/inner": "edited", "lib/deep/new": "new"}
    write(repo, edits)
    assert (staged(repo), dirt(repo)) == (before | edits, b"lib")
    assert captured(repo).tree == captured(repo).tree

    Repo.create(repo.path / "vendor", {"own": "own"})
    repo.git("submodule", "deinit", "-f", "lib")
    assert staged(repo) == before | {"vendor/own": "own"}


def test_checked_out_lfs_files(repo):
    repo.add_lfs_file("big", b"large")
    assert staged(repo)["big"] == "large"
    write(repo, {"big": "large"})
    assert (captured(repo).tree, dirt(repo)) == (admitted(repo).tree, None)

    write(repo, {"big": "LARGE"})
    assert (staged(repo)["big"], dirt(repo)) == ("LARGE", b"big")

    write(repo, {"big": "large", ".gitattributes": ""})
    assert staged(repo)["big"] == "large"

    repo.git("checkout", ".gitattributes")
    shutil.rmtree(repo.git_dir / "lfs")
    assert staged(repo)["big"] == "large"


def test_nothing_runs_and_nothing_is_touched_or_left(repo, tmp_path):
    repo.add_submodule("lib", Repo.create(tmp_path / "lib", {"inner": "inner"}))
    write(repo, {"a": "stashed"})
    repo.git("stash")
    repo.git("update-index", "--split-index")
    edits = {"a": "edited", "lib/inner": "edited", "copy": "two"}
    write(repo, edits)
    for checkout in (Repo(repo.path / "lib"), repo):
        checkout.booby_trap(tmp_path / "canary")

    def state():
        return {path: path.lstat().st_ctime_ns for path in repo.path.rglob("*")}

    before = state()
    assert staged(repo).items() >= edits.items()
    assert dirt(repo)

    gc.collect()
    assert state() == before
    assert not (tmp_path / "canary").exists()
    assert not list((tmp_path / "scratch").iterdir())


def test_later_edits_do_not_reach_a_captured_tree(repo):
    write(repo, {"a": "first"})
    source = captured(repo)
    write(repo, {"a": "second", "a.b": "second"})
    gc.collect()

    files = files_of(list_tree(source))
    assert (files[b"a"], files[b"a.b"]) == (b"first", b"two")


@pytest.mark.parametrize("victim", ["a", "docs/y", "new"])
@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_text("much longer now")])
def test_a_file_that_changes_meanwhile_is_an_error(repo, monkeypatch, victim, change):
    write(repo, {"a": "edited", "new": "new"})
    pieces = Survey.pieces

    def interrupted(survey, path, status):
        if path == b"new":
            change(repo.path / victim)
        return pieces(survey, path, status)

    monkeypatch.setattr(Survey, "pieces", interrupted)
    with pytest.raises(InputError, match=f"{victim}' changed while the work tree was read"):
        captured(repo)


def test_a_damaged_index_or_config_or_no_room_is_explained(repo, tmp_path):
    write(repo, {"a": "edited"})
    (tmp_path / "scratch").rmdir()
    with pytest.raises(InfrastructureError, match="TMPDIR"):
        captured(repo)
    write(repo, {".git/index": "DIRC\0\0\0\2\0\0\0\7"})
    with pytest.raises(InputError, match=r"index .* is damaged"):
        captured(repo)
    write(repo, {".git/config": "[core"})
    with pytest.raises(InputError, match="cannot read the config"):
        captured(repo)


def test_it_is_refused_under_a_controller_commit(repo):
    for shas in ((repo.head, None), (None, repo.head)):
        with pytest.raises(RefusedError, match="controller commit is in force"):
            admit_worktree(open_controller(repo.path, *shas), unreviewed_pipeline=False)
    with pytest.raises(RefusedError):
        admit_worktree(open_controller(repo.path, None, None), unreviewed_pipeline=True)
