"""The guest's shared disks, as a test inside it sees them.

/shared/NAME is the login host's view of a disk, and in a job it is that node's:

    nfs3     NFS 3 with the default caching
    nfs4     NFS 4.2 with the default caching
    lazy     NFS 3 that believes its caches for ten minutes
    coarse   NFS 3 from a disk that keeps whole seconds, which widens races
    local    no NFS, to compare with

Tests in tests/nfs run only in the guest. They take `Site(lab, tmp_path, disk="/shared/coarse")`.
"""

from pathlib import Path

SHARED = Path("/shared")
VIEWS = Path("/run/views")
SERVER = "server"
CLIENTS = ("login", "n1", "n2", "n3")

_NFS3 = "vers=3,proto=tcp,nolock"  # locks would need a statd for each client
MOUNT_OPTIONS = {
    "nfs3": _NFS3,
    "nfs4": "vers=4.2",
    "lazy": f"{_NFS3},actimeo=600",
    "coarse": _NFS3,
}


def in_guest():
    return (VIEWS / SERVER).is_mount()


def seen_by(host, path):
    """A path under /shared, through the caches of one of CLIENTS, or as the SERVER has it."""
    return VIEWS / host / Path(path).relative_to(SHARED)


def server_calls():
    """How many calls the server has answered so far, from all clients and of all versions."""
    rows = map(str.split, Path("/proc/net/rpc/nfsd").read_text().splitlines())
    return next(int(row[1]) for row in rows if row[0] == "rpc")
