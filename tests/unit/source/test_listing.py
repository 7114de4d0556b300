import contextlib
import hashlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.model.errors import InfrastructureError, RefusedError
from slurmgate.source.lfs import parse_pointer
from slurmgate.source.trees import parse_tree
from tests.support.repos import Repo, lfs_pointer
from tests.unit.source.helpers import files_of, listed, loose_file, raw_commit, raw_tree, store

ODD_NAMES = [b"a b", b"new\nline", b"tab\t", b"\xff\xfe", b"-rf", b'"q"', b"back\\", b":(top)*"]


def rebuilt_tree(listing, folder=b""):
    """What the far side does: compute a folder's tree id from the entries alone."""
    data = b""
    for entry in listing.entries:
        parent, _, name = entry.path.rpartition(b"/")
        if parent == folder:
            is_folder = int(entry.mode, 8) == 0o40000
            oid = rebuilt_tree(listing, entry.path) if is_folder else entry.oid
            data += b"%s %s\0%s" % (entry.mode, name, bytes.fromhex(oid))
    return hashlib.new(listing.algorithm, b"tree %d\0%s" % (len(data), data)).hexdigest()


def list_raw(repo, tree):
    return listed(repo, raw_commit(repo, tree))


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_the_listing_is_the_commit(tmp_path, algorithm):
    files = {name: name * 20 for name in ODD_NAMES}
    files |= {b"d/e/f": b"$Id$ $Format:%H$\n", b"d.x": b"", b"d0": b"twin", b"copy/e/f": b"twin"}
    files[b"d/.gitattributes"] = b"* export-ignore export-subst ident\n"
    repo = Repo.create(tmp_path, {os.fsdecode(n): c for n, c in files.items()}, algorithm=algorithm)
    repo.commit({}, executable=["d0"])
    repo.add_symlink("link", "/no/where")
    repo.add_lfs_file("big", b"large")
    listing = listed(repo)

    rows = [row.split("\t", 1) for row in repo.git("ls-tree", "-rtz", "HEAD").split("\0")[:-1]]
    assert [(int(e.mode, 8), e.oid, e.path) for e in listing.entries] == [
        (int(row.split()[0], 8), row.split()[2], os.fsencode(path)) for row, path in rows
    ]
    assert listing.algorithm == algorithm
    assert listing.tree == rebuilt_tree(listing) == repo.git("rev-parse", "HEAD^{tree}")
    assert files_of(listing).items() >= (files | {b"link": b"/no/where", b"big": b"large"}).items()


def test_legacy_modes_unsorted_trees_and_empty_trees_survive(repo):
    blob = store(repo, "blob", b"x")
    inner = raw_tree(repo, (b"100664", b"old", blob))
    root = raw_tree(repo, (b"040000", b"z", inner), (b"40000", b"a", raw_tree(repo)))
    listing = list_raw(repo, root)
    assert [e[:2] for e in listing.entries] == [
        (b"040000", b"z"),
        (b"100664", b"z/old"),
        (b"40000", b"a"),
    ]
    assert rebuilt_tree(listing) == root
    assert files_of(list_raw(repo, raw_tree(repo))) == {}


def test_dangerous_trees_are_refused(repo):
    blob = store(repo, "blob", b"x")
    folder = raw_tree(repo, (b"100644", b"x", blob))
    names = (b"", b".", b"..", b"a/b", b"/a", b".git", b".GiT", b"n" * 256)
    for entries, problem in [
        *(([(b"100644", name, blob)], "has the name") for name in names),
        ([(b"120000", b"a", blob), (b"100644", b"a.b", blob), (b"40000", b"a", folder)], "twice"),
        ([(b"20644", b"device", blob)], "malformed"),
        ([(b"40000", b"a", blob)], "is a blob, not a tree"),
        ([(b"100644", b"a", folder)], "does not match"),
        ([(b"120000", b"a", store(repo, "blob", b""))], "symbolic link"),
        ([(b"100644", b"gone", "1" * 40)], "'d/gone' is missing"),
        ([(b"40000", b"gone", "1" * 40)], "is missing"),
    ]:
        with pytest.raises(RefusedError, match=problem):
            list_raw(repo, raw_tree(repo, (b"40000", b"d", raw_tree(repo, *entries))))


