"""What is excluded is neither listed nor needed, and the advice of each refusal works."""

import os
import random
import re
import shlex
import tomllib

import pytest
import trio

from slurmgate.agent import globs, manifest
from slurmgate.model.errors import RefusedError
from slurmgate.source import list_tree
from slurmgate.workspace.staging import Trees
from tests.support import conda
from tests.support.repos import Repo, lfs_pointer
from tests.unit.source.helpers import admitted, files_of, loose_file, raw_commit, raw_tree, store

FILES = {"top": "top", "core/a.py": "a", "docs/guide/page.md": "page"}


def staged(repo, *exclude):
    return files_of(list_tree(admitted(repo), exclude))


def refusal(repo, *exclude):
    with pytest.raises(RefusedError) as caught:
        staged(repo, *exclude)
    return str(caught.value)


def follow(repo, message, beginning):
    """Run the command that the message gives, as it is written."""
    command = re.search(f"`(git {beginning}[^`]*)`", message)[1]
    repo.git(*shlex.split(command)[1:])


def advised_patterns(message):
    return tomllib.loads(re.search("`(exclude = .*)`", message)[1])["exclude"]


def partial_clone(repo, path, kind):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--sparse", f"--filter={kind}", repo.path.as_uri(), path)
    clone = Repo(path)
    clone.git("sparse-checkout", "set", "core")
    return clone


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_any_patterns_stage_the_rest_and_give_the_commits_tree_id(tmp_path, algorithm):
    dice = random.Random(16)
    folders = ["a", "a.b", "b", "é"]
    paths = ["/".join([*dice.choices(folders, k=n % 4), dice.choice("xyz")]) for n in range(60)]
    repo = Repo.create(tmp_path / "r", dict.fromkeys(["kept", *paths], "same"), algorithm=algorithm)
    repo.add_submodule(
        "a/sub", Repo.create(tmp_path / "s", {"x": "1", "b/y": "2"}, algorithm=algorithm)
    )
    source, everything = admitted(repo), staged(repo)
    for _ in range(40):
        ends, steps = [*folders, "x", "[yz]", "sub", "a*"], [*folders, "*", "**", "sub"]
        patterns = [
            "/".join([*dice.choices(steps, k=dice.randrange(3)), dice.choice(ends)])
            for _ in range(dice.randint(1, 3))
        ]
        tree = trio.run(Trees().read, source, patterns)

        assert files_of(tree.listing) == {
            path: content
            for path, content in everything.items()
            if not any(globs.matches(pattern, path.decode()) for pattern in patterns)
        }
        ids = manifest.tree_ids(*manifest.decode_all(tree.manifest))
        assert ids == {b"": source.tree, **tree.listing.submodule_trees}
        assert manifest.decode(tree.manifest)[1] == list(tree.listing.entries)


def test_a_manifest_with_nothing_left_out_is_written_as_in_the_first_release(tmp_path):
    repo = Repo.create(tmp_path / "r", {"d/f": "abc"})
    folder, file = repo.git("rev-parse", "HEAD:d", "HEAD:d/f").split()
    tree = trio.run(Trees().read, admitted(repo), ["absent"])
    assert tree.manifest == f"sha1\x0040000 {folder} 0   d\x00100644 {file} 3   d/f".encode()


def test_runs_share_a_listing_only_if_they_exclude_the_same(tmp_path):
    source, trees = admitted(Repo.create(tmp_path / "r", FILES)), Trees()

    async def read_all():
        return [await trees.read(source, each) for each in (["docs"], [], ["core"], ["docs"])]

    first, whole, other, again = trio.run(read_all)
    assert again is first
    assert [len(files_of(tree.listing)) for tree in (first, whole, other)] == [2, 3, 2]
    assert len({first.name, whole.name, other.name}) == 3


@pytest.mark.parametrize("patterns", [["*"], ["top", "*/*"], ["top", "**/*.*"]])
def test_leaving_no_file_is_refused(tmp_path, patterns):
    assert "every file" in refusal(Repo.create(tmp_path / "r", FILES), *patterns)


