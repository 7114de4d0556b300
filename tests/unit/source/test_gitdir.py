"""In a tree staged with `git = true`, real git answers as it does in a full clone."""

import itertools
import os
import random
import subprocess
import sys

import pytest
import trio

from slurmgate.agent import manifest
from slurmgate.agent.job import gitdir as on_the_node
from slurmgate.agent.job.runner import InterruptedJobError
from slurmgate.model.errors import RefusedError
from slurmgate.source import history, open_controller
from slurmgate.source.gate import admit_worktree
from slurmgate.workspace.staging import Trees
from tests.support.repos import Repo
from tests.unit.source.helpers import admitted, store

QUESTIONS = (
    "describe --dirty",
    "describe --dirty --always",
    "describe --dirty --tags --long --match *[0-9]*",
    "describe --dirty --tags --long --abbrev=40 --match v1*",
    "describe --tags --first-parent",
    "describe --tags --exact-match",
    "rev-parse HEAD HEAD^{tree}",
    "rev-parse --short HEAD",
    "rev-parse --is-shallow-repository",
    "rev-list HEAD",
    "tag --merged HEAD",
    "ls-files --stage",
    "status --porcelain",
    "log -1 --format=fuller --no-decorate",
    "diff --exit-code HEAD",
    "archive HEAD",
)


def ask(folder, question):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *question.split()], cwd=folder, env=environment, capture_output=True
    )
    return done.returncode, done.stdout, done.returncode or done.stderr


def answers(folder):
    return {question: ask(folder, question) for question in QUESTIONS}


def tree_of(controller, exclude=(), worktree=False, **options):
    checkout = open_controller(controller.path, None, None)
    if worktree:
        source = admit_worktree(checkout, unreviewed_pipeline=False)
    else:
        source = admitted(controller, allow_unreviewed=True, **options)
    return trio.run(Trees().read, source, exclude, checkout.repository)


@pytest.fixture
def stage(tmp_path):
    numbers = itertools.count()

    def write(controller, complete=True, **options):
        tree, top = tree_of(controller, **options), tmp_path / f"work-{next(numbers)}"
        entries = manifest.decode(tree.manifest)[1]
        stream = b"".join(tree.git.read_contents(tree.listing, entries))
        top.mkdir()
        for entry in entries:
            path = top / os.fsdecode(entry.path)
            data, stream = stream[: entry.size], stream[entry.size :]
            if manifest.is_folder(entry.mode):
                path.mkdir()
            elif entry.mode == b"120000":
                path.symlink_to(os.fsdecode(data))
            else:
                path.write_bytes(data)
                path.chmod(int(entry.mode, 8) & 0o777)
        if complete:
            on_the_node.complete(str(top), entries)
        return top

    return write


def generate(path, seed, commits=60, algorithm="sha1", tag_rate=0.1):
    """A history with merges, second roots, wrong clocks and every kind of tag."""
    chance, script = random.Random(seed), []
    for n in range(1, commits + 1):
        recent = range(max(n - 6, 1), n)
        parents = chance.sample(recent, min(len(recent), chance.choice([1] * 9 + [2] * 4 + [3])))
        parents = [] if n < 9 and chance.random() < 0.1 else parents
        who = f"T <t@example.invalid> {1_600_000_000 + 100 * n + chance.randint(-300, 300)} +0100"
        script += ["reset refs/heads/made", "commit refs/heads/made", f"mark :{n}"]
        script += [f"committer {who}", f"data <<.\nchange {n}\n."]
        script += [f"{'merge' if at else 'from'} :{parent}" for at, parent in enumerate(parents)]
        script += [f"M {chance.choice([644, 755])} inline d{n % 3}/{'f' * (n % 9 + 1)}"]
        script += [f"data <<.\n{n}\n."]
        for copy in range(2):
            name = chance.choice([f"v1.{n}.{copy}", f"v2.{n}rc{copy}", f"a/{'n' * (n % 99 + 1)}"])
            if chance.random() >= tag_rate or f"tag {name}" in script:
                continue
            if chance.random() < 0.5:
                script += [f"tag {name}", f"from :{n}", f"tagger {who}", "data 0"]
            else:
                script += [f"reset refs/tags/{name}", f"from :{n}"]
    repo = Repo.create(path, {}, algorithm=algorithm)
    repo.git("fast-import", "--quiet", stdin="\n".join([*script, ""]).encode())
    if seed % 2:
        repo.git("pack-refs", "--all")
    repo.git("checkout", "-q", "--detach", "made")
    return repo


