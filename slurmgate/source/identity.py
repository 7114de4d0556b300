"""Tell one repository from another, so that projects which share a cluster share no cache."""

import hashlib
import os
import re

from slurmgate.source.repository import Repository, read_start

_MAX_CONFIG = 1 << 20
_ORIGIN = re.compile(
    rb'^[ \t]*\[remote "origin"\][^[]*?^[ \t]*url[ \t]*=[ \t]*(\S.*)', re.MULTILINE
)
_LOGIN = re.compile(rb"^([a-z+]+://)?([^/]*@)?")


def identity_of(repository: Repository) -> str:
    """Digest the address of `origin`, or with no such remote the checkout's own path.

    A root commit would not do: forks share it, and shallow clones lack it. The scheme and login
    are left out, since a CI puts a new token there for each job.
    """
    if origin := _ORIGIN.search(read_start(repository.common_dir / "config", _MAX_CONFIG) or b""):
        address = _LOGIN.sub(b"", origin[1].strip().strip(b'"')).replace(b":", b"/")
        name = address.rstrip(b"/").removesuffix(b".git")
    else:
        name = os.fsencode(repository.common_dir)
    return hashlib.sha256(name).hexdigest()
