"""Object ids, branch names and paths, as git spells them."""

import os
import re
from pathlib import Path
from typing import Literal

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable

Algorithm = Literal["sha1", "sha256"]

MAX_REF_LENGTH = 1024
# Stands for HEAD in a repository that has no commit yet.
NO_COMMIT = "0" * 40
OBJECT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
# The rules of git-check-ref-format. They also keep a ref's file inside the git directory.
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[/.]|/\.|[/.]\Z|\.lock(/|\Z)")


def algorithm_of(oid: str) -> Algorithm:
    """Return the hash algorithm from an id's length, so no checkout's config has to be read."""
    return "sha1" if len(oid) == 40 else "sha256"


def check_sha(sha: str, what: str) -> None:
    if not OBJECT_ID.fullmatch(sha):
        raise InputError(
            f"{what} must be a full lowercase commit SHA (40 or 64 hex digits), not "
            f"'{printable(sha, 80)}'. `git rev-parse HEAD` prints one."
        )


def is_ref_name(name: str) -> bool:
    return 0 < len(name) <= MAX_REF_LENGTH and not _BAD_REF.search(name)


def check_branch(name: str) -> None:
    if not is_ref_name(name) or name == "HEAD":
        raise InputError(
            f"'{printable(name, 80)}' is not a branch name. Give one exact name, such as main."
        )


def shown(path: bytes | str | Path) -> str:
    """A path, quoted and safe to put in a message."""
    return f"'{printable(os.fsdecode(path), 300)}'"