def test_a_tree_that_stands_for_billions_of_files_is_refused_unless_it_is_excluded(repo):
    blob = store(repo, "blob", b"x")
    bomb = raw_tree(repo, (b"100644", b"f", blob))
    for _ in range(12):
        bomb = raw_tree(repo, *((b"40000", b"%d" % n, bomb) for n in range(10)))
    top = raw_tree(repo, (b"40000", b"bomb", bomb), (b"100644", b"f", blob))
    repo.git("update-ref", "HEAD", raw_commit(repo, top))
    assert "more than 500,000" in refusal(repo, "**/1/*/2/none")
    assert staged(repo, "bomb") == {b"f": b"x"}


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_is_excluded_from_or_completed_as_advised(tmp_path, kind):
    clone = partial_clone(Repo.create(tmp_path / "r", FILES), tmp_path / "clone", kind)
    message = refusal(clone)
    assert staged(clone, *advised_patterns(message)) == {b"top": b"top", b"core/a.py": b"a"}
    assert refusal(clone) == message  # nothing was fetched

    follow(clone, message, "fetch")
    assert staged(clone)[b"docs/guide/page.md"] == b"page"


def test_a_missing_folder_is_refused_by_name_and_not_read_once_excluded(tmp_path):
    repo = Repo.create(tmp_path / "r", FILES)
    loose_file(repo, repo.git("rev-parse", "HEAD:docs/guide")).unlink()
    assert advised_patterns(refusal(repo)) == ["docs/guide"]
    assert set(staged(repo, "docs/guide")) == {b"top", b"core/a.py"}


def test_a_submodule_with_update_none_is_excluded_or_fetched_as_advised(tmp_path, repo):
    name = "third party/it's"
    repo.add_submodule(name, Repo.create(tmp_path / "inner", {"i": "inner"}))
    repo.git("config", "-f", ".gitmodules", f"submodule.{name}.update", "none")
    repo.git("commit", "-qam", "make it optional")
    clone = repo.clone(tmp_path / "clone", submodules=True)
    message = refusal(clone)
    assert set(staged(clone, *advised_patterns(message))) == {b".gitmodules", b"README.md"}

    follow(clone, message, "submodule")
    assert staged(clone)[f"{name}/i".encode()] == b"inner"


def test_a_gitlink_with_no_entry_is_excluded_or_removed_as_advised(tmp_path, repo):
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},stray[1]")
    repo.commit({"stray1": "another"})
    clone = repo.clone(tmp_path / "clone")
    message = refusal(clone)
    assert set(staged(clone, *advised_patterns(message))) == {b"README.md", b"stray1"}

    follow(clone, message, "rm")
    clone.commit({})
    assert set(staged(clone)) == {b"README.md", b"stray1"}


def test_an_lfs_file_under_fetchexclude_is_excluded_or_fetched_as_advised(
    tmp_path, repo, monkeypatch
):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{conda.require('git-lfs')}")
    repo.add_lfs_file("big/weights", b"weights")
    repo.commit({".lfsconfig": "[lfs]\nfetchexclude = big\n"})
    clone = repo.clone(tmp_path / "clone")
    clone.git("lfs", "install", "--local", "--skip-repo")
    clone.git("lfs", "fetch")
    message = refusal(clone)
    assert b"big/weights" not in staged(clone, *advised_patterns(message))

    follow(clone, message, "lfs fetch")
    assert staged(clone)[b"big/weights"] == b"weights"


def test_excluded_attributes_still_decide_what_is_an_lfs_file(repo):
    repo.add_lfs_file("data/weights", b"weights")
    repo.commit({"sample": lfs_pointer(b"not in LFS")})
    files = staged(repo, ".*")
    assert (files[b"data/weights"], files[b"sample"]) == (b"weights", lfs_pointer(b"not in LFS"))
    assert b".gitattributes" not in files

    loose_file(repo, repo.git("rev-parse", "HEAD:.gitattributes")).unlink()
    assert "excluded .gitattributes" in refusal(repo, ".*")
    assert set(staged(repo, ".*", "data", "sample")) == {b"README.md"}
