import os

import pytest

from slurmgate.agent.artifacts import RANGE_SIZE
from tests.support.agents import ODD

NAMES = ["a.xml", "out/[1].txt", "out/b.xml", "out/deep/c.xml", f"{ODD}/d.txt"]


def fill(top):
    for name in NAMES:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("data")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.xml", [0]),
        ("**/*.xml", [0, 2, 3]),
        ("./out/", [1, 2, 3]),
        ("out/[a-b].x?l", [2]),
        ("out/[1].txt", [1]),
        ("caf? ??/*", [4]),
        ("../*", []),
        ("[z-a].xml", []),
    ],
)
def test_globs(server, root, pattern, expected):
    fill(root)
    found = server("find_files", root, [pattern], 0)["files"]
    assert sorted(path for path, _, _ in found) == sorted(NAMES[n] for n in expected)


def test_links_and_fifos_are_named_but_never_read(server, root):
    fill(root / "outside")
    work = root / "work"
    work.mkdir()
    os.mkfifo(work / "fifo")
    (work / "file").write_text("0123")
    (work / "link").symlink_to("../outside/a.xml")
    (work / "tree").symlink_to("../outside")
    found = {path: kind for path, kind, _ in server("find_files", work, ["**"], 0)["files"]}
    assert found == {"fifo": "special", "file": "file", "link": "symlink", "tree": "symlink"}
    assert server("find_files", work, ["tree/a.xml"], 0)["files"] == []
    assert server("find_files", work / "tree", ["**"], 0)["files"] == []
    data = server("read_ranges", [[work / name, 1, 2] for name in ("fifo", "link", "file")])
    assert data == RANGE_SIZE.pack(-1) * 2 + RANGE_SIZE.pack(2) + b"12"


def test_prune_keeps_only_records_and_evidence(server, attempt, root):
    made = attempt("true", secrets={"TOKEN": "value"})
    fill(made.work)
    fill(root / "outside")
    (made.work / "link").symlink_to(root / "outside")
    (made.work / "out/deep").chmod(0o500)
    server("prune", made.folder, 1, None)
    assert not (made.folder / "secrets").exists()
    assert (made.work / "a.xml").exists()
    server("prune", made.folder, 1, ["out/*.xml", ODD])
    left = {str(path.relative_to(made.work)) for path in made.work.rglob("*")}
    assert left == {"out", "out/b.xml", ODD, f"{ODD}/d.txt"}
    assert sorted(os.listdir(made.folder)) == ["job.json", "note-staged", "work"]
    assert all((root / "outside" / name).exists() for name in NAMES)
