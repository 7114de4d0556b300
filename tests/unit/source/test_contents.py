import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import slurmgate
from slurmgate.model.errors import RefusedError
from slurmgate.source import read_contents
from tests.unit.source.helpers import (
    children,
    files_of,
    listed,
    loose_file,
    raw_commit,
    raw_tree,
    store,
)

MIB = 1 << 20


def list_blobs(repo, oids):
    tree = raw_tree(repo, *((b"100644", b"%05d" % n, oid) for n, oid in enumerate(oids)))
    sha = raw_commit(repo, tree)
    repo.git("update-ref", "HEAD", sha)
    return listed(repo, sha)


@pytest.mark.parametrize("packed", [False, True])
def test_any_selection_from_any_thread_in_bounded_pieces(repo, packed):
    sizes = [0, 1, MIB, MIB + 1, 9 * MIB, 5]
    contents = [random.Random(size).randbytes(size) for size in sizes]
    listing = list_blobs(repo, [store(repo, "blob", content) for content in contents])
    if packed:
        repo.git("-c", "pack.compression=0", "repack", "-adq")
    order = [5, 4, 0, 3, 3, 2, 1]
    stream, pieces = read_contents(listing, [listing.entries[n] for n in order]), []
    while True:
        with ThreadPoolExecutor(1) as thread:
            if (piece := thread.submit(next, stream, None).result()) is None:
                break
        pieces.append(piece)
    assert all(0 < len(piece) <= MIB for piece in pieces)
    assert b"".join(pieces) == b"".join(contents[n] for n in order)
    assert list(read_contents(listing, [])) == []


def test_more_requests_than_a_pipe_holds_and_closing_early(repo):
    listing = list_blobs(repo, [store(repo, "blob", b"x" * 1000)] * 5000)
    before = children()
    assert sum(map(len, read_contents(listing, listing.entries))) == 5_000_000
    stream = read_contents(listing, listing.entries)
    next(stream)
    assert len(children() - before) == 1
    stream.close()
    assert children() <= before


@pytest.mark.parametrize("size", [100, 9 * MIB])
@pytest.mark.parametrize("fault", ["altered", "resized", "short", "long", "truncated", "deleted"])
def test_a_bad_object_is_refused_before_it_is_complete(repo, size, fault):
    oid = store(repo, "blob", bytes(size))
    listing = list_blobs(repo, [oid, store(repo, "blob", b"next")])
    file = loose_file(repo, oid)
    if fault == "deleted":
        file.unlink()
    elif fault == "truncated":
        file.write_bytes(file.read_bytes()[:-8])
    else:
        length = size + {"altered": 0, "resized": 1, "short": -90, "long": 1}[fault]
        store(repo, "blob", b"x" * length, oid=oid, size=None if fault == "resized" else size)
    received = 0
    with pytest.raises(RefusedError, match="'00000'"):
        for piece in read_contents(listing, listing.entries):
            received += len(piece)
    assert received < size


MEASURE = """
import resource, sys
from tests.unit.source.helpers import listed, read_contents
from tests.support.repos import Repo
listing = listed(Repo(sys.argv[1]))
total = sum(map(len, read_contents(listing, listing.entries)))
own = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(total, own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_memory_does_not_grow_with_a_blob(repo):
    (repo.path / "big").write_bytes(bytes(96 * MIB))
    uncompressed = ("-c", "core.compression=0")
    list_blobs(repo, [repo.git(*uncompressed, "hash-object", "-w", "big")])
    for _ in ("loose", "packed"):
        command = [sys.executable, "-c", MEASURE, repo.path]
        output = subprocess.check_output(command, cwd=Path(slurmgate.__file__).parents[1])
        total, own_kib, git_kib = map(int, output.split())
        assert total == 96 * MIB
        assert max(own_kib, git_kib) < 50 * 1024
        repo.git(*uncompressed, "repack", "-adq")


def test_many_threads_at_once(repo):
    repo.add_lfs_file("big", b"large")
    with ThreadPoolExecutor(50) as threads:
        results = list(threads.map(lambda _: files_of(listed(repo))[b"big"], range(50)))
    assert results == [b"large"] * 50