@pytest.mark.parametrize(
    ("levels", "width", "name_length", "problem"),
    [
        (30, 10, 1, "500,000 files"),
        (200, 1, 1, "128 deep"),
        (20, 1, 200, "3,072 bytes"),
        (10, 3, 250, "of path names"),
    ],
)
def test_tree_bombs(repo, levels, width, name_length, problem):
    tree = raw_tree(repo)
    for _ in range(levels):
        tree = raw_tree(repo, *((b"40000", b"%d" % n * name_length, tree) for n in range(width)))
    with pytest.raises(RefusedError, match=problem):
        list_raw(repo, tree)


def test_an_altered_tree_is_refused(repo):
    raw_tree(repo, oid=repo.git("rev-parse", "HEAD^{tree}"))
    with pytest.raises(RefusedError, match="does not match its id"):
        listed(repo)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([b"100644 ", b"40000 ", b"\0", b"\1" * 20]) | st.binary(max_size=3))
)
def test_a_parsed_tree_accounts_for_every_byte(parts):
    data = b"100644 a\0" + b"\n" * 20 + b"".join(parts)
    with contextlib.suppress(RefusedError):
        found = parse_tree("1" * 40, data, most=1000)
        assert (
            b"".join(b"%s %s\0%s" % (c.mode, c.name, bytes.fromhex(c.oid)) for c in found) == data
        )


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_lfs_needs_both_a_pointer_and_the_commits_attribute(repo, mark):
    content = b"weights" * 1000
    pointer = lfs_pointer(content)
    repo.store_lfs_object(content)
    real = ["a.bin", "deep/b.bin", "macro.dat", "sub/c.pt", "sub-x/é.h5"]
    plain = ["example.txt", "sub/off.bin", "c.pt"]
    repo.commit(
        dict.fromkeys(real + plain, pointer)
        | {
            ".gitattributes": "\ufeff*.bin filter=lfs\r\n[attr]big filter=lfs\r\n*.dat big\r\n",
            "sub/.gitattributes": "*.pt filter=lfs\noff.bin -filter\n",
            "sub-x/.gitattributes": f"{mark}*.h5 filter=lfs\r\n",
            "text.bin": "not a pointer " * 10,
        }
    )
    (repo.path / ".gitattributes").write_text("*.txt filter=lfs\n")
    listing = listed(repo)
    entries = [entry for entry in listing.entries if entry.lfs_oid]
    assert {entry.path.decode() for entry in entries} == set(real)
    facts = (
        repo.git("rev-parse", "HEAD:a.bin"),
        7000,
        hashlib.sha256(content).hexdigest(),
        pointer,
    )
    assert {entry[2:] for entry in entries} == {facts}
    files = files_of(listing)
    assert [files[name.encode()] for name in real + plain] == [content] * 5 + [pointer] * 3


@pytest.mark.parametrize(("old", "new"), [(b"version", b"\n version"), (b"\n", b"\r\n\r\n")])
def test_a_pointer_may_have_the_white_space_that_lfs_allows(old, new):
    pointer = lfs_pointer(b"true").replace(old, new)
    assert parse_pointer(b"name", pointer).size == 4


def test_lfs_content_that_is_missing_or_wrong(tmp_path, repo):
    repo.add_lfs_file("model weights.bin", b"true")
    repo.git("clone", "-q", "--shared", ".", tmp_path / "shared")
    assert files_of(listed(Repo(tmp_path / "shared")))[b"model weights.bin"] == b"true"
    with pytest.raises(RefusedError, match=r"'model weights\.bin'.*git lfs fetch"):
        listed(repo.clone(tmp_path / "clone"))
    for wrong in (b"evil", b"tru", b"true!"):
        repo.store_lfs_object(b"true").write_bytes(wrong)
        with pytest.raises(RefusedError, match="does not match its pointer"):
            files_of(listed(repo))