@pytest.mark.parametrize("seed", range(int(os.environ.get("SLURMGATE_TEST_HISTORIES", "6"))))
def test_git_answers_as_in_a_full_clone(tmp_path, stage, seed):
    algorithm, tag_rate = ("sha1", "sha1", "sha256")[seed % 3], (0.1, 0.03, 0.2, 0.1, 0)[seed % 5]
    repo = generate(tmp_path / "full", seed, algorithm=algorithm, tag_rate=tag_rate)
    sha = random.Random(seed).choice(repo.git("rev-list", "-8", "HEAD").split())
    work = stage(repo, source_sha=sha)
    repo.git("checkout", "-q", sha)

    assert ask(work, "diff-index --quiet HEAD")[0] == 0
    assert answers(work) == answers(repo.path)
    name = repo.git("ls-files").split()[0]
    for top in (work, repo.path):
        (top / name).write_text("edited")
    assert answers(work) == answers(repo.path)


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(10))
def test_setuptools_scm_gives_the_version_of_a_full_clone(tmp_path, stage, seed):
    repo = generate(tmp_path / "full", seed, tag_rate=(0.1, 0.03, 0)[seed % 3])
    code = "import setuptools_scm; print(setuptools_scm.get_version())"
    full, staged = (
        subprocess.run(
            [sys.executable, "-c", code], cwd=top, capture_output=True, text=True, check=True
        )
        for top in (repo.path, stage(repo))
    )
    assert staged.stdout == full.stdout
    assert "shallow" not in staged.stderr


def test_odd_tags(repo, stage):
    repo.git("tag", "-am", "inner", "v1")
    repo.git("tag", "-am", "outer", "v1-signed-off", "v1")
    repo.git("tag", "-am", "of a tree", "tree", "HEAD^{tree}")
    repo.git("tag", "blob", "HEAD:README.md")
    repo.git("tag", "moved/é")
    repo.git("pack-refs", "--all")
    repo.commit({"a": "a"})
    repo.git("tag", "-f", "moved/é")
    (repo.git_dir / "refs/tags/v9.lock").write_text(repo.head)
    assert answers(stage(repo)) == answers(repo.path)


def test_ids_are_as_long_as_in_a_large_repository(repo, stage):
    blobs = "".join(f"blob\ndata <<.\n{n}\n.\n" for n in range(17_000))
    repo.git("fast-import", "--quiet", stdin=blobs.encode())
    assert len(repo.git("rev-parse", "--short", "HEAD")) == 8
    assert answers(stage(repo)) == answers(repo.path)


def test_only_objects_come_from_the_candidate_and_only_tags_from_the_controller(
    repo, stage, tmp_path
):
    repo.git("tag", "-am", "release", "v1")
    repo.commit({"a": "a"})
    candidate = repo.clone(tmp_path / "candidate", depth=1)
    sha = candidate.commit({"b": "b"})
    candidate.git("tag", "-am", "forged", "v99")
    for checkout in (repo, candidate):
        checkout.booby_trap(tmp_path / "canary")

    work = stage(repo, source_dir=candidate.path)

    assert Repo(work).git("describe", "--dirty") == f"v1-2-g{sha[:7]}"
    files = {str(p.relative_to(work / ".git")) for p in work.glob(".git/**/*") if p.is_file()}
    others = {name for name in files if not name.startswith("objects/pack/pack-")}
    assert others == {"HEAD", "config", "index", "info/attributes", "packed-refs"}
    assert "trap" not in (work / ".git/config").read_text()
    assert not (tmp_path / "canary").exists()


@pytest.mark.parametrize("room", [0, 1000])
def test_conversions_lfs_and_excluded_paths_are_not_changes(
    repo, stage, tmp_path, monkeypatch, room
):
    monkeypatch.setattr(on_the_node, "MAX_PACKED_BYTES", room)
    files = {"a.bat": "a\n", "dos.txt": "a\r\n", "id": "$Id: 1 $", "wide": "a", "docs/x/y": "y"}
    repo.commit(files | {"gone": "", "new\nline": "", os.fsdecode(b"\xe9"): ""})
    repo.add_symlink("link", "nowhere")
    repo.add_submodule("private", Repo.create(tmp_path / "private"))
    repo.add_lfs_file("big", b"content")
    rules = "*.bat eol=crlf\n*.txt text\nid ident\nwide working-tree-encoding=UTF-16\n"
    repo.commit({".gitattributes": rules + "big filter=lfs\n"})
    repo.git("tag", "-am", "release", "v1")

    work = stage(repo, exclude=["docs", "gone", "private"])
    for name in ("a.bat", "dos.txt", "id", "wide", "big", "link"):
        os.utime(work / name, (1, 1), follow_symlinks=False)

    assert (work / "big").read_text() == "content"
    assert not (work / "docs").exists()
    assert ask(work, "status --porcelain") == (0, b"", b"")
    assert Repo(work).git("describe", "--dirty") == "v1"
    assert ask(work, "ls-files --stage") == ask(repo.path, "ls-files --stage")


def test_each_submodule_answers_for_itself(repo, stage, tmp_path):
    library = generate(tmp_path / "library", 1)
    library.add_submodule("in/ner", Repo.create(tmp_path / "inner"))
    repo.add_submodule("third/lib", library)
    work = stage(repo)
    for place in ("", "third/lib", "third/lib/in/ner"):
        assert answers(work / place) == answers(repo.path / place)
    question = "ls-files --recurse-submodules"
    assert ask(work, question) == ask(repo.path, question)


