import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from slurmgate.agent import cache, manifest
from tests.support.agents import ODD, RefusedError, blob, folder, send


def lfs(path, content):
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"oid sha256:{digest}\nsize {len(content)}\n".encode()
    return (*blob(path, pointer)[0][:3], len(content), digest, pointer), content


def test_the_tree_is_the_one_git_would_name(server, root):
    tree = [folder("bin"), blob("bin/run", b"#!/bin/sh\n", b"100755"), blob(ODD, b"odd")]
    tree += [blob("empty", b""), blob("link", b"../\xff", b"120000"), blob("new\nline", b"n")]
    staged = server("materialize", root, send(server, root, tree)[0], root)
    work = Path(staged["folder"], "work")
    assert (work / ODD).read_bytes() == b"odd"
    assert os.readlink(work / "link") == "../\udcff"
    assert [os.access(work / name, os.X_OK) for name in ("bin/run", ODD)] == [True, False]
    script = "git init -q && git add -A && git write-tree"
    written = subprocess.check_output(
        ["sh", "-c", script], cwd=work, env={"PATH": os.environ["PATH"]}
    )
    assert staged["trees"] == {"": written.decode().strip()}


def test_lfs_content_is_staged_and_only_new_content_is_sent(server, root):
    big = lfs("weights", bytes(range(256)) * 5000)
    send(server, root, [blob("a", b"old"), big])
    name, sent = send(server, root, [blob("a", b"new"), big])
    assert sent == [b"new"]
    assert (
        Path(server("materialize", root, name, root)["folder"], "work/weights").read_bytes()
        == big[1]
    )


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("segment", lambda data: data.replace(b"second", b"SECOND")),
        ("segment", lambda data: data[:-3]),
        ("segment", lambda data: b""),
        ("segment", lambda data: data.replace(b":15}", b":-5}")),
        ("manifest", lambda data: data.replace(b"100644", b"100755")),
    ],
    ids=["content", "cut", "emptied", "offset", "manifest"],
)
def test_a_damaged_cache_is_never_staged_and_heals(server, root, suffix, damage):
    tree = [blob("a", b"first" * 3), blob("b", b"second")]
    name, _ = send(server, root, tree)
    (path,) = root.glob("sources/*." + suffix)
    path.write_bytes(damage(path.read_bytes()))
    assert server("materialize", root, name, root) is None
    assert os.listdir(root) == ["sources"]
    send(server, root, tree)
    assert Path(server("materialize", root, name, root)["folder"], "work/b").read_text() == "second"


@pytest.mark.parametrize(
    "tree",
    [
        [blob("../out", b"x")],
        [blob("link", b"../..", b"120000"), blob("link/out", b"x")],
        [((*lfs("a", b"x")[0][:5], b"another pointer"), b"x")],
    ],
    ids=["dots", "through a link", "lfs pointer"],
)
def test_a_bad_manifest_leaves_nothing(server, root, tree):
    name, _ = send(server, root, tree)
    with pytest.raises(RefusedError, match=r"outside the tree|does not match"):
        server("materialize", root, name, root)
    assert os.listdir(root) == ["sources"]


def test_a_name_the_disk_refuses_is_reported(server, root):
    name, _ = send(server, root, [blob("n" * 300, b"x")])
    with pytest.raises(RefusedError) as caught:
        server("materialize", root, name, root)
    assert caught.value.code == "ENAMETOOLONG"
    assert caught.value.path.endswith("/work/" + "n" * 300)


def test_trimming_drops_what_was_used_longest_ago(server, root):
    used, _ = send(server, root, [blob("a", b"a" * 5000)])
    unused, _ = send(server, root, [blob("b", b"b" * 5000)])
    abandoned, foreign = root / "sources" / (".upload-" + "0" * 32), root / "sources/notes"
    abandoned.touch()
    foreign.touch()
    for path in (root / "sources").iterdir():
        os.utime(path, (1, 1))
    server("materialize", root, used, root, 5200)
    assert server("find_missing", root, used) == b"\0\0"
    assert server("find_missing", root, unused) is None
    assert (abandoned.exists(), foreign.exists()) == (False, True)


def test_small_uploads_and_the_trim_need_no_requests_of_their_own(server, root):
    entry, content = blob("file", b"content")
    data = manifest.encode("sha1", [entry])
    name = hashlib.sha256(data).hexdigest()
    assert server("find_missing", root, name, payload=data + b"damage") is None
    assert server("find_missing", root, name, payload=data) == b"\1\0"
    segment = content + cache.index_trailer([(entry[2], len(content))])
    for _ in range(2):  # as after a reconnect
        server("keep_upload", root, "a" * 32, "b" * 32 + ".segment", payload=segment)
    staged = server("materialize", root, name, root, 0)
    assert Path(staged["folder"], "work/file").read_bytes() == content
    assert os.listdir(root / "sources") == []