def test_attributes_that_cannot_be_written_are_no_reason_to_stage_a_pointer(repo, monkeypatch):
    repo.commit({"sub/.gitattributes": "\ufeffa filter=lfs\n", "sub/a": lfs_pointer(b"true")})
    monkeypatch.setattr("tempfile.tempdir", str(repo.path / "absent"))
    with pytest.raises(InfrastructureError, match=r"\.gitattributes.*No such file.*TMPDIR"):
        listed(repo)


def test_altered_attributes_cannot_switch_lfs_off(repo):
    repo.add_lfs_file("a", b"true")
    store(repo, "blob", b"", oid=repo.git("rev-parse", "HEAD:.gitattributes"))
    with pytest.raises(RefusedError, match="does not match its id"):
        listed(repo)


@pytest.mark.parametrize("state", ["checked out", "deinit", "moved", "ahead", "linked"])
def test_nested_submodules_at_their_pins(tmp_path, repo, state):
    inner = Repo.create(tmp_path / "inner", {"i": "inner"})
    outer = Repo.create(tmp_path / "outer", {"o": "outer"})
    outer.add_submodule("deep", inner)
    repo.commit({"z": "last"})
    repo.add_submodule("lib/x", outer)
    place = b"lib/x"
    if state == "moved":
        repo.git("mv", "lib/x", "lib/y")
        repo.commit({})
        place = b"lib/y"
    if state in ("deinit", "moved"):
        repo.git("submodule", "deinit", "-q", "--force", "--all")
    elif state == "ahead":
        Repo(repo.path / "lib/x").commit({"o": "newer"})
    elif state == "linked":
        repo.git("worktree", "add", "-q", tmp_path / "linked")
        repo = Repo(tmp_path / "linked")
    listing = listed(repo)
    inside = [place + tail for tail in (b"", b"/.gitmodules", b"/deep", b"/deep/i", b"/o")]
    assert [e.path for e in listing.entries] == [
        b".gitmodules",
        b"README.md",
        b"lib",
        *inside,
        b"z",
    ]
    assert listing.entries[3] == (b"160000", place, outer.head, 0, None, None)
    assert listing.submodule_trees == {
        place: outer.git("rev-parse", "HEAD^{tree}"),
        place + b"/deep": inner.git("rev-parse", "HEAD^{tree}"),
    }
    assert all(rebuilt_tree(listing, at) == tree for at, tree in listing.submodule_trees.items())
    files = files_of(listing)
    assert [files[path] for path in (*inside[3:], b"z")] == [b"inner", b"outer", b"last"]


def test_a_submodule_has_its_own_attributes_and_lfs_store(tmp_path, repo):
    inner = Repo.create(tmp_path / "inner", {"plain": lfs_pointer(b"other")})
    inner.add_lfs_file("data", b"content")
    repo.commit({".gitattributes": "plain filter=lfs\n"})
    repo.add_submodule("lib", inner)
    with pytest.raises(RefusedError, match="'lib/data'"):
        listed(repo)
    Repo(repo.path / "lib").store_lfs_object(b"content")
    files = files_of(listed(repo))
    assert (files[b"lib/data"], files[b"lib/plain"]) == (b"content", lfs_pointer(b"other"))


def test_a_missing_submodule_is_refused_by_name(tmp_path, repo):
    repo.add_submodule("lib/x", Repo.create(tmp_path / "inner", {"i": "inner"}))
    with pytest.raises(RefusedError, match=r"'lib/x'.*git submodule update"):
        listed(repo.clone(tmp_path / "clone"))


def test_a_truncated_object_is_refused(repo):
    file = loose_file(repo, repo.git("rev-parse", "HEAD^{tree}"))
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(RefusedError):
        listed(repo)