def test_a_shallow_submodule_stays_shallow(repo, stage, tmp_path):
    generate(tmp_path / "library", 1).clone(repo.path / "lib", depth=2)
    repo.git("add", "lib")
    repo.commit({})
    assert answers(stage(repo) / "lib") == answers(repo.path / "lib")


EDITS = {
    "none": "true",
    "edited": "echo more >> a",
    "deleted": "rm a",
    "removed": "git rm -q a",
    "moved": "git mv a b",
    "added": "echo new > new; git add new",
    "untracked": "echo new > new",
    "executable": "chmod +x a",
    "in a submodule": "echo more >> lib/README.md",
    "checked out with CRLF": "rm run.bat; git checkout -q run.bat",
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_work_tree_is_as_dirty_as_the_developers(repo, stage, tmp_path, edit):
    repo.commit({"a": "a\n", "docs/b": "b", "run.bat": "a\n", ".gitattributes": "*.bat eol=crlf"})
    repo.add_submodule("lib", Repo.create(tmp_path / "library"))
    repo.git("tag", "-am", "release", "v1")
    subprocess.run(["sh", "-ec", EDITS[edit]], cwd=repo.path, check=True)

    work = stage(repo, worktree=True, exclude=["docs"])

    for question in ("describe --dirty --always", "status --porcelain", "ls-files", "diff HEAD"):
        for place in ("", "lib"):
            assert ask(work / place, question) == ask(repo.path / place, question)


def test_a_work_tree_with_no_commit_is_refused(tmp_path):
    (repo := Repo(tmp_path)).git("init", "-q")
    (repo.path / "a").write_text("a")
    with pytest.raises(RefusedError, match="needs a commit"):
        tree_of(repo, worktree=True)


def test_a_new_commit_changes_one_pack_of_the_history(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_OLD_SPAN", 64)
    monkeypatch.setattr(history, "_NEW_SPAN", 8)
    repo = generate(tmp_path / "long", 0, commits=600)
    before = tree_of(repo).git.contents
    assert tree_of(repo).git.contents == before
    repo.commit({"a": "a"})
    new = [data for oid, data in tree_of(repo).git.contents.items() if oid not in before]
    assert sum(map(len, new)) < sum(map(len, before.values())) / 5


def test_a_shallow_controller_is_refused_with_the_fix(repo, tmp_path):
    repo.commit({"a": "a"})
    with pytest.raises(RefusedError, match=r"is shallow.*fetch-depth: 0"):
        tree_of(repo.clone(tmp_path / "shallow", depth=1), source_dir=repo.path)


def test_a_gap_between_the_checkouts_is_refused(repo, tmp_path):
    controller = repo.clone(tmp_path / "controller")
    repo.commit({"a": "a"})
    repo.commit({"b": "b"})
    with pytest.raises(RefusedError, match=f"no checkout has the parents of {repo.head}"):
        tree_of(controller, source_dir=repo.clone(tmp_path / "shallow", depth=1).path)


def test_a_history_past_the_limit_is_refused(repo, monkeypatch):
    monkeypatch.setattr(history, "MAX_OBJECTS", 2)
    repo.commit({"a": "a"})
    tree_of(repo)
    repo.commit({"b": "b"})
    with pytest.raises(RefusedError, match="more than 2 commits"):
        tree_of(repo)


@pytest.mark.parametrize(("kind", "name"), [("commit", "HEAD~"), ("tag", "v1")])
def test_an_altered_object_is_refused(repo, kind, name):
    repo.git("tag", "-am", "release", "v1")
    repo.commit({"a": "a"})
    altered = repo.git("cat-file", kind, name).encode() + b" altered\n"
    store(repo, kind, altered, oid=repo.git("rev-parse", name))
    with pytest.raises(RefusedError, match="does not match its id"):
        tree_of(repo)


def test_a_tag_whose_object_is_lost_is_refused(repo):
    (repo.git_dir / "refs/tags/v1").write_text("1" * 40)
    with pytest.raises(RefusedError, match="tagged object 1111"):
        tree_of(repo)


def test_the_node_packs_only_so_much_and_only_what_was_staged(repo, stage, monkeypatch):
    monkeypatch.setattr(on_the_node, "MAX_PACKED_BYTES", 100)
    repo.commit({"large": "x" * 101})
    work = stage(repo)
    assert ask(work, "show HEAD:README.md")[1] == b"A project.\n"
    assert ask(work, "show HEAD:large")[0] == 128
    assert ask(work, "status --porcelain") == (0, b"", b"")

    work = stage(repo, complete=False)
    (work / "README.md").write_text("A pr0ject.\n")
    with pytest.raises(InterruptedJobError):
        on_the_node.complete(str(work), manifest.decode(tree_of(repo).manifest)[1])
