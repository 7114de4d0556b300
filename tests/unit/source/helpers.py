import hashlib
import zlib
from pathlib import Path

from slurmgate.source import admit, list_tree, open_controller, read_contents

DEFAULTS = {
    "source_dir": None,
    "source_sha": None,
    "branches": (),
    "source_branch": None,
    "allow_unreviewed": False,
    "unreviewed_pipeline": False,
}


def admitted(repo, **options):
    return admit(open_controller(repo.path, None, None), **(DEFAULTS | options))


def listed(repo, sha=None):
    return list_tree(admitted(repo, source_sha=sha, allow_unreviewed=True))


def files_of(listing):
    """Every file's and link's content, cut out of the one stream."""
    stream, files = b"".join(read_contents(listing, listing.entries)), {}
    assert len(stream) == sum(entry.size for entry in listing.entries)
    for entry in listing.entries:
        if int(entry.mode, 8) not in (0o40000, 0o160000):
            files[entry.path], stream = stream[: entry.size], stream[entry.size :]
    return files


def loose_file(repo, oid):
    return repo.path / ".git" / "objects" / oid[:2] / oid[2:]


def store(repo, kind, data, *, oid=None, size=None):
    """Write a loose object. With `oid` or `size`, one that lies."""
    raw = f"{kind} {len(data) if size is None else size}\0".encode() + data
    oid = oid or hashlib.sha1(raw).hexdigest()
    file = loose_file(repo, oid)
    file.parent.mkdir(exist_ok=True)
    file.unlink(missing_ok=True)
    file.write_bytes(zlib.compress(raw, 1))
    return oid


def raw_tree(repo, *entries, oid=None):
    data = b"".join(b"%s %s\0%s" % (mode, name, bytes.fromhex(to)) for mode, name, to in entries)
    return store(repo, "tree", data, oid=oid)


def raw_commit(repo, tree, *parents, oid=None):
    lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
    lines += [f"{role} T <t@example.invalid> 1 +0000" for role in ("author", "committer")]
    return store(repo, "commit", "\n".join([*lines, "", "raw", ""]).encode(), oid=oid)


def children():
    """This process's child processes, zombies included."""
    lists = Path("/proc/self/task").glob("*/children")
    return {pid for file in lists for pid in file.read_text().split()}
